//! The lines of `sched timehist`, in perf's columns or as JSON.

use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, Tid, Timestamp};
use perfpipe_engine::writing::{Append, json_string};

use super::TimehistOptions;
use crate::callchains::{Callchains, ChainId};
use crate::sched::events::{State, Subject};
use crate::sched::tasks::{Label, LabelId, Tasks};

pub const NAME_WIDTH: usize = 30;
const PRIORITY_WIDTH: usize = 8;
/// From the name to the text of a wake-up or a migration.
const TIMES_WIDTH: usize = 34;

/// The columns that are shown on request.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    /// A mark in the column of the event's CPU.
    pub visual: bool,
    /// The thread's priority.
    pub priority: bool,
    /// How much of its wait was before it moved to another CPU.
    pub pre_migration: bool,
    /// The state that it left in.
    pub state: bool,
    /// The thread that ran next.
    pub next: bool,
}

#[derive(Debug)]
pub struct Line {
    pub time: Timestamp,
    pub cpu: Cpu,
    /// The thread that ran.
    pub task: LabelId,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Run(Run),
    Wakeup(LabelId),
    Migration { subject: LabelId, from: i32, to: i32 },
    Lost(u64),
}

/// A stay on a CPU that has ended. What is unknown shows as zero in text, and as null in JSON.
#[derive(Debug)]
pub struct Run {
    pub state: State,
    /// At its beginning, and at its end.
    pub priorities: (i16, i16),
    pub wait: Option<(u64, State)>,
    pub delay: Option<u64>,
    pub pre_migration: u64,
    pub length: Option<u64>,
    pub next: Subject,
    pub chain: ChainId,
}

/// All that lines refer to.
pub struct Page<'a> {
    pub options: &'a TimehistOptions,
    pub tasks: &'a Tasks,
    pub callchains: &'a Callchains,
    pub cpus: u32,
}

/// Appends a duration, cut to microseconds, and a space. `width` is that of the whole milliseconds.
#[inline]
pub fn milliseconds(out: &mut Vec<u8>, nanoseconds: u64, width: usize) -> &mut Vec<u8> {
    let micros = nanoseconds / 1000 % 1000;
    let digit = |value: u64| b'0' + (value % 10) as u8;
    out.decimal(nanoseconds / 1_000_000, width).put([
        b'.',
        digit(micros / 100),
        digit(micros / 10),
        digit(micros),
        b' ',
    ])
}

/// Fills what was written from `start` on to `width`.
#[inline]
fn pad_from(out: &mut Vec<u8>, start: usize, width: usize) -> &mut Vec<u8> {
    out.fill(b' ', (start + width).saturating_sub(out.len()))
}

impl Page<'_> {
    /// As in perf, the visual has one column to spare.
    fn visual_width(&self) -> usize {
        self.cpus as usize + 1
    }

    pub fn heading(&self) -> String {
        if self.options.is_json {
            return "{\"events\":[".to_owned();
        }
        let shown = self.options.columns;
        let digits = (0..self.visual_width()).map(|cpu| format!("{:x}", cpu % 16)).collect::<String>();
        let time = |title: &str| [title.to_owned(), "(msec)".to_owned()].map(|text| format!("{text:>9}"));
        let left = |title: &str, unit: &str, width: usize| [title, unit].map(|text| format!("{text:width$}"));
        let columns = [
            (shown.visual, left(&digits, "", digits.len())),
            (true, left("task name", "[tid/pid]", NAME_WIDTH)),
            (shown.priority, left("prio", "", PRIORITY_WIDTH)),
            (true, time("wait time")),
            (true, time("sch delay")),
            (true, time("run time")),
            (shown.pre_migration, time("pre-mig time")),
            (shown.state, left("state", "", 5)),
        ];
        let mut rows =
            [format!("{:>15} {:>6}", "time", "cpu"), " ".repeat(22), format!("{:-<15} {:-<6}", "", "")];
        for (_, [title, unit]) in columns.into_iter().filter(|column| column.0) {
            let rule = "-".repeat(unit.len());
            rows.iter_mut().zip([title, unit, rule]).for_each(|(row, cell)| *row += &format!("  {cell}"));
        }
        rows.map(|row| format!("{}\n", row.trim_end())).concat()
    }

    /// `number` counts from the first line of the output.
    #[inline]
    pub fn write(&self, number: usize, line: &Line, out: &mut Vec<u8>) {
        if self.options.is_json {
            self.json(line, out.put(if number == 0 { "\n" } else { ",\n" }));
        } else {
            self.text(line, out);
            out.truncate(out.trim_ascii_end().len());
            out.push(b'\n');
        }
    }

    #[inline]
    fn text(&self, line: &Line, out: &mut Vec<u8>) {
        let (task, time) = (self.tasks.label(line.task), line.time.0);
        out.decimal(time / 1_000_000_000, 8).put(".").zero_padded(time % 1_000_000_000 / 1000, 6);
        match line.content {
            Content::Run(ref run) => {
                self.run(run, self.lead(line.cpu, if task.tid == Tid(0) { b'i' } else { b's' }, task, out));
            }
            Content::Wakeup(subject) => {
                let out = self.lead(line.cpu, b' ', task, out).fill(b' ', TIMES_WIDTH);
                out.put("awakened: ").put(&self.tasks.label(subject).text);
            }
            Content::Migration { subject, from, to } => {
                let out = self.lead(line.cpu, b'm', task, out).fill(b' ', TIMES_WIDTH);
                out.put("migrated: ").put(&self.tasks.label(subject).text);
                out.put(" cpu ").decimal(from, 0).put(" => ").decimal(to, 0);
            }
            Content::Lost(count) => {
                _ = out.put(" lost ").decimal(count, 0).put(" events on cpu ").decimal(line.cpu.0, 0)
            }
        }
    }

    /// The CPU, the visual and the name.
    #[inline]
    fn lead<'o>(&self, cpu: Cpu, mark: u8, task: &Label, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        out.put(" [").zero_padded(cpu.0.into(), 4).put("]  ");
        if self.options.columns.visual {
            let start = out.len();
            pad_from(out.fill(b' ', cpu.0 as usize).put([mark]), start, self.visual_width()).put("  ");
        }
        out.put(&task.text).fill(b' ', NAME_WIDTH.saturating_sub(task.text.len()) + 1)
    }

    #[inline]
    fn run(&self, run: &Run, out: &mut Vec<u8>) {
        let shown = self.options.columns;
        if shown.priority {
            let ((first, last), start) = (run.priorities, out.put(" ").len());
            if first != last {
                out.decimal(first, 0).put("->");
            }
            pad_from(out.decimal(last, 0), start, PRIORITY_WIDTH).put(" ");
        }
        for duration in [run.wait.map(|wait| wait.0), run.delay, run.length] {
            milliseconds(out, duration.unwrap_or(0), 6);
        }
        if shown.pre_migration {
            milliseconds(out, run.pre_migration, 6);
        }
        if shown.state {
            out.fill(b' ', 5).put([run.state.0, b' ']);
        }
        if shown.next {
            let start = out.put(" ").len();
            out.put("next: ").put(printable(run.next.name()).as_bytes());
            pad_from(out.put("[").decimal(run.next.tid.0, 0).put("]"), start, NAME_WIDTH);
        } else if self.options.wakeups {
            out.fill(b' ', NAME_WIDTH + 2);
        }
        out.put("   ").put(&self.callchains.get(run.chain).text);
    }

    fn json(&self, line: &Line, out: &mut Vec<u8>) {
        fn number(out: &mut Vec<u8>, key: &str, value: Option<impl itoa::Integer>) {
            out.put(",\"").put(key).put("\":");
            match value {
                Some(value) => out.decimal(value, 0),
                None => out.put("null"),
            };
        }
        let task = |out: &mut Vec<u8>, key: &str, label: LabelId| {
            let label = self.tasks.label(label);
            json_string(out.put(",\"").put(key).put("\":{\"comm\":"), &label.comm);
            number(out, "tid", Some(label.tid.0));
            number(out, "pid", label.pid.map(|pid| pid.0));
            out.put("}");
        };
        out.put("{\"time\":")
            .decimal(line.time.0, 0)
            .put(",\"cpu\":")
            .decimal(line.cpu.0, 0)
            .put(",\"type\":");
        match line.content {
            Content::Run(ref run) => {
                task(out.put("\"switch\""), "task", line.task);
                number(out, "wait", run.wait.map(|wait| wait.0));
                number(out, "delay", run.delay);
                number(out, "run", run.length);
                if self.options.columns.pre_migration {
                    number(out, "pre_migration", Some(run.pre_migration));
                }
                number(out, "first_prio", Some(run.priorities.0));
                number(out, "prio", Some(run.priorities.1));
                out.put(",\"state\":\"").put([run.state.0]).put("\",\"next\":{\"comm\":");
                json_string(out, &printable(run.next.name()));
                number(out, "tid", Some(run.next.tid.0));
                out.put("},\"callchain\":").put(&self.callchains.get(run.chain).json_text);
            }
            Content::Wakeup(subject) => {
                task(out.put("\"wakeup\""), "task", line.task);
                task(out, "awakened", subject);
            }
            Content::Migration { subject, from, to } => {
                task(out.put("\"migration\""), "task", line.task);
                task(out, "migrated", subject);
                number(out, "from", Some(from));
                number(out, "to", Some(to));
            }
            Content::Lost(count) => number(out.put("\"lost\""), "count", Some(count)),
        }
        out.put("}");
    }
}

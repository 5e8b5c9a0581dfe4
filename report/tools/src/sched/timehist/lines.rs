//! The lines of `sched timehist`, in perf's columns or as JSON.

use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, Tid, Timestamp};
use perfpipe_engine::padding::{Append, columns, json_string};

use super::flags::TimehistFlags;
use crate::Figures;
use crate::callchains::{Callchains, ChainId};
use crate::sched::events::{State, Subject};
use crate::sched::tasks::{Label, LabelId, Tasks};

pub const NAME_WIDTH: usize = 30;
const PRIORITY_WIDTH: usize = 8;
/// From the name to the text of a wake-up or a migration.
const TIMES_WIDTH: usize = 34;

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
    pub flags: &'a TimehistFlags,
    pub tasks: &'a Tasks,
    pub callchains: &'a Callchains,
    pub cpus: u32,
}

/// Appends a duration, cut to microseconds, and a space. `width` is that of the whole milliseconds.
#[inline]
pub fn milliseconds(out: &mut Vec<u8>, nanoseconds: u64, width: usize) -> &mut Vec<u8> {
    out.decimal(nanoseconds / 1_000_000, width).put(".").zero_padded(nanoseconds / 1000 % 1000, 3).put(" ")
}

/// Fills what was written from `start` on to `width`.
#[inline]
fn pad_from(out: &mut Vec<u8>, start: usize, width: usize) -> &mut Vec<u8> {
    out.fill(b' ', width.saturating_sub(columns(&out[start..])))
}

impl Page<'_> {
    /// As in perf, the visual has one column to spare.
    fn visual_width(&self) -> usize {
        self.cpus as usize + 1
    }

    pub fn heading(&self) -> String {
        let digits = (0..self.visual_width()).map(|cpu| format!("{:x}", cpu % 16)).collect::<String>();
        let time = |title: &str| [title.to_owned(), "(msec)".to_owned()].map(|text| format!("{text:>9}"));
        let left = |title: &str, unit: &str, width: usize| [title, unit].map(|text| format!("{text:width$}"));
        let columns = [
            (self.flags.cpu_visual, left(&digits, "", digits.len())),
            (true, left("task name", "[tid/pid]", NAME_WIDTH)),
            (self.flags.show_prio, left("prio", "", PRIORITY_WIDTH)),
            (true, time("wait time")),
            (true, time("sch delay")),
            (true, time("run time")),
            (self.flags.pre_migrations, time("pre-mig time")),
            (self.flags.state, left("state", "", 5)),
        ];
        let mut rows =
            [format!("{:>15} {:>6}", "time", "cpu"), " ".repeat(22), format!("{:-<15} {:-<6}", "", "")];
        for (_, [title, unit]) in columns.into_iter().filter(|column| column.0) {
            let rule = "-".repeat(unit.len());
            rows.iter_mut().zip([title, unit, rule]).for_each(|(row, cell)| *row += &format!("  {cell}"));
        }
        rows.map(|row| format!("{}\n", row.trim_end())).concat()
    }

    #[inline]
    pub fn text(&self, line: &Line, out: &mut Vec<u8>) {
        let task = self.tasks.label(line.task);
        out.seconds(line.time, 15);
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
        if self.flags.cpu_visual {
            let start = out.len();
            pad_from(out.fill(b' ', cpu.0 as usize).put([mark]), start, self.visual_width()).put("  ");
        }
        out.left_aligned(&task.text, NAME_WIDTH).put(" ")
    }

    #[inline]
    fn run(&self, run: &Run, out: &mut Vec<u8>) {
        if self.flags.show_prio {
            let ((first, last), start) = (run.priorities, out.put(" ").len());
            if first != last {
                out.decimal(first, 0).put("->");
            }
            pad_from(out.decimal(last, 0), start, PRIORITY_WIDTH).put(" ");
        }
        for duration in [run.wait.map(|wait| wait.0), run.delay, run.length] {
            milliseconds(out, duration.unwrap_or(0), 6);
        }
        if self.flags.pre_migrations {
            milliseconds(out, run.pre_migration, 6);
        }
        if self.flags.state {
            out.fill(b' ', 5).put([run.state.0, b' ']);
        }
        if self.flags.next {
            let start = out.put(" ").len();
            out.put("next: ").put(printable(run.next.name()).as_bytes());
            pad_from(out.put("[").decimal(run.next.tid.0, 0).put("]"), start, NAME_WIDTH);
        } else if self.flags.wakeups {
            out.fill(b' ', NAME_WIDTH + 2);
        }
        out.put("   ").put(&self.callchains.get(run.chain).text);
    }

    pub fn json(&self, line: &Line, out: &mut Vec<u8>) {
        let task = |out: &mut Vec<u8>, key: &str, label: LabelId| {
            let label = self.tasks.label(label);
            json_string(out.key(key).put("{\"comm\":"), &label.comm);
            out.number("tid", Some(label.tid.0)).number("pid", label.pid.map(|pid| pid.0)).put("}");
        };
        out.put("{\"time\":").decimal(line.time.0, 0).number("cpu", Some(line.cpu.0)).key("type");
        match line.content {
            Content::Run(ref run) => {
                task(out.put("\"switch\""), "task", line.task);
                out.number("wait", run.wait.map(|wait| wait.0));
                out.number("delay", run.delay).number("run", run.length);
                if self.flags.pre_migrations {
                    out.number("pre_migration", Some(run.pre_migration));
                }
                out.number("first_prio", Some(run.priorities.0)).number("prio", Some(run.priorities.1));
                out.key("state").put([b'"', run.state.0, b'"']);
                json_string(out.key("next").put("{\"comm\":"), &printable(run.next.name()));
                out.number("tid", Some(run.next.tid.0)).put("}");
                out.key("callchain").put(&self.callchains.get(run.chain).json_text);
            }
            Content::Wakeup(subject) => {
                task(out.put("\"wakeup\""), "task", line.task);
                task(out, "awakened", subject);
            }
            Content::Migration { subject, from, to } => {
                task(out.put("\"migration\""), "task", line.task);
                task(out, "migrated", subject);
                out.number("from", Some(from)).number("to", Some(to));
            }
            Content::Lost(count) => _ = out.put("\"lost\"").number("count", Some(count)),
        }
        out.put("}");
    }
}

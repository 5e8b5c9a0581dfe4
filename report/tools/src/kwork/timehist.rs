//! `kwork timehist`: a line for each run, in the order of their ends.
//!
//! This thread only chooses the lines. Workers turn them into text.

use std::io::Write;

use anyhow::{Context, Result};
use perfpipe_common::{Metadata, Timestamp};
use perfpipe_engine::workers::{Workers, write_in_order};
use perfpipe_engine::writing::Append;
use serde_json::Value;

use super::events::{Event, KworkDecoder, Needs, Step};
use super::figures::Figures;
use super::tracker::{Begin, Progress, Tracker};
use super::works::Work;
use super::{CANNOT_WRITE, Options};
use crate::callchains::{self, Callchains, Chain, ChainId};
use crate::{Analysis, Events, Names};

const LINES_PER_JOB: usize = 1024;
const SOFTIRQ_FRAMES: [&str; 2] = ["__do_softirq", "__softirqentry_text_start"];

struct Line {
    begin: Begin,
    end: Timestamp,
    chain: ChainId,
}

/// `kwork timehist`: a line for each run of a work.
pub struct Timehist<'a> {
    is_json: bool,
    workers: Workers,
    out: &'a mut (dyn Write + Send),
    tracker: Tracker<'a>,
    callchains: Callchains,
    /// For each work, the part of a line that names it.
    captions: Vec<String>,
    lines: Vec<Line>,
    /// `None` until the heading is written.
    lines_written: Option<usize>,
}

impl<'a> Timehist<'a> {
    /// `max_stack` is `None` for no callchains.
    pub fn new(
        options: &'a Options,
        max_stack: Option<usize>,
        workers: Workers,
        out: &'a mut (dyn Write + Send),
    ) -> Self {
        let depth = max_stack.map_or(0, callchains::depth_for);
        Timehist {
            is_json: options.is_json,
            workers,
            out,
            tracker: Tracker::new(
                options,
                Needs { required: [Step::Begin, Step::End], optional: Some(Step::Raise), depth },
            ),
            callchains: Callchains::without(&SOFTIRQ_FRAMES),
            captions: Vec::new(),
            lines: Vec::new(),
            lines_written: None,
        }
    }

    fn write_lines(&mut self) -> std::io::Result<()> {
        let is_json = self.is_json;
        if self.lines_written.is_none() {
            self.out.write_all(heading(is_json).as_bytes())?;
        }
        let new_works = &self.tracker.works.all()[self.captions.len()..];
        self.captions.extend(new_works.iter().map(|work| caption(work, is_json)));

        let (first, captions, callchains) =
            (self.lines_written.unwrap_or(0), &self.captions, &self.callchains);
        let jobs = self.lines.chunks(LINES_PER_JOB).enumerate();
        write_in_order(&mut self.workers.states(|| ()), jobs, self.out, |(), (job, lines), text| {
            for (number, line) in (first + job * LINES_PER_JOB..).zip(lines) {
                let (caption, chain) = (&captions[line.begin.work.0], callchains.get(line.chain));
                if is_json {
                    line.json(caption, chain, text.put(if number == 0 { "\n" } else { ",\n" }));
                } else {
                    line.text(caption, chain, text);
                }
            }
        })?;
        self.lines_written = Some(first + self.lines.len());
        self.lines.clear();
        Ok(())
    }
}

fn heading(is_json: bool) -> String {
    if is_json {
        return "{\"events\":[".to_owned();
    }
    let columns = [
        ("Runtime start", "", 17),
        ("Runtime end", "", 17),
        ("Cpu", "", 6),
        ("Kwork name", "(TYPE)NAME:NUM", 30),
        ("Runtime", "(msec)", 10),
        ("Delaytime", "(msec)", 10),
    ];
    let mut rows = [const { String::new() }; 3];
    for (title, unit, width) in columns {
        rows.iter_mut()
            .zip([title, unit, &"-".repeat(width)])
            .for_each(|(row, cell)| *row += &format!(" {cell:width$} "));
    }
    rows.map(|row| format!("{}\n", row.trim_end())).concat()
}

fn caption(work: &Work, is_json: bool) -> String {
    if is_json { members(&work.json().into()) } else { format!("  [{:04}]  {:30}  ", work.cpu.0, work.label) }
}

/// An object without its braces, to go into another.
fn members(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].to_owned()
}

impl Line {
    #[inline]
    fn runtime(&self) -> u64 {
        self.end.0.saturating_sub(self.begin.time.0)
    }

    #[inline]
    fn delay(&self) -> Option<u64> {
        self.begin.raised.map(|raised| self.begin.time.0.saturating_sub(raised.0))
    }

    #[inline]
    fn text(&self, caption: &str, chain: &Chain, out: &mut Vec<u8>) {
        out.put(" ")
            .seconds(self.begin.time)
            .put("  ")
            .seconds(self.end)
            .put(caption)
            .milliseconds(self.runtime(), 10);
        match self.delay() {
            Some(delay) => out.milliseconds(delay, 12),
            None => out.fill(b' ', 12),
        };
        out.put("   ").put(&chain.text);
        out.truncate(out.trim_ascii_end().len());
        out.push(b'\n');
    }

    fn json(&self, caption: &str, chain: &Chain, out: &mut Vec<u8>) {
        out.put("{").put(caption).put(",\"start_ns\":").decimal(self.begin.time.0, 0);
        out.put(",\"end_ns\":").decimal(self.end.0, 0).put(",\"runtime_ns\":").decimal(self.runtime(), 0);
        match self.delay() {
            Some(delay) => out.put(",\"delay_ns\":").decimal(delay, 0),
            None => out.put(",\"delay_ns\":null"),
        };
        out.put(",\"callchain\":").put(&chain.json_text).put("}");
    }
}

impl Analysis for Timehist<'_> {
    type Decoder = KworkDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<KworkDecoder> {
        self.tracker.decoder(metadata)
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>) -> Result<()> {
        for at in run {
            if let Some(Progress::Ended(begin, end)) = self.tracker.follow(at, names) {
                self.lines.push(Line { begin, end, chain: self.callchains.of(begin.stack, names) });
            }
        }
        self.write_lines().context(CANNOT_WRITE)
    }

    fn finish(mut self, warnings: &[String], _: &Names<'_>) -> Result<Vec<String>> {
        self.write_lines().context(CANNOT_WRITE)?;
        let (own, ending) = self.tracker.finish(warnings, self.lines_written == Some(0));
        if self.is_json {
            writeln!(self.out, "\n],{}}}", members(&ending)).context(CANNOT_WRITE)?;
        }
        Ok(own)
    }
}

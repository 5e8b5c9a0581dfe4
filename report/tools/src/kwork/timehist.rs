//! `kwork timehist`: a line for each run, in the order of their ends.
//!
//! This thread only chooses the lines. Workers turn them into text.

use anyhow::Result;
use perfpipe_common::{Metadata, Timestamp};
use perfpipe_engine::padding::{Append, left_aligned};
use serde_json::Value;

use super::Options;
use super::events::{Event, KworkDecoder, Needs, Step};
use super::tracker::{Begin, Progress, Tracker};
use super::works::Work;
use crate::callchains::{self, Callchains, Chain, ChainId};
use crate::{Analysis, Events, Figures, Listing, Names, Output, Warnings};

const SOFTIRQ_FRAMES: [&str; 2] = ["__do_softirq", "__softirqentry_text_start"];

struct Line {
    begin: Begin,
    end: Timestamp,
    chain: ChainId,
}

/// `kwork timehist`: a line for each run of a work.
pub struct Timehist<'a> {
    tracker: Tracker<'a>,
    callchains: Callchains,
    /// For each work, the part of a line that names it.
    captions: Vec<String>,
    lines: Listing<Line>,
}

impl<'a> Timehist<'a> {
    /// `max_stack` is `None` for no callchains.
    pub fn new(options: &'a Options, max_stack: Option<usize>) -> Self {
        let depth = max_stack.map_or(0, callchains::depth_for);
        let needs = Needs { required: [Step::Begin, Step::End], optional: Some(Step::Raise), depth };
        Timehist {
            tracker: Tracker::new(options, needs),
            callchains: Callchains::without(&SOFTIRQ_FRAMES),
            captions: Vec::new(),
            lines: Listing::new(),
        }
    }

    fn write_lines(&mut self, out: &mut Output<'_>) -> Result<()> {
        let Timehist { tracker, callchains, captions, lines } = self;
        let new_works = &tracker.works.all[captions.len()..];
        captions.extend(new_works.iter().map(|work| caption(work, out.is_json)));
        lines.write(
            out,
            heading,
            |line, to| line.text(&captions[line.begin.work.0], callchains.get(line.chain), to),
            |line, to| line.json(&captions[line.begin.work.0], callchains.get(line.chain), to),
        )
    }
}

fn heading() -> String {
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
    if is_json {
        members(&work.json())
    } else {
        format!("  [{:04}]  {}  ", work.cpu.0, left_aligned(&work.label, 30))
    }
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
        out.put(" ").seconds(self.begin.time, 17).put("  ");
        out.seconds(self.end, 17).put(caption).milliseconds(self.runtime(), 10);
        match self.delay() {
            Some(delay) => out.milliseconds(delay, 12),
            None => out.fill(b' ', 12),
        };
        out.put("   ").put(&chain.text);
    }

    fn json(&self, caption: &str, chain: &Chain, out: &mut Vec<u8>) {
        out.put("{").put(caption);
        out.number("start_ns", Some(self.begin.time.0)).number("end_ns", Some(self.end.0));
        out.number("runtime_ns", Some(self.runtime())).number("delay_ns", self.delay());
        out.key("callchain").put(&chain.json_text).put("}");
    }
}

impl Analysis for Timehist<'_> {
    type Decoder = KworkDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<KworkDecoder> {
        self.tracker.decoder(metadata)
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        for at in run {
            if let Some(Progress::Ended(begin, end)) = self.tracker.follow(at, names) {
                self.lines.held.push(Line { begin, end, chain: self.callchains.of(begin.stack, names) });
            }
        }
        self.write_lines(out)
    }

    fn finish(mut self, warnings: &mut Warnings, _: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        self.write_lines(out)?;
        let ending = self.tracker.finish(warnings, self.lines.written == Some(0));
        if out.is_json { out.write(format!("\n],{}}}\n", members(&ending))) } else { Ok(()) }
    }
}

//! `kwork report` and `kwork latency`: a row for each work, with its run times or with its delays.

use std::cmp::Reverse;

use anyhow::Result;
use perfpipe_common::Metadata;
use perfpipe_engine::padding::{Append, left_aligned};
use serde_json::{Value, json};

use super::Options;
use super::events::{Event, KworkDecoder, Needs, Step};
use super::tracker::{Begin, Progress, Tracker};
use super::works::Work;
use crate::{Analysis, Durations, Events, Figures, Names, Output, Warnings};

const RULE_WIDTH: usize = 128;

/// What a table adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    /// How long the work ran.
    Runtime,
    /// How long it waited to run.
    Delay,
}

/// What orders the rows.
#[derive(Clone, Copy, Debug)]
pub enum SortKey {
    /// The sum of the times.
    Total,
    /// Their average.
    Mean,
    /// The longest.
    Max,
    /// How many there were.
    Count,
}

impl SortKey {
    fn of(self, durations: &Durations) -> u64 {
        match self {
            SortKey::Total => durations.total,
            SortKey::Mean => durations.mean(),
            SortKey::Max => durations.max,
            SortKey::Count => durations.count,
        }
    }
}

type Row<'a> = (&'a Work, &'a Durations);

struct Summary {
    count: u64,
    runtime: u64,
    span: u64,
}

/// `kwork report` and `kwork latency`: a row for each work and CPU.
pub struct Table<'a> {
    measure: Measure,
    /// The first decides, and the others break ties.
    sort: &'a [SortKey],
    has_summary: bool,
    tracker: Tracker<'a>,
    /// For each work.
    durations: Vec<Durations>,
}

impl<'a> Table<'a> {
    /// `kwork report`. With `has_summary`, totals follow the rows.
    pub fn of_runtimes(options: &'a Options, sort: &'a [SortKey], has_summary: bool) -> Self {
        let tracker =
            Tracker::new(options, Needs { required: [Step::Begin, Step::End], optional: None, depth: 0 });
        Table { measure: Measure::Runtime, sort, has_summary, tracker, durations: Vec::new() }
    }

    /// `kwork latency`.
    pub fn of_delays(options: &'a Options, sort: &'a [SortKey]) -> Self {
        let tracker =
            Tracker::new(options, Needs { required: [Step::Raise, Step::Begin], optional: None, depth: 0 });
        Table { measure: Measure::Delay, sort, has_summary: false, tracker, durations: Vec::new() }
    }

    /// Rows that tie keep perf's order.
    fn rows(&self) -> Vec<Row<'_>> {
        let mut rows: Vec<_> =
            self.tracker.works.all.iter().zip(&self.durations).filter(|row| row.1.count > 0).collect();
        rows.sort_by_cached_key(|(work, durations)| {
            let values: Vec<_> = self.sort.iter().map(|&key| key.of(durations)).collect();
            (Reverse(values), work.class, Reverse((work.cpu, work.source)))
        });
        rows
    }

    fn summary(&self, rows: &[Row<'_>]) -> Option<Summary> {
        self.has_summary.then(|| Summary {
            count: rows.iter().map(|row| row.1.count).sum(),
            runtime: rows.iter().fold(0, |sum, row| row.1.total.saturating_add(sum)),
            span: self.tracker.span.last.0.saturating_sub(self.tracker.span.first.0),
        })
    }

    fn text(&self, rows: &[Row<'_>]) -> Vec<u8> {
        let (title, key, noun) = match self.measure {
            Measure::Runtime => ("Total Runtime", SortKey::Total, "runtime"),
            Measure::Delay => ("Avg delay", SortKey::Mean, "delay"),
        };
        let (mut out, rule) = (Vec::new(), format!(" {}\n", "-".repeat(RULE_WIDTH)));
        let [max, start, end] = ["", " start", " end"].map(|part| format!("Max {noun}{part}"));
        out.put(format!(
            "\n  {:30} | Cpu  | {title:13} | {:9} | {max:13} | {start:19} | {end:19} |\n{rule}",
            "Kwork Name", "Count"
        ));
        for (work, durations) in rows {
            out.put(format!("  {} | {:04} | ", left_aligned(&work.label, 30), work.cpu.0));
            out.milliseconds(key.of(durations), 10).put(" ms | ").decimal(durations.count, 9).put(" | ");
            out.milliseconds(durations.max, 10).put(" ms | ");
            out.seconds(durations.max_start(), 17).put(" s | ").seconds(durations.max_end, 17).put(" s |\n");
        }
        out.put(&rule);
        if let Some(Summary { count, runtime, span }) = self.summary(rows) {
            out.put("  Total count            : ").decimal(count, 9);
            out.put("\n  Total runtime   (msec) : ").milliseconds(runtime, 9);
            out.put(format!(" ({:.3}% load average)", 100.0 * runtime as f64 / span.max(1) as f64));
            out.put("\n  Total time span (msec) : ").milliseconds(span, 9).put("\n").put(&rule);
        }
        out.push(b'\n');
        out
    }

    fn json(&self, rows: &[Row<'_>], mut whole: Value) -> Vec<u8> {
        let row = |(work, durations): &Row<'_>| {
            let mut row = work.json();
            row["count"] = durations.count.into();
            row["total_ns"] = durations.total.into();
            row["avg_ns"] = durations.mean().into();
            row["max_ns"] = durations.max.into();
            row["max_start_ns"] = durations.max_start().0.into();
            row["max_end_ns"] = durations.max_end.0.into();
            row
        };
        whole["rows"] = rows.iter().map(row).collect();
        if let Some(Summary { count, runtime, span }) = self.summary(rows) {
            whole["summary"] = json!({"count": count, "total_ns": runtime, "span_ns": span});
        }
        format!("{whole}\n").into_bytes()
    }
}

impl Analysis for Table<'_> {
    type Decoder = KworkDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<KworkDecoder> {
        self.tracker.decoder(metadata)
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>, _: &mut Output<'_>) -> Result<()> {
        for at in run {
            // A table reads either raises or ends, so only its own measure comes up.
            let (work, start, end) = match self.tracker.follow(at, names) {
                Some(Progress::Begun(Begin { work, raised: Some(raised), time, .. })) => (work, raised, time),
                Some(Progress::Ended(begin, end)) => (begin.work, begin.time, end),
                _ => continue,
            };
            self.durations.resize_with(self.tracker.works.all.len(), Durations::default);
            self.durations[work.0].add_until(end.0.saturating_sub(start.0), end);
        }
        Ok(())
    }

    fn finish(self, warnings: &mut Warnings, _: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        let rows = self.rows();
        let ending = self.tracker.finish(warnings, rows.is_empty());
        out.write(if out.is_json { self.json(&rows, ending) } else { self.text(&rows) })
    }
}

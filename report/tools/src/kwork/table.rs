//! `kwork report` and `kwork latency`: a row for each work, with its run times or with its delays.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Context, Result};
use perfpipe_common::{Metadata, Timestamp};
use perfpipe_engine::writing::Append;
use serde_json::{Value, json};

use super::events::{Event, KworkDecoder, Needs, Step};
use super::figures::Figures;
use super::tracker::{Begin, Progress, Tracker};
use super::works::Work;
use super::{CANNOT_WRITE, Options};
use crate::{Analysis, Events, Names};

const RULE_WIDTH: usize = 128;

/// What a table adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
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

/// What `kwork report` or `kwork latency` is asked for.
#[derive(Debug)]
pub struct TableOptions {
    /// Which of the two it is.
    pub measure: Measure,
    /// The first decides, and the others break ties.
    pub sort: Vec<SortKey>,
    /// Totals follow the rows.
    pub summary: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Durations {
    count: u64,
    total: u64,
    max: u64,
    max_end: Timestamp,
}

impl Durations {
    #[inline]
    fn add(&mut self, start: Timestamp, end: Timestamp) {
        let length = end.0.saturating_sub(start.0);
        if length > self.max || self.count == 0 {
            (self.max, self.max_end) = (length, end);
        }
        self.count += 1;
        self.total = self.total.saturating_add(length);
    }

    fn max_start(&self) -> Timestamp {
        Timestamp(self.max_end.0 - self.max)
    }

    fn value(&self, key: SortKey) -> u64 {
        match key {
            SortKey::Total => self.total,
            SortKey::Mean => self.total / self.count.max(1),
            SortKey::Max => self.max,
            SortKey::Count => self.count,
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
    options: &'a Options,
    shape: TableOptions,
    out: &'a mut (dyn Write + Send),
    tracker: Tracker<'a>,
    /// For each work.
    durations: Vec<Durations>,
}

impl<'a> Table<'a> {
    /// It writes to `out` at the end.
    pub fn new(options: &'a Options, shape: TableOptions, out: &'a mut (dyn Write + Send)) -> Self {
        let required = match shape.measure {
            Measure::Runtime => [Step::Begin, Step::End],
            Measure::Delay => [Step::Raise, Step::Begin],
        };
        let tracker = Tracker::new(options, Needs { required, optional: None, depth: 0 });
        Table { options, shape, out, tracker, durations: Vec::new() }
    }

    /// Rows that tie keep perf's order.
    fn rows(&self) -> Vec<Row<'_>> {
        let mut rows: Vec<_> =
            self.tracker.works.all().iter().zip(&self.durations).filter(|row| row.1.count > 0).collect();
        rows.sort_by_cached_key(|(work, durations)| {
            let values: Vec<_> = self.shape.sort.iter().map(|&key| durations.value(key)).collect();
            (Reverse(values), work.class, Reverse((work.cpu, work.source)))
        });
        rows
    }

    fn summary(&self, rows: &[Row<'_>]) -> Option<Summary> {
        self.shape.summary.then(|| Summary {
            count: rows.iter().map(|row| row.1.count).sum(),
            runtime: rows.iter().fold(0, |sum, row| row.1.total.saturating_add(sum)),
            span: self.tracker.span.last.0.saturating_sub(self.tracker.span.first.0),
        })
    }

    fn text(&self, rows: &[Row<'_>]) -> Vec<u8> {
        let (title, key, noun) = match self.shape.measure {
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
            out.put(format!("  {:30} | {:04} | ", work.label, work.cpu.0))
                .milliseconds(durations.value(key), 10);
            out.put(" ms | ")
                .decimal(durations.count, 9)
                .put(" | ")
                .milliseconds(durations.max, 10)
                .put(" ms | ");
            out.seconds(durations.max_start()).put(" s | ").seconds(durations.max_end).put(" s |\n");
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
            let figures = [
                ("count", durations.count),
                ("total_ns", durations.total),
                ("avg_ns", durations.value(SortKey::Mean)),
                ("max_ns", durations.max),
                ("max_start_ns", durations.max_start().0),
                ("max_end_ns", durations.max_end.0),
            ];
            let mut row = work.json();
            row.extend(figures.map(|(key, value)| (key.to_owned(), value.into())));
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

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>) -> Result<()> {
        for at in run {
            // A table reads either raises or ends, so only its own measure comes up.
            let (work, start, end) = match self.tracker.follow(at, names) {
                Some(Progress::Begun(Begin { work, raised: Some(raised), time, .. })) => (work, raised, time),
                Some(Progress::Ended(begin, end)) => (begin.work, begin.time, end),
                _ => continue,
            };
            self.durations.resize_with(self.tracker.works.all().len(), Durations::default);
            self.durations[work.0].add(start, end);
        }
        Ok(())
    }

    fn finish(self, warnings: &[String], _: &Names<'_>) -> Result<Vec<String>> {
        let rows = self.rows();
        let (own, ending) = self.tracker.finish(warnings, rows.is_empty());
        let shown = if self.options.is_json { self.json(&rows, ending) } else { self.text(&rows) };
        self.out.write_all(&shown).context(CANNOT_WRITE)?;
        Ok(own)
    }
}

//! Reads the table of `report --stdio`, from perf or from perfpipe.

use crate::tolerated::cut_command;
use crate::{Counts, Job, Scratch, Tool};

/// No name in the tests holds this, whereas C++ names hold commas and spaces.
const SEPARATOR: char = '^';

/// What a report lists, for all its events.
pub struct Table {
    /// In the order in which they were printed.
    pub rows: Vec<Row>,
}

/// One line of a [`Table`].
#[derive(Debug)]
pub struct Row {
    /// Without modifiers such as `:u`.
    pub event: String,
    /// In hundredths of a percent: children and self, or self alone.
    pub shares: Vec<u64>,
    /// Its own samples, without those of its callees.
    pub samples: u64,
    /// A cell for each sort key. A symbol is without its `[.]` or `[k]`.
    pub keys: Vec<String>,
}

impl Table {
    /// Runs a `report` command, with the options that make its table readable here.
    #[track_caller]
    pub fn of(report: Job) -> Table {
        let text = report.args(&format!("--stdio --no-inline -n -g none -t {SEPARATOR}")).text();
        let (mut rows, mut event) = (Vec::new(), "");
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            if !line.starts_with('#') {
                rows.push(Row::parse(event, line).unwrap_or_else(|| panic!("this is no row: {line}")));
            } else if line.starts_with("# Samples:") {
                event = line.split(['\'', ':']).nth(2).unwrap_or_default();
            }
        }
        Table { rows }
    }

    /// The samples of each row, by its event and then its keys.
    pub fn samples(&self) -> Counts<Vec<String>> {
        self.rows.iter().map(|row| (row.name(), row.samples)).collect()
    }

    /// The first percentage of each row, likewise.
    pub fn shares(&self) -> Counts<Vec<String>> {
        self.rows.iter().map(|row| (row.name(), row.shares[0])).collect()
    }
}

impl Row {
    fn parse(event: &str, line: &str) -> Option<Row> {
        let mut cells = line.split(SEPARATOR).map(str::trim).peekable();
        let mut shares = Vec::new();
        while let Some(share) = cells.next_if(|cell| cell.contains('.')) {
            shares.push(share.trim_end_matches('%').replace('.', "").parse().ok()?);
        }
        let samples = cells.next()?.parse().ok()?;
        let keys = cells.map(|cell| cut_command(without_level(cell)).to_owned()).collect();
        (!shares.is_empty()).then(|| Row { event: event.to_owned(), shares, samples, keys })
    }

    fn name(&self) -> Vec<String> {
        [&self.event].into_iter().chain(&self.keys).cloned().collect()
    }
}

fn without_level(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'[', _, b']', b' ', ..] => &cell[4..],
        _ => cell,
    }
}

impl Scratch {
    /// The samples of a recording by event, command, binary and symbol, as `tool` counts them.
    #[track_caller]
    pub fn samples(&self, tool: &Tool, recording: &str) -> Counts<Vec<String>> {
        Table::of(self.tool(tool, "report --no-children --sort comm,dso,sym -i").arg(recording)).samples()
    }
}

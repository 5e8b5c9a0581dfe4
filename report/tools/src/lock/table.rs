//! Writes the rows as a table, as separated values or as JSON.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::callers::variable_at;
use super::waits::Unpaired;
use super::{Grouping, Key, Options, Row};
use crate::{Names, Site};

/// A figure of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
#[expect(missing_docs, reason = "clap would show the comments in the help")]
pub enum Column {
    Contended,
    WaitTotal,
    WaitMax,
    WaitMin,
    AvgWait,
}

impl Column {
    fn heading(self) -> &'static str {
        match self {
            Column::Contended => "contended",
            Column::WaitTotal => "total wait",
            Column::WaitMax => "max wait",
            Column::WaitMin => "min wait",
            Column::AvgWait => "avg wait",
        }
    }

    fn width(self) -> usize {
        if self == Column::Contended { 10 } else { 12 }
    }

    fn of(self, row: &Row) -> u64 {
        match self {
            Column::Contended => row.begun,
            Column::WaitTotal => row.total,
            Column::WaitMax => row.longest,
            Column::WaitMin => row.shortest,
            Column::AvgWait => row.total / row.ended.max(1),
        }
    }
}

/// The form of the output.
#[derive(Debug)]
pub enum Style {
    /// Padded columns.
    Table,
    /// Columns with this between them.
    Separated(String),
    /// The same figures as JSON.
    Json,
}

/// How the rows are shown.
#[derive(Debug)]
pub struct Layout {
    /// Their form.
    pub style: Style,
    /// The figures of each.
    pub columns: Vec<Column>,
    /// The largest comes first.
    pub sort_by: Column,
    /// The rest are left out.
    pub most_rows: usize,
    /// Whether the columns are named.
    pub has_heading: bool,
}

/// Whose waits a row holds.
#[derive(Serialize)]
#[serde(untagged)]
enum Subject {
    Caller {
        r#type: &'static str,
        caller: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        callchain: Vec<Frame>,
    },
    Thread {
        pid: i32,
        tid: i32,
        comm: String,
    },
    Lock {
        address: String,
        symbol: Option<String>,
        r#type: &'static str,
    },
}

#[derive(Serialize)]
struct Frame {
    /// Of a user frame, the offset in its file.
    address: String,
    symbol: Option<String>,
}

impl Subject {
    fn of(row: &Row, options: &Options, names: &Names<'_>) -> Subject {
        match row.key {
            Key::Caller { kind, .. } => {
                let sites = names.sites(row.stack);
                let caller = row.caller.and_then(|depth| with_offset(&sites.clone().nth(depth)?));
                let frame = |site: Site<'_>| Frame {
                    address: format!("{:#x}", site.offset()),
                    symbol: with_offset(&site),
                };
                let callchain = sites.filter(|_| options.callchains).map(frame).collect();
                Subject::Caller { r#type: kind, caller, callchain }
            }
            Key::Thread(pid, tid) => {
                Subject::Thread { pid: pid.0, tid: tid.0, comm: names.thread(row.thread).into_owned() }
            }
            Key::Lock(lock, family) => Subject::Lock {
                address: format!("{:#x}", lock.0),
                symbol: variable_at(lock, row.moment, names),
                r#type: family,
            },
        }
    }
}

fn with_offset(site: &Site<'_>) -> Option<String> {
    site.function().map(|(name, into)| if into == 0 { name } else { format!("{name}+{into:#x}") })
}

#[derive(Serialize)]
struct JsonRow {
    contended: u64,
    /// Those of them that have an end, and so a length.
    timed: u64,
    wait_total_ns: u64,
    wait_max_ns: u64,
    wait_min_ns: u64,
    avg_wait_ns: u64,
    #[serde(flatten)]
    subject: Subject,
}

#[derive(Serialize)]
struct JsonReport<'a> {
    rows: Vec<JsonRow>,
    #[serde(flatten)]
    unpaired: Unpaired,
    warnings: &'a [String],
}

impl Layout {
    pub(super) fn write(
        &self,
        mut rows: Vec<Row>,
        options: &Options,
        unpaired: Unpaired,
        warnings: &[String],
        names: &Names<'_>,
        out: &mut dyn Write,
    ) -> Result<()> {
        rows.sort_by_key(|row| Reverse(self.sort_by.of(row)));
        let rows = rows.iter().take(self.most_rows).map(|row| (row, Subject::of(row, options, names)));
        let mut out = BufWriter::new(out);
        match &self.style {
            Style::Table => self.table(rows, options, &mut out)?,
            Style::Separated(separator) => self.separated(rows, options, separator, &mut out)?,
            Style::Json => {
                let rows = rows.map(|(row, subject)| JsonRow {
                    contended: row.begun,
                    timed: row.ended,
                    wait_total_ns: row.total,
                    wait_max_ns: row.longest,
                    wait_min_ns: row.shortest,
                    avg_wait_ns: Column::AvgWait.of(row),
                    subject,
                });
                let report = JsonReport { rows: rows.collect(), unpaired, warnings };
                serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }

    fn table<'a>(
        &self,
        rows: impl Iterator<Item = (&'a Row, Subject)>,
        options: &Options,
        out: &mut impl Write,
    ) -> io::Result<()> {
        if self.has_heading {
            for column in &self.columns {
                write!(out, "{:>1$} ", column.heading(), column.width())?;
            }
            match options.grouping {
                Grouping::Caller => writeln!(out, "  {:>10}   caller\n", "type"),
                Grouping::Thread => writeln!(out, "  {:>10}   comm\n", "pid"),
                Grouping::Lock => writeln!(out, "  {:>16}   symbol\n", "address"),
            }?;
        }
        for (row, subject) in rows {
            for &column in &self.columns {
                let value = column.of(row);
                let text = if column == Column::Contended { value.to_string() } else { duration(value) };
                write!(out, "{text:>0$} ", column.width())?;
            }
            match subject {
                Subject::Caller { r#type, caller, callchain } => {
                    writeln!(out, "  {type:>10}   {}", caller.as_deref().unwrap_or("Unknown"))?;
                    for Frame { address, symbol } in callchain {
                        writeln!(out, "\t\t\t{address}  {}", symbol.unwrap_or_default())?;
                    }
                }
                Subject::Thread { tid, comm, .. } => writeln!(out, "  {tid:>10}   {comm}")?,
                Subject::Lock { address, symbol, r#type } => {
                    writeln!(out, "  {:0>16}   {} ({type})", &address[2..], symbol.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    fn separated<'a>(
        &self,
        rows: impl Iterator<Item = (&'a Row, Subject)>,
        options: &Options,
        separator: &str,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let gap = format!("{separator} ");
        if self.has_heading {
            let mut headings: Vec<_> = self.columns.iter().map(|column| column.heading()).collect();
            headings.extend_from_slice(match options.grouping {
                Grouping::Caller if options.callchains => &["type", "caller", "stacktrace"],
                Grouping::Caller => &["type", "caller"],
                Grouping::Thread => &["pid", "comm"],
                Grouping::Lock => &["address", "symbol", "type"],
            });
            writeln!(out, "# output: {}", headings.join(&gap))?;
        }
        for (row, subject) in rows {
            let mut cells: Vec<_> = self.columns.iter().map(|column| column.of(row).to_string()).collect();
            match subject {
                Subject::Caller { r#type, caller, callchain } => {
                    cells.extend([r#type.to_owned(), caller.unwrap_or_else(|| "Unknown".to_owned())]);
                    // A colon parts the frames, so a C++ name may have none.
                    let frames = callchain.into_iter().map(|Frame { address, symbol }| {
                        format!("{address} {}", symbol.unwrap_or_default().replace(':', "."))
                    });
                    cells.extend(options.callchains.then(|| frames.collect::<Vec<_>>().join(": ")));
                }
                Subject::Thread { tid, comm, .. } => cells.extend([tid.to_string(), comm]),
                Subject::Lock { address, symbol, r#type } => {
                    cells.extend([address[2..].to_owned(), symbol.unwrap_or_default(), r#type.to_owned()]);
                }
            }
            let cells: Vec<_> = cells.iter().map(|cell| cell.replace(separator, ".")).collect();
            writeln!(out, "{}", cells.join(&gap))?;
        }
        Ok(())
    }
}

/// It divides in single precision, so that the last digit rounds as perf's does.
fn duration(nanoseconds: u64) -> String {
    let units = [(3.6e12, "h "), (6e10, "m "), (1e9, "s "), (1e6, "ms"), (1e3, "us")];
    match units.into_iter().find(|&(size, _)| nanoseconds as f32 >= size) {
        Some((size, unit)) => format!("{:.2} {unit}", nanoseconds as f32 / size),
        None => format!("{nanoseconds} ns"),
    }
}

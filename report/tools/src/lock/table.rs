//! Writes the rows as a table, as separated values or as JSON.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::callers::variable_at;
use super::flags::{Column, Flags, Grouping};
use super::waits::Unpaired;
use super::{Key, Row};
use crate::{Names, Output, Site, Warnings};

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
            Column::WaitTotal => row.waits.total,
            Column::WaitMax => row.waits.max,
            Column::WaitMin => row.waits.min,
            Column::AvgWait => row.waits.mean(),
        }
    }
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
    fn of(row: &Row, flags: &Flags, names: &Names<'_>) -> Subject {
        match row.key {
            Key::Caller { kind, .. } => {
                let sites = names.sites(row.stack);
                let caller = row.caller.and_then(|depth| with_offset(&sites.clone().nth(depth)?));
                let frame = |site: Site<'_>| Frame {
                    address: format!("{:#x}", site.offset()),
                    symbol: with_offset(&site),
                };
                let callchain = sites.filter(|_| flags.shows_callchains()).map(frame).collect();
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
    warnings: &'a Warnings,
}

pub(super) struct Table<'a> {
    flags: &'a Flags,
    rows: Vec<(Row, Subject)>,
}

impl<'a> Table<'a> {
    pub(super) fn new(mut rows: Vec<Row>, flags: &'a Flags, names: &Names<'_>) -> Self {
        rows.retain(|row| row.waits.count > 0);
        rows.sort_by_key(|row| Reverse(flags.key.of(row)));
        rows.truncate(flags.entries.unwrap_or(usize::MAX));
        Table { flags, rows: rows.into_iter().map(|row| (row, Subject::of(&row, flags, names))).collect() }
    }

    pub(super) fn write(
        self,
        has_heading: bool,
        unpaired: Unpaired,
        warnings: &Warnings,
        out: &mut Output<'_>,
    ) -> io::Result<()> {
        let (is_json, mut out) = (out.is_json, BufWriter::new(&mut out.sink));
        match &self.flags.field_separator {
            Some(separator) => self.separated(has_heading, separator, &mut out)?,
            None if !is_json => self.padded(has_heading, &mut out)?,
            None => {
                let rows = self.rows.into_iter().map(|(Row { begun, waits, .. }, subject)| JsonRow {
                    contended: begun,
                    timed: waits.count,
                    wait_total_ns: waits.total,
                    wait_max_ns: waits.max,
                    wait_min_ns: waits.min,
                    avg_wait_ns: waits.mean(),
                    subject,
                });
                serde_json::to_writer(&mut out, &JsonReport { rows: rows.collect(), unpaired, warnings })?;
                writeln!(out)?;
            }
        }
        out.flush()
    }

    fn padded(self, has_heading: bool, out: &mut impl Write) -> io::Result<()> {
        let (flags, columns) = (self.flags, self.flags.columns());
        if has_heading {
            for column in &columns {
                write!(out, "{:>1$} ", column.heading(), column.width())?;
            }
            match flags.grouping() {
                Grouping::Caller => writeln!(out, "  {:>10}   caller\n", "type"),
                Grouping::Thread => writeln!(out, "  {:>10}   comm\n", "pid"),
                Grouping::Lock => writeln!(out, "  {:>16}   symbol\n", "address"),
            }?;
        }
        for (row, subject) in self.rows {
            for &column in &columns {
                let value = column.of(&row);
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

    fn separated(self, has_heading: bool, separator: &str, out: &mut impl Write) -> io::Result<()> {
        let (flags, columns) = (self.flags, self.flags.columns());
        let gap = format!("{separator} ");
        if has_heading {
            let mut headings: Vec<_> = columns.iter().map(|column| column.heading()).collect();
            headings.extend_from_slice(match flags.grouping() {
                Grouping::Caller if flags.shows_callchains() => &["type", "caller", "stacktrace"],
                Grouping::Caller => &["type", "caller"],
                Grouping::Thread => &["pid", "comm"],
                Grouping::Lock => &["address", "symbol", "type"],
            });
            writeln!(out, "# output: {}", headings.join(&gap))?;
        }
        for (row, subject) in self.rows {
            let mut cells: Vec<_> = columns.iter().map(|column| column.of(&row).to_string()).collect();
            match subject {
                Subject::Caller { r#type, caller, callchain } => {
                    cells.extend([r#type.to_owned(), caller.unwrap_or_else(|| "Unknown".to_owned())]);
                    // A colon parts the frames, so a C++ name may have none.
                    let frames = callchain.into_iter().map(|Frame { address, symbol }| {
                        format!("{address} {}", symbol.unwrap_or_default().replace(':', "."))
                    });
                    cells.extend(flags.shows_callchains().then(|| frames.collect::<Vec<_>>().join(": ")));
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

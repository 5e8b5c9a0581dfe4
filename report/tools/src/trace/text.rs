//! The trace and its summary, in perf's columns.

use std::io::{self, Write};

use perfpipe_common::Timestamp;
use perfpipe_common::text::printable;
use perfpipe_engine::padding::{Append, columns};

use super::Options;
use super::abi::{Call, Returns};
use super::events::full_name;
use super::line::{Entry, Line, Outcome, Subject};
use super::summary::Table;
use crate::{Figures, Names, Site};

/// From the name of a call to its result.
const CALL_WIDTH: usize = 70;
const UNFINISHED_WIDTH: usize = 67;
const FRAME_INDENT: usize = 39;

/// Times count from `start`.
pub fn line(line: &Line<'_>, start: Timestamp, options: &Options, names: &Names<'_>, out: &mut Vec<u8>) {
    let Line { origin, subject, frames } = line;
    let (time, duration) = match *subject {
        Subject::Lost(count) => {
            out.put("LOST ").decimal(count, 0).put(" events!\n");
            return;
        }
        Subject::Return { entry, duration, .. } => (entry.map(|entry| entry.origin.time), duration),
        Subject::Fault { .. } => (Some(origin.time), Some(0)),
        _ => (Some(origin.time), None),
    };
    match time {
        Some(time) => out.milliseconds(time.0.saturating_sub(start.0), 10),
        None => out.padded("?", 10),
    };
    if let Some(cpu) = origin.cpu.filter(|_| options.show.show_cpu) {
        out.put(" [").zero_padded(cpu.0.into(), 3).put("]");
    }
    match duration {
        Some(duration) => out.put(" (").milliseconds(duration, 6).put(" ms): "),
        None if options.shows_calls => out.put(" (         ): "),
        None => out.put(" "),
    };
    out.put(&*names.thread(origin.name)).put("/").decimal(origin.tid.0, 0).put(" ");
    describe(subject, names, out);
    out.put("\n");
    frames.iter().for_each(|site| frame(site, out));
}

fn describe(subject: &Subject<'_>, names: &Names<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    let align = |out: &mut Vec<u8>, width: usize| {
        _ = out.fill(b' ', width.saturating_sub(columns(&out[start..])).max(1))
    };
    match *subject {
        Subject::Unfinished(entry) => {
            invocation(entry, names, out);
            let never_returns = entry.call.returns() == Returns::Never;
            align(out, if never_returns { CALL_WIDTH } else { UNFINISHED_WIDTH });
            out.put(if never_returns { "= ?" } else { "..." });
        }
        Subject::Return { call, entry, outcome, .. } => {
            match entry.filter(|entry| !entry.is_announced) {
                Some(entry) => invocation(entry, names, out),
                None => _ = out.put(" ... [continued]: ").put(&*call.name()).put("())"),
            }
            align(out, CALL_WIDTH);
            result(call, outcome, out.put("= "));
        }
        Subject::Fault { kind, code, address, mapping } => {
            out.put(kind.name()).put(" [");
            match &code.function() {
                Some((name, into)) => out.put(name).put("+0x").hex(*into, 0),
                None => out.put("0x").hex(code.offset(), 0),
            };
            out.put("] => ");
            match (address, mapping) {
                (Some(address), Some(mapping)) => {
                    let path = printable(&names.model.binaries()[mapping.binary.0 as usize].path);
                    out.put(&*path).put("@0x").hex(mapping.offset_of(address).0, 0)
                }
                (Some(address), None) => out.put("0x").hex(address.0, 0),
                (None, _) => out.put("?"),
            };
            let memory = mapping.map_or("?", |mapping| if mapping.is_data { "d" } else { "x" });
            out.put(" (").put(memory).put(if code.is_kernel() { "k)" } else { ".)" });
        }
        Subject::Tracepoint { tracepoint, fields } => {
            out.put(full_name(tracepoint)).put("(").put(fields).put(")");
        }
        Subject::Lost(_) => {}
    }
}

fn invocation(entry: &Entry, names: &Names<'_>, out: &mut Vec<u8>) {
    out.put(&*entry.call.name()).put("(");
    let arguments = entry.registers.arguments(entry.call, names.metadata.order());
    for (position, argument) in arguments.filter(|argument| argument.is_worth_showing()).enumerate() {
        argument.write(out.put(if position == 0 { "" } else { ", " }).put(argument.name).put(": "));
    }
    out.put(")");
}

fn result(call: Call, outcome: Outcome, out: &mut Vec<u8>) {
    match (outcome, call.returns()) {
        (Outcome::Error(number), _) => {
            let (name, meaning) = call.abi.error(number);
            out.put("-1 ").put(&*name).put(" (").put(meaning).put(")")
        }
        (Outcome::Value(0), Returns::Ready) => out.put("0 (Timeout)"),
        (Outcome::Value(value), Returns::Address) => out.put("0x").hex(value as u64, 0),
        (Outcome::Value(value), _) => out.decimal(value, 0),
    };
}

fn frame(site: &Site<'_>, out: &mut Vec<u8>) {
    site.inlined.iter().for_each(|name| _ = out.fill(b' ', FRAME_INDENT).put(name).put(" (inlined)\n"));
    out.fill(b' ', FRAME_INDENT);
    match site.name() {
        Some(name) => out.put(name),
        None => out.put("[0x").hex(site.offset(), 0).put("]"),
    };
    out.put(" (").put(site.binary.unwrap_or("[unknown]")).put(")\n");
}

pub fn summary(tables: &[Table], lists_errors: bool, out: &mut Vec<u8>) -> io::Result<()> {
    out.put("\n Summary of events:\n\n");
    for table in tables {
        match table.comm.as_ref().zip(table.tid) {
            Some((comm, tid)) => {
                write!(out, " {comm} ({tid}), {} events, {:.1}%", table.events, table.percent)?
            }
            None => write!(out, " total, {} events", table.events)?,
        }
        for (count, kind) in [(table.major_faults, "majfaults"), (table.minor_faults, "minfaults")] {
            if count > 0 {
                write!(out, ", {count} {kind}")?;
            }
        }
        out.put("\n\n");
        if table.syscalls.is_empty() {
            continue;
        }
        out.put("   syscall            calls  errors  total       min       avg       max       stddev\n");
        out.put("                                     (msec)    (msec)    (msec)    (msec)        (%)\n");
        out.put("   --------------- --------  ------ -------- --------- --------- ---------     ------\n");
        for row in &table.syscalls {
            write!(out, "   {:<15} {:8} {:6}", row.name, row.calls, row.errors)?;
            out.put(" ").milliseconds(row.total_ns, 9).put(" ").milliseconds(row.min_ns, 9);
            write!(out, " {:9.3}", row.total_ns as f64 / row.timed_calls.max(1) as f64 / 1e6)?;
            out.put(" ").milliseconds(row.max_ns, 9);
            writeln!(out, " {:9.2}%", row.stddev_percent)?;
            for error in row.errnos.iter().filter(|_| lists_errors) {
                writeln!(out, "\t\t\t\t{}: {}", error.name, error.count)?;
            }
        }
        if table.syscalls_left_out > 0 {
            writeln!(out, "   and {} more", table.syscalls_left_out)?;
        }
        out.put("\n\n");
    }
    Ok(())
}

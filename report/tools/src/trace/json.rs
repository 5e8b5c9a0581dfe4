//! The trace and its summary as one JSON object, with a line for each event so that it can be written as it comes.

use std::io::Write;

use anyhow::Result;
use perfpipe_common::text::printable;
use perfpipe_engine::padding::{Append, json_string};

use super::abi::Call;
use super::events::full_name;
use super::line::{Entry, Line, Outcome, Subject};
use super::summary::Table;
use crate::{Figures, Names, Site, Warnings};

const OPENING: &str = "{\"events\":[\n";

pub fn line(line: &Line<'_>, is_first: bool, names: &Names<'_>, out: &mut Vec<u8>) {
    let Line { origin, subject, frames } = line;
    let time = match subject {
        Subject::Return { entry: Some(entry), .. } => entry.origin.time,
        _ => origin.time,
    };
    out.put(if is_first { OPENING } else { ",\n" }).put("{\"time_ns\":").decimal(time.0, 0);
    out.number("cpu", origin.cpu.map(|cpu| cpu.0));
    if !matches!(subject, Subject::Lost(_)) {
        out.number("pid", Some(origin.pid.0)).number("tid", Some(origin.tid.0));
        out.string("comm", Some(&names.thread(origin.name)));
    }
    match *subject {
        Subject::Unfinished(entry) => syscall(entry.call, Some(entry), None, None, names, out),
        Subject::Return { call, entry, duration, outcome } => {
            syscall(call, entry, duration, Some(outcome), names, out)
        }
        Subject::Fault { kind, code, address, mapping } => {
            out.string("type", Some("fault")).string("name", Some(kind.name()));
            site(code, out.key("code"));
            out.number("address", address.map(|address| address.0));
            let path =
                mapping.map(|mapping| printable(&names.model.binaries()[mapping.binary.0 as usize].path));
            out.string("mapping", path.as_deref());
        }
        Subject::Tracepoint { tracepoint, fields } => {
            out.string("type", Some("tracepoint")).string("name", Some(&full_name(tracepoint)));
            out.key("fields").put(if fields.is_empty() { b"null" } else { fields });
        }
        Subject::Lost(count) => {
            out.string("type", Some("lost")).number("count", Some(count));
        }
    }
    if !frames.is_empty() {
        out.key("callchain").put("[");
        frames.iter().enumerate().for_each(|(depth, frame)| site(frame, comma(depth, out)));
        out.put("]");
    }
    out.put("}");
}

fn syscall(
    call: Call,
    entry: Option<&Entry>,
    duration: Option<u64>,
    outcome: Option<Outcome>,
    names: &Names<'_>,
    out: &mut Vec<u8>,
) {
    out.string("type", Some("syscall")).string("name", Some(&call.name()));
    out.number("number", Some(call.number.0));
    out.key("args").put(if entry.is_some() { "[" } else { "null" });
    if let Some(entry) = entry {
        let mut shown = Vec::new();
        for (position, argument) in entry.registers.arguments(call, names.metadata.order()).enumerate() {
            json_string(comma(position, out).put("{\"name\":"), argument.name);
            out.number("value", Some(argument.value));
            shown.clear();
            argument.write(&mut shown);
            out.string("text", Some(&String::from_utf8_lossy(&shown)));
            out.put("}");
        }
        out.put("]");
    }
    let (result, error) = match outcome {
        Some(Outcome::Value(value)) => (Some(value), None),
        Some(Outcome::Error(errno)) => (Some(-i64::from(errno)), Some(call.abi.error(errno).0)),
        None => (None, None),
    };
    out.number("duration_ns", duration).number("result", result).string("errno", error.as_deref());
}

fn site(site: &Site<'_>, out: &mut Vec<u8>) {
    out.put("{\"offset\":").decimal(site.offset(), 0);
    out.string("sym", site.name()).string("dso", site.binary);
    out.key("inlined").put("[");
    site.inlined.iter().enumerate().for_each(|(position, name)| json_string(comma(position, out), name));
    out.put("]}");
}

pub fn end(is_empty: bool, summary: Option<&[Table]>, warnings: &Warnings, out: &mut Vec<u8>) -> Result<()> {
    out.put(if is_empty { OPENING } else { "\n" }).put("]");
    serde_json::to_writer(out.key("summary"), &summary)?;
    serde_json::to_writer(out.key("warnings"), warnings)?;
    Ok(writeln!(out, "}}")?)
}

fn comma(position: usize, out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.put(if position == 0 { "" } else { "," })
}

//! The trace and its summary as one JSON object, with a line for each event so that it can be written as it comes.

use std::io::Write;

use anyhow::Result;
use perfpipe_common::text::printable;
use perfpipe_engine::writing::{Append, json_string};

use super::abi::Call;
use super::events::full_name;
use super::line::{Entry, Line, Outcome, Subject};
use super::summary::Table;
use crate::{Names, Site};

const OPENING: &str = "{\"events\":[\n";

pub fn line(line: &Line<'_>, is_first: bool, names: &Names<'_>, out: &mut Vec<u8>) {
    let Line { origin, subject, frames } = line;
    let time = match subject {
        Subject::Return { entry: Some(entry), .. } => entry.origin.time,
        _ => origin.time,
    };
    out.put(if is_first { OPENING } else { ",\n" }).put("{\"time_ns\":").decimal(time.0, 0);
    number("cpu", origin.cpu.map(|cpu| cpu.0), out);
    if !matches!(subject, Subject::Lost(_)) {
        number("pid", Some(origin.pid.0), out);
        number("tid", Some(origin.tid.0), out);
        text("comm", Some(&names.thread(origin.name)), out);
    }
    match *subject {
        Subject::Unfinished(entry) => syscall(entry.call, Some(entry), None, None, names, out),
        Subject::Return { call, entry, duration, outcome } => {
            syscall(call, entry, duration, Some(outcome), names, out)
        }
        Subject::Fault { kind, code, address, mapping } => {
            text("type", Some("fault"), out);
            text("name", Some(kind.name()), out);
            site(code, key("code", out));
            number("address", address.map(|address| address.0), out);
            let path =
                mapping.map(|mapping| printable(&names.model.binaries()[mapping.binary.0 as usize].path));
            text("mapping", path.as_deref(), out);
        }
        Subject::Tracepoint { tracepoint, fields } => {
            text("type", Some("tracepoint"), out);
            text("name", Some(&full_name(tracepoint)), out);
            key("fields", out).put(if fields.is_empty() { b"null" } else { fields });
        }
        Subject::Lost(count) => {
            text("type", Some("lost"), out);
            number("count", Some(count), out);
        }
    }
    if !frames.is_empty() {
        key("callchain", out).put("[");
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
    text("type", Some("syscall"), out);
    text("name", Some(&call.name()), out);
    number("number", Some(call.number.0), out);
    key("args", out).put(if entry.is_some() { "[" } else { "null" });
    if let Some(entry) = entry {
        let mut shown = Vec::new();
        for (position, argument) in entry.registers.arguments(call, names.metadata.order()).enumerate() {
            json_string(comma(position, out).put("{\"name\":"), argument.name);
            number("value", Some(argument.value), out);
            shown.clear();
            argument.write(&mut shown);
            text("text", Some(&String::from_utf8_lossy(&shown)), out);
            out.put("}");
        }
        out.put("]");
    }
    let (result, error) = match outcome {
        Some(Outcome::Value(value)) => (Some(value), None),
        Some(Outcome::Error(errno)) => (Some(-i64::from(errno)), Some(call.abi.error(errno).0)),
        None => (None, None),
    };
    number("duration_ns", duration, out);
    number("result", result, out);
    text("errno", error.as_deref(), out);
}

fn site(site: &Site<'_>, out: &mut Vec<u8>) {
    out.put("{\"offset\":").decimal(site.offset(), 0);
    text("sym", site.name(), out);
    text("dso", site.binary, out);
    key("inlined", out).put("[");
    site.inlined.iter().enumerate().for_each(|(position, name)| json_string(comma(position, out), name));
    out.put("]}");
}

pub fn end(is_empty: bool, summary: Option<&[Table]>, warnings: &[String], out: &mut Vec<u8>) -> Result<()> {
    out.put(if is_empty { OPENING } else { "\n" }).put("]");
    serde_json::to_writer(key("summary", out), &summary)?;
    serde_json::to_writer(key("warnings", out), warnings)?;
    Ok(writeln!(out, "}}")?)
}

fn comma(position: usize, out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.put(if position == 0 { "" } else { "," })
}

fn key<'a>(name: &str, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    out.put(",\"").put(name).put("\":")
}

fn number(name: &str, value: Option<impl itoa::Integer>, out: &mut Vec<u8>) {
    match value {
        Some(value) => key(name, out).decimal(value, 0),
        None => key(name, out).put("null"),
    };
}

fn text(name: &str, value: Option<&str>, out: &mut Vec<u8>) {
    match value {
        Some(value) => json_string(key(name, out), value),
        None => _ = key(name, out).put("null"),
    }
}

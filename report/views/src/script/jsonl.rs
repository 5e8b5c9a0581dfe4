//! A JSON object on each line. Keys may be added, never removed.
//!
//! Addresses are strings, because many readers hold numbers as doubles.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::{AuxError, SampleId, SampleTail};
use perfpipe_common::text::printable;
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::padding::{Append, json_string};
use perfpipe_engine::{Hit, Note, Resolver};
use perfpipe_itrace::branch_flags;

use super::code::Style;
use super::text::weights;
use super::{Shared, Worker, count_leaf};
use crate::inspect;

#[inline]
pub fn sample(
    worker: &mut Worker,
    hit: &Hit<'_>,
    resolver: &mut Resolver<'_>,
    shared: &Shared<'_>,
    out: &mut Vec<u8>,
) {
    let layout = shared.layouts.of(hit.event);
    start_object("sample", &hit.sample.origin, hit.thread.name, shared, out);
    out.put(r#","event":"#).put(&layout.name);
    number("period", Some(hit.period), out);
    out.put(r#","mode":""#).put(mode_name(hit.mode)).put("\"");
    address("ip", hit.sample.ip.map(|ip| ip.0), out);
    let leaf =
        shared.code.in_style(Style::JsonMembers).write_own(hit, resolver, shared, out.put(","), |_, _| {});
    count_leaf(&leaf, hit, layout, resolver);
    address("addr", hit.sample.addr.map(|addr| addr.0), out);
    if layout.is_branch {
        json_string(out.put(r#","flags":"#), branch_flags(hit).names().join(" ").trim());
        let target = hit.anywhere(hit.sample.addr.unwrap_or_default());
        shared.code.in_style(Style::JsonMembers).write(target, shared, out.put(r#","target":{"#));
        out.put("}");
    }
    if !hit.sample.tail.is_empty() {
        write_tail(&hit.tail(), hit, shared, out);
        write_tracepoint(worker, hit, resolver, out);
    }

    out.put(r#","callchain":["#);
    if layout.has_callchain {
        shared.code.in_style(Style::JsonFrame).write_stack(&mut worker.chain, hit, resolver, shared, out);
    }
    end_list(out);
    out.put("}\n");
}

pub fn side_band(note: &Note<'_>, shared: &Shared<'_>, out: &mut Vec<u8>) {
    let kind = note.record.kind.name().unwrap_or_default().to_ascii_lowercase();
    start_object(&kind, &note.origin, note.name, shared, out);
    let mut text = Vec::new();
    inspect::describe(note.record, &shared.index.metadata.events, &mut text);
    json_string(out.put(r#","text":"#), String::from_utf8_lossy(&text).trim_end());
    out.put("}\n");
}

pub fn gap(AuxError { code, cpu, pid, tid, ip, time, message }: AuxError<'_>, out: &mut Vec<u8>) {
    let gap = serde_json::json!({
        "type": "gap", "pid": pid.0, "tid": tid.0, "cpu": cpu.0, "time": time.0,
        "ip": ip.to_string(), "code": code, "text": printable(message),
    });
    out.put(format!("{gap}\n"));
}

#[inline]
fn start_object(kind: &str, origin: &SampleId, name: ThreadName, shared: &Shared<'_>, out: &mut Vec<u8>) {
    json_string(out.put(r#"{"type":""#).put(kind).put(r#"","comm":"#), &shared.index.model.name(name));
    number("pid", origin.task.map(|(pid, _)| pid.0), out);
    number("tid", origin.task.map(|(_, tid)| tid.0), out);
    number("cpu", origin.cpu.map(|cpu| cpu.0).filter(|&cpu| cpu != u32::MAX), out);
    number("time", origin.time.map(|time| time.0), out);
}

fn write_tail(tail: &SampleTail<'_>, hit: &Hit<'_>, shared: &Shared<'_>, out: &mut Vec<u8>) {
    let (weight, latency) = weights(tail, hit.attr);
    number("weight", weight, out);
    number("ins_lat", latency, out);
    address("data_src", tail.data_source, out);
    address("phys_addr", tail.physical_address, out);
    number("data_page_size", tail.data_page_size, out);
    number("code_page_size", tail.code_page_size, out);
    if let Some(path) = tail.cgroup.and_then(|id| shared.index.model.cgroup(id)) {
        json_string(out.put(r#","cgroup":"#), &path);
    }
    if !tail.branches.entries.is_empty() {
        out.put(r#","brstack":["#);
        for branch in tail.branches.iter() {
            out.put(r#"{"mispredicted":"#).put(if branch.mispredicted { "true" } else { "false" });
            address("from", Some(branch.from.0), out);
            address("to", Some(branch.to.0), out);
            number("cycles", Some(branch.cycles), out);
            out.put("},");
        }
        end_list(out);
    }
}

fn write_tracepoint(worker: &mut Worker, hit: &Hit<'_>, resolver: &mut Resolver<'_>, out: &mut Vec<u8>) {
    let traced = resolver.tracepoint(hit);
    let Some(mut traced) = traced else { return };
    worker.tracepoint.clear();
    traced.printer.write(traced.raw, &mut traced.kernel, &mut worker.tracepoint);
    json_string(out.put(r#","trace":"#), &String::from_utf8_lossy(&worker.tracepoint));
    traced.write_json(out.put(r#","fields":"#));
}

#[inline]
fn number(key: &str, value: Option<impl itoa::Integer>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        out.put(",\"").put(key).put("\":").decimal(value, 0);
    }
}

#[inline]
fn address(key: &str, value: Option<u64>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        out.put(",\"").put(key).put("\":\"0x").hex(value, 0).put("\"");
    }
}

fn end_list(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.put("]");
}

pub fn mode_name(mode: CpuMode) -> &'static str {
    match mode {
        CpuMode::User => "user",
        CpuMode::Kernel => "kernel",
        CpuMode::Hypervisor => "hypervisor",
        CpuMode::GuestKernel => "guest-kernel",
        CpuMode::GuestUser => "guest-user",
        CpuMode::Unknown => "unknown",
    }
}

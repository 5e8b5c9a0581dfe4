//! perf's text for a sample, and for the records between samples.

use perfpipe_common::abi::{CpuMode, Misc, RecordType, SampleFormat, event_type};
use perfpipe_common::records::{AuxError, Branch, Registers, SampleId, SampleTail};
use perfpipe_common::text::printable;
use perfpipe_common::{EventAttr, Pid, Record, Tid, Timestamp, VirtAddr};
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::padding::Append;
use perfpipe_engine::{Hit, Note, Place, Resolver};
use perfpipe_itrace::{TRACED_BRANCHES, branch_flags};

use super::code::{Style, write_binary};
use super::fields::{Fields, Layout};
use super::{Shared, Worker, count_leaf, memory};
use crate::inspect;
use crate::inspect::hardware::{self, RegisterNames};

/// The software events whose `addr` is worth a name: all page faults, minor ones and major ones.
const PAGE_FAULTS: [u64; 3] = [2, 5, 6];
const FLAGS_WIDTH: usize = 21;
const IN_TAIL: Fields = (Fields::MEMORY.union(Fields::PAGES).union(Fields::BRANCHES))
    .union(Fields::CGROUP.union(Fields::IREGS).union(Fields::UREGS));

#[inline]
pub fn sample(
    worker: &mut Worker,
    hit: &Hit<'_>,
    resolver: &mut Resolver<'_>,
    base: Timestamp,
    shared: &Shared<'_>,
    out: &mut Vec<u8>,
) {
    let layout = shared.layouts.of(hit.event);
    let fields = layout.fields;
    if fields.is_empty() {
        return;
    }
    start_line(hit.record, &hit.sample.origin, hit.thread.name, layout, base, shared, out);
    if fields.contains(Fields::PERIOD) {
        out.decimal(hit.period, 10).put(" ");
    }
    if fields.contains(Fields::EVENT) {
        out.put(&layout.name);
    }
    if fields.contains(Fields::FLAGS) {
        let [edge, kind] = if layout.is_branch { branch_flags(hit).names() } else { [""; 2] };
        let start = out.put("  ").len();
        out.put(edge).fill(b' ', if edge.is_empty() { 0 } else { 8 - edge.len() }).put(kind);
        out.fill(b' ', start + FLAGS_WIDTH - out.len());
    }
    if fields.contains(Fields::TRACE)
        && let Some(mut traced) = resolver.tracepoint(hit)
    {
        traced.printer.write(traced.raw, &mut traced.kernel, out);
    }
    if let Some(address) = hit.sample.addr.filter(|_| fields.contains(Fields::ADDR) && !layout.is_branch) {
        out.hex(address.0, 16);
        if hit.attr.kind == event_type::SOFTWARE && PAGE_FAULTS.contains(&hit.attr.config) {
            shared.code.in_style(Style::Names(fields)).write(hit.anywhere(address), shared, out);
        }
    }
    let tail = fields.intersects(IN_TAIL).then(|| hit.tail());
    tail.iter().for_each(|tail| before_code(tail, hit.attr, fields, shared, out));
    if fields.contains(Fields::IP) {
        let leaf =
            if layout.has_callchain {
                shared.code.in_style(Style::Frame(fields)).write_stack(
                    &mut worker.chain,
                    hit,
                    resolver,
                    shared,
                    out.put("\n"),
                )
            } else {
                let names = shared.code.in_style(Style::Names(fields));
                Some(names.write_own(hit, resolver, shared, out, |leaf, out| {
                    _ = out.put(" ").hex(leaf.address.0, 16)
                }))
            };
        leaf.iter().for_each(|leaf| count_leaf(leaf, hit, layout, resolver));
    }
    if let Some(target) = hit.sample.addr.filter(|_| layout.is_branch && fields.contains(Fields::ADDR)) {
        out.put(" => ").hex(target.0, 16);
        shared.code.in_style(Style::Names(fields)).write(hit.anywhere(target), shared, out);
    }
    tail.iter().for_each(|tail| after_code(hit, tail, fields, shared, out));
    out.put("\n");
}

pub fn side_band(note: &Note<'_>, base: Timestamp, shared: &Shared<'_>, out: &mut Vec<u8>) {
    start_line(note.record, &note.origin, note.name, shared.layouts.of(note.event), base, shared, out);
    inspect::describe(note.record, &shared.index.metadata.events, out);
    out.put("\n");
}

pub fn gap(AuxError { code, cpu, pid, tid, ip, time, message }: AuxError<'_>, out: &mut Vec<u8>) {
    let (kind, seconds, nanoseconds) = (AuxError::TYPE, time.0 / 1_000_000_000, time.0 % 1_000_000_000);
    out.put(format!(
        " instruction trace error type {kind} time {seconds}.{nanoseconds:09} cpu {cpu} pid {pid} tid {tid}"
    ));
    out.put(format!(" ip {ip} code {code}: {}\n", printable(message)));
}

#[inline]
fn start_line(
    record: &Record<'_>,
    origin: &SampleId,
    name: ThreadName,
    layout: &Layout,
    base: Timestamp,
    shared: &Shared<'_>,
    out: &mut Vec<u8>,
) {
    let fields = layout.fields;
    if fields.contains(Fields::COMM) {
        let width = if layout.has_callchain && fields.contains(Fields::IP) { 0 } else { 16 };
        out.padded(&shared.index.model.name(name), width).put(" ");
    }
    let (pid, tid) = origin.task.unwrap_or((Pid::NONE, Tid::NONE));
    match (fields.contains(Fields::PID), fields.contains(Fields::TID)) {
        (true, true) => {
            let start = out.decimal(pid.0, 5).put("/").len();
            let digits = out.decimal(tid.0, 0).len() - start;
            out.fill(b' ', 6_usize.saturating_sub(digits).max(1))
        }
        (true, false) => out.decimal(pid.0, 5).put(" "),
        (false, true) => out.decimal(tid.0, 5).put(" "),
        (false, false) => out,
    };
    if fields.contains(Fields::CPU) {
        match origin.cpu.filter(|cpu| cpu.0 != u32::MAX) {
            Some(cpu) => out.put("[").zero_padded(cpu.0.into(), 3).put("] "),
            None => out.put("[-01] "),
        };
    }
    if fields.contains(Fields::MISC) {
        write_misc(record, out);
    }
    if fields.contains(Fields::TIME) {
        let time = origin.time.filter(|time| time.0 != u64::MAX).unwrap_or_default().0.saturating_sub(base.0);
        let (out, fraction) = (out.decimal(time / 1_000_000_000, 5).put("."), time % 1_000_000_000);
        if shared.script.ns { out.zero_padded(fraction, 9) } else { out.zero_padded(fraction / 1000, 6) }
            .put(": ");
    }
}

fn write_misc(record: &Record<'_>, out: &mut Vec<u8>) {
    let level = match record.misc.cpu_mode() {
        CpuMode::Kernel => "K",
        CpuMode::User => "U",
        CpuMode::Hypervisor => "H",
        CpuMode::GuestKernel => "G",
        CpuMode::GuestUser => "g",
        CpuMode::Unknown => "",
    };
    let has = |bit| record.misc.has(bit);
    let detail = match record.kind {
        RecordType::MMAP | RecordType::MMAP2 if has(Misc::MMAP_DATA) => "M",
        RecordType::COMM if has(Misc::COMM_EXEC) => "E",
        RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE if has(Misc::SWITCH_OUT) => {
            if has(Misc::SWITCH_OUT_PREEMPT) { "Sp" } else { "S" }
        }
        _ => "",
    };
    out.put(level).put(detail).fill(b' ', 6 - level.len() - detail.len());
}

fn before_code(
    tail: &SampleTail<'_>,
    attr: &EventAttr,
    fields: Fields,
    shared: &Shared<'_>,
    out: &mut Vec<u8>,
) {
    if let Some(source) = tail.data_source.filter(|_| fields.contains(Fields::DATA_SRC)) {
        out.hex(source, 16).put(" ").put(memory::describe_source(source));
    }
    let (weight, latency) = weights(tail, attr);
    if fields.contains(Fields::WEIGHT) {
        out.decimal(weight.unwrap_or(0), 16);
    }
    if fields.contains(Fields::INS_LAT) {
        out.decimal(latency.unwrap_or(0), 16);
    }
    if let Some(id) = tail.cgroup.filter(|_| fields.contains(Fields::CGROUP)) {
        out.put(" ").put(shared.index.model.cgroup(id).as_deref().unwrap_or("unknown"));
    }
}

/// The weight, and the instruction's latency where the weight has parts.
pub fn weights(tail: &SampleTail<'_>, attr: &EventAttr) -> (Option<u64>, Option<u64>) {
    match tail.weight {
        Some(parts) if attr.sample_type.contains(SampleFormat::WEIGHT_STRUCT) => {
            (Some(parts & 0xffff_ffff), Some(parts >> 32 & 0xffff))
        }
        whole => (whole, None),
    }
}

fn after_code(hit: &Hit<'_>, tail: &SampleTail<'_>, fields: Fields, shared: &Shared<'_>, out: &mut Vec<u8>) {
    if fields.contains(Fields::IREGS) {
        write_registers(shared.layouts.registers, &tail.interrupt_registers, hit.attr.sample_regs_intr, out);
    }
    if fields.contains(Fields::UREGS) {
        write_registers(shared.layouts.registers, &tail.user_registers, hit.attr.sample_regs_user, out);
    }
    for branch in tail.branches.iter().filter(|_| fields.intersects(Fields::BRANCHES)) {
        let is_symbolic = fields.contains(Fields::BRSTACKSYM) && !fields.contains(Fields::BRSTACK);
        out.put(if is_symbolic { "" } else { " " });
        for end in [branch.from, branch.to] {
            if is_symbolic {
                let symbols = shared.code.in_style(Style::BranchSymbol(fields));
                symbols.write(hit.anywhere(end), shared, out);
            } else {
                write_branch_address(end, hit, fields, shared, out);
            }
            out.put("/");
        }
        write_branch_flags(&branch, hit.attr, out);
    }
    if let Some(address) = tail.physical_address.filter(|_| fields.contains(Fields::PHYS_ADDR)) {
        out.hex(address, 16);
    }
    for (field, size) in
        [(Fields::DATA_PAGE_SIZE, tail.data_page_size), (Fields::CODE_PAGE_SIZE, tail.code_page_size)]
    {
        size.filter(|_| fields.contains(field))
            .inspect(|&size| _ = out.put(" ").put(memory::describe_page(size)));
    }
}

fn write_registers(names: RegisterNames, registers: &Registers<'_>, mask: u64, out: &mut Vec<u8>) {
    if !registers.values.is_empty() {
        out.put(" ABI:").decimal(registers.abi, 0).put(" ");
    }
    for (number, value) in hardware::numbered(registers, mask) {
        match names.own_name(number) {
            Some(name) => out.padded(name, 5),
            None => out.padded(&format!("{}{number}", names.prefix), 5),
        };
        out.put(":0x").hex(value, 0).put(" ");
    }
}

fn write_branch_address(
    address: VirtAddr,
    hit: &Hit<'_>,
    fields: Fields,
    shared: &Shared<'_>,
    out: &mut Vec<u8>,
) {
    let place = || Place::of(hit.anywhere(address), &shared.index.model);
    out.put("0x").hex(if fields.contains(Fields::BRSTACK) { address.0 } else { place().offset.0 }, 0);
    if fields.intersects(Fields::DSO | Fields::DSOFF) {
        write_binary(place(), fields, shared, out);
    }
}

fn write_branch_flags(branch: &Branch, attr: &EventAttr, out: &mut Vec<u8>) {
    let prediction = match (branch.predicted, branch.mispredicted) {
        (true, _) => "P/",
        (_, true) => "M/",
        _ => "-/",
    };
    out.put(prediction).put(if branch.in_transaction { "X/" } else { "-/" });
    out.put(if branch.aborted { "A/" } else { "-/" });
    out.decimal(branch.cycles, 0).put("/").put(hardware::branch_kind(branch));
    // Newer perfs always show this field, and 6.1 never does.
    if branch.speculation != 0 || attr.branch_sample_type == TRACED_BRANCHES {
        const SPECULATION: [&str; 4] = ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];
        out.put("/").put(SPECULATION[usize::from(branch.speculation & 3)]);
    }
    out.put(" ");
}

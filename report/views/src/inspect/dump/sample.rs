//! The fields of a sample.

use std::io::Write;

use perfpipe_common::abi::{BranchFormat, ReadFormat, SampleFormat as F};
use perfpipe_common::records::{BranchStack, Reading, Registers, Sample, SampleTail};
use perfpipe_common::text::printable;
use perfpipe_common::{EventAttr, FeatureId, Features, Pid, Record, Tid, Words};
use perfpipe_engine::Hit;

use crate::inspect::{Hex, hardware};

/// Appends the rest of the record's first line, and the lines of its other fields.
pub fn fields(
    sample: &Sample<'_>,
    record: &Record<'_>,
    attr: &EventAttr,
    features: &Features,
    out: &mut Vec<u8>,
) {
    let (pid, tid) = sample.origin.task.unwrap_or((Pid::NONE, Tid::NONE));
    let (ip, addr) = (Hex(sample.ip.unwrap_or_default().0), Hex(sample.addr.unwrap_or_default().0));
    let period = sample.period.unwrap_or(attr.sample_period);
    _ = writeln!(out, "(IP, {:#x}): {pid}/{tid}: {ip} period: {period} addr: {addr}", record.misc.0);
    if attr.sample_type.contains(F::CALLCHAIN) {
        callchain(sample.callchain, out);
    }
    match SampleTail::decode(sample, record, attr) {
        Ok(decoded) => {
            tail(&decoded, record, attr, features.string(FeatureId::ARCH).unwrap_or_default(), out)
        }
        Err(error) => _ = writeln!(out, "... {error}"),
    }
    if let Some(values) = &sample.reading {
        reading(values, attr.read_format, out);
    }
}

/// The thread and the binary that a sample hit.
pub fn place(hit: &Hit<'_>, out: &mut Vec<u8>) {
    let (model, leaf) = (&hit.index.model, hit.leaf());
    let binary = model.mapping(leaf.space, leaf.address).map(|map| &model.binaries()[map.binary.0 as usize]);
    let binary = binary.map_or("<not found>".into(), |binary| printable(&binary.path));
    _ = writeln!(out, " ... thread: {}:{}", model.name(hit.thread.name), hit.thread.tid);
    _ = writeln!(out, " ...... dso: {binary}");
}

pub fn callchain(words: Words<'_>, out: &mut Vec<u8>) {
    frames("FP chain", &Vec::from_iter(words.iter()), out);
}

fn frames(title: &str, addresses: &[u64], out: &mut Vec<u8>) {
    _ = writeln!(out, "... {title}: nr:{}", addresses.len());
    (0..).zip(addresses).for_each(|(number, address)| _ = writeln!(out, "..... {number:2}: {address:016x}"));
}

fn tail(tail: &SampleTail<'_>, record: &Record<'_>, attr: &EventAttr, arch: &[u8], out: &mut Vec<u8>) {
    let has = |field| attr.sample_type.contains(field);
    if has(F::BRANCH_STACK) {
        branches(&tail.branches, attr.branch_sample_type.contains(BranchFormat::CALL_STACK), out);
    }
    if has(F::REGS_USER) {
        register_set("user", &tail.user_registers, attr.sample_regs_user, arch, out);
    }
    if has(F::REGS_INTR) {
        register_set("intr", &tail.interrupt_registers, attr.sample_regs_intr, arch, out);
    }
    if has(F::STACK_USER) {
        // The offset is that of the size, which is the word before the copy.
        let copy = tail.user_stack.bytes;
        let offset = copy.as_ptr().addr().wrapping_sub(record.bytes.as_ptr().addr() + 8);
        _ = writeln!(out, "... ustack: size {}, offset {offset:#x}", copy.len());
    }
    match tail.weight {
        Some(word) if has(F::WEIGHT_STRUCT) => {
            _ = writeln!(out, "... weight: {},{:#x},{:#x}", word as u32, (word >> 32) as u16, word >> 48);
        }
        Some(weight) => _ = writeln!(out, "... weight: {weight}"),
        None => {}
    }
    let page_size = |bytes| hardware::with_unit(bytes, 1).unwrap_or("N/A".to_owned());
    let lines = [
        tail.data_source.map(|source| format!(" . data_src: {source:#x}")),
        tail.physical_address.map(|address| format!(" .. phys_addr: {address:#x}")),
        tail.data_page_size.map(|size| format!(" .. data page size: {}", page_size(size))),
        tail.code_page_size.map(|size| format!(" .. code page size: {}", page_size(size))),
        tail.transaction.map(|transaction| format!("... transaction: {transaction:x}")),
    ];
    lines.iter().flatten().for_each(|line| _ = writeln!(out, "{line}"));
}

fn branches(stack: &BranchStack<'_>, is_call_stack: bool, out: &mut Vec<u8>) {
    if is_call_stack {
        // Each entry is a call that has not returned, so the frames are the last target and every source.
        let leaf = stack.iter().take(1).map(|branch| branch.to.0);
        let addresses: Vec<u64> = leaf.chain(stack.iter().map(|branch| branch.from.0)).collect();
        return frames("branch callstack", &addresses, out);
    }
    _ = writeln!(out, "... branch stack: nr:{}", stack.entries.len() / 3);
    for (number, branch) in stack.iter().enumerate() {
        let flags = [
            (branch.mispredicted, 'M'),
            (branch.predicted, 'P'),
            (branch.aborted, 'A'),
            (branch.in_transaction, 'T'),
        ];
        let flags: String = flags.iter().map(|&(is_set, letter)| if is_set { letter } else { ' ' }).collect();
        let kind = hardware::branch_kind(&branch);
        let (from, to, cycles) = (branch.from.0, branch.to.0, branch.cycles);
        _ = writeln!(out, "..... {number:2}: {from:016x} -> {to:016x} {cycles} cycles {flags} 0 {kind}");
    }
}

fn register_set(which: &str, set: &Registers<'_>, mask: u64, arch: &[u8], out: &mut Vec<u8>) {
    if set.values.is_empty() {
        return;
    }
    let abi = ["none", "32-bit", "64-bit"].get(set.abi as usize).unwrap_or(&"unknown");
    _ = writeln!(out, "... {which} regs: mask {mask:#x} ABI {abi}");
    for (number, value) in hardware::numbered(set, mask) {
        _ = writeln!(out, ".... {:<5} {value:#018x}", hardware::register_in_dump(arch, number));
    }
}

fn reading(reading: &Reading<'_>, format: ReadFormat, out: &mut Vec<u8>) {
    _ = writeln!(out, "... sample_read:");
    let (enabled, running) = reading.times();
    for (label, time) in [("enabled", enabled), ("running", running)] {
        time.inspect(|time| _ = writeln!(out, "...... time {label} {time:016x}"));
    }
    if format.contains(ReadFormat::GROUP) {
        _ = writeln!(out, ".... group nr {}", reading.counters().count());
    }
    for counter in reading.counters() {
        let lost = counter.lost.map(|lost| format!(", lost {lost}")).unwrap_or_default();
        let id = counter.id.unwrap_or_default().0;
        _ = writeln!(out, "..... id {id:016x}, value {:016x}{lost}", counter.value);
    }
}

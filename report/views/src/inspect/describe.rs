//! The one-line text of a record that is not a sample.

use std::io::Write;

use perfpipe_common::abi::{Misc, RecordType};
use perfpipe_common::records::{Cgroup, Comm, FileIdentity, Ksymbol, Lost, Mmap, Switch, Task};
use perfpipe_common::text::printable;
use perfpipe_common::{Cursor, EventTable, Record};

use super::Hex;

const NAMESPACE_NAMES: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];
const AUX_FLAGS: [(u64, char); 4] = [(1, 'T'), (2, 'O'), (4, 'P'), (8, 'C')];

/// Appends the text, with no newline at its end. Only NAMESPACES and TEXT_POKE take several lines.
pub fn describe(record: &Record<'_>, events: &EventTable, out: &mut Vec<u8>) {
    _ = write!(out, "PERF_RECORD_{}", record.kind.name().unwrap_or("UNKNOWN"));
    if !record.kind.is_from_kernel() || record.kind == RecordType::SAMPLE {
        return;
    }
    // Some recorders leave the trailer off the records that they make up.
    let own_fields = events.split(record).ok().map(|(fields, _)| fields);
    let start = out.len();
    for fields in own_fields.into_iter().chain([record.body()]) {
        if details(record, fields, out).is_some() {
            return;
        }
        out.truncate(start);
    }
    out.extend_from_slice(b": too short for its fields");
}

fn details(record: &Record<'_>, mut fields: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    use RecordType as T;
    match record.kind {
        T::MMAP | T::MMAP2 => mapping(&Mmap::decode(record, fields)?, record.misc, out),
        T::COMM => {
            let Comm { pid, tid, name, exec } = Comm::decode(record, fields)?;
            _ = write!(out, "{}: {}:{pid}/{tid}", if exec { " exec" } else { "" }, printable(name));
        }
        T::FORK | T::EXIT => {
            let Task { pid, tid, parent_pid, parent_tid, .. } = Task::decode(record, fields)?;
            _ = write!(out, "({pid}:{tid}):({parent_pid}:{parent_tid})");
        }
        T::SWITCH | T::SWITCH_CPU_WIDE => switch(Switch::decode(record, fields)?, out),
        T::LOST | T::LOST_SAMPLES => _ = write!(out, " lost {}", Lost::decode(record, fields)?.count),
        T::AUX => {
            let (offset, size, flags) = (Hex(fields.u64()?), Hex(fields.u64()?), fields.u64()?);
            let letters: String =
                AUX_FLAGS.iter().filter(|(bit, _)| flags & bit != 0).map(|flag| flag.1).collect();
            _ = write!(out, " offset: {offset} size: {size} flags: {} [{letters}]", Hex(flags));
        }
        T::ITRACE_START => _ = write!(out, " pid: {} tid: {}", fields.u32()?, fields.u32()?),
        T::AUX_OUTPUT_HW_ID => _ = write!(out, " hw_id: {}", Hex(fields.u64()?)),
        T::NAMESPACES => namespaces(fields, out)?,
        T::CGROUP => {
            let Cgroup { id, path } = Cgroup::decode(fields)?;
            _ = write!(out, " cgroup: {id} {}", printable(path));
        }
        T::KSYMBOL => {
            let Ksymbol { start, length, kind, removed, name } = Ksymbol::decode(fields)?;
            let (start, flags, name) = (start.0, u8::from(removed), printable(name));
            _ = write!(out, " addr {start:x} len {length} type {kind} flags {flags:#x} name {name}");
        }
        T::BPF_EVENT => {
            _ = write!(out, " type {}, flags {}, id {}", fields.u16()?, fields.u16()?, fields.u32()?);
        }
        T::TEXT_POKE => text_poke(fields, out)?,
        _ => {}
    }
    Some(())
}

fn mapping(map: &Mmap<'_>, misc: Misc, out: &mut Vec<u8>) {
    let (start, length, offset) = (Hex(map.start.0), Hex(map.length), Hex(map.file_offset));
    _ = write!(out, " {}/{}: [{start}({length}) @ {offset}", map.pid, map.tid);
    _ = match map.identity {
        FileIdentity::None => write!(out, "]: {}", if misc.has(Misc::MMAP_DATA) { 'r' } else { 'x' }),
        FileIdentity::Inode { major, minor, inode, generation } => {
            write!(out, " {major:02x}:{minor:02x} {inode} {generation}]: ")
        }
        FileIdentity::BuildId(id) => write!(out, " <{id}>]: "),
    };
    if map.identity != FileIdentity::None {
        let rights = [(Mmap::PROT_READ, b'r'), (Mmap::PROT_WRITE, b'w'), (Mmap::PROT_EXEC, b'x')];
        out.extend(rights.map(|(bit, letter)| if map.protection & bit == 0 { b'-' } else { letter }));
        out.push(if map.flags & Mmap::MAP_SHARED == 0 { b'p' } else { b's' });
    }
    _ = write!(out, " {}", printable(map.path));
}

fn switch(switch: Switch, out: &mut Vec<u8>) {
    let direction = match (switch.out, switch.preempted) {
        (false, _) => "IN",
        (true, false) => "OUT",
        (true, true) => "OUT preempt",
    };
    _ = write!(out, " {direction:<11}");
    if let Some((pid, tid)) = switch.other {
        _ = write!(out, "  {} pid/tid: {:5}/{:<5}", if switch.out { "next" } else { "prev" }, pid.0, tid.0);
    }
}

fn namespaces(mut fields: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (pid, tid, count) = (fields.i32()?, fields.i32()?, fields.u64()?);
    _ = write!(out, " {pid}/{tid} - nr_namespaces: {count}\n\t\t[");
    for index in 0..count {
        let (device, inode) = (fields.u64()?, Hex(fields.u64()?));
        let name = NAMESPACE_NAMES.get(index as usize).unwrap_or(&"UNKNOWN");
        let before = match (index, index % 4) {
            (0, _) => "",
            (_, 0) => ", \n\t\t ",
            _ => ", ",
        };
        _ = write!(out, "{before}{index}/{name}: {device}/{inode}");
    }
    out.push(b']');
    Some(())
}

fn text_poke(mut fields: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (address, old, new) = (fields.u64()?, fields.u16()?, fields.u16()?);
    _ = write!(out, " {address:x} old len {old} new len {new}");
    for (label, length) in [("Old", old), ("New", new)] {
        for row in fields.bytes(length.into())?.chunks(16) {
            _ = write!(out, "\n            {label} bytes:");
            row.iter().for_each(|byte| _ = write!(out, " {byte:02x}"));
        }
    }
    Some(())
}

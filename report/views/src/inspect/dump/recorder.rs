//! The fields of the records that a recorder adds to the kernel's.

use std::io::Write;

use perfpipe_common::abi::RecordType as T;
use perfpipe_common::text::printable;
use perfpipe_common::{Cursor, Record};

use crate::inspect::{Hex, ranges};

/// Appends what follows the record's name, with no newline at its end.
pub fn fields(record: &Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    let mut fields = record.body();
    match record.kind {
        T::ID_INDEX => {
            let count = fields.u64()?;
            _ = write!(out, " nr: {count}");
            for _ in 0..count {
                let (id, index, cpu, tid) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
                _ = write!(out, "\n ... id: {id}  idx: {index}  cpu: {}  tid: {}", cpu as i64, tid as i64);
            }
        }
        T::THREAD_MAP => {
            let count = fields.u64()?;
            _ = write!(out, " nr: {count} thread{}: ", if count > 1 { "s" } else { "" });
            for number in 0..count {
                let (tid, _name) = (fields.u64()? as i32, fields.bytes(16)?);
                _ = write!(out, "{}{tid}", if number == 0 { "" } else { ", " });
            }
        }
        T::CPU_MAP => _ = write!(out, ": {}", cpu_map(fields)?),
        T::EVENT_UPDATE => {
            let what = fields.u64()?;
            _ = write!(out, "\n... id:    {}", fields.u64()?);
            _ = match what {
                0 => write!(out, "\n... unit:  {}", printable(fields.c_string())),
                1 => write!(out, "\n... scale: {:.6}", f64::from_bits(fields.u64()?)),
                2 => write!(out, "\n... name:  {}", printable(fields.c_string())),
                3 => write!(out, "\n... {}", cpu_map(fields)?),
                _ => write!(out, "\n... unknown type"),
            };
        }
        T::TIME_CONV => {
            // The second label is spelt as perf 6.1 has it, for the scripts that look for it.
            for label in ["Shift", "Muliplier", "Zero", "Cycles"] {
                _ = write!(out, "\n... Time {label:<11}{}", fields.u64()?);
            }
            _ = write!(out, "\n... Time Mask       {}", Hex(fields.u64()?));
            _ = write!(out, "\n... Cap Time Zero   {}\n... Cap Time Short  {}", fields.u8()?, fields.u8()?);
        }
        T::AUXTRACE_INFO => _ = write!(out, " type: {}", fields.u32()?),
        T::AUXTRACE => {
            let (size, offset, reference) = (Hex(fields.u64()?), Hex(fields.u64()?), Hex(fields.u64()?));
            let (index, tid, cpu) = (fields.u32()?, fields.i32()?, fields.i32()?);
            _ = write!(
                out,
                " size: {size}  offset: {offset}  ref: {reference}  idx: {index}  tid: {tid}  cpu: {cpu}"
            );
        }
        _ => {}
    }
    Some(())
}

fn cpu_map(mut fields: Cursor<'_>) -> Option<String> {
    const LIST: u16 = 0;
    const MASK: u16 = 1;
    const RANGE: u16 = 2;
    /// Stands for "whichever CPU the task runs on".
    const ANY_CPU: u16 = u16::MAX;
    let mut cpus = Vec::new();
    let mut has_any = false;
    match fields.u16()? {
        LIST => {
            for _ in 0..fields.u16()? {
                match fields.u16()? {
                    ANY_CPU => has_any = true,
                    cpu => cpus.push(cpu.into()),
                }
            }
        }
        MASK => {
            let (count, word_size) = (fields.u16()?, u64::from(fields.u16()?));
            if word_size == 8 {
                let _padding = fields.u32()?;
            }
            for number in 0..u64::from(count) {
                let word = if word_size == 8 { fields.u64()? } else { fields.u32()?.into() };
                cpus.extend(
                    (0..64).filter(|bit| word >> bit & 1 != 0).map(|bit| number * word_size * 8 + bit),
                );
            }
        }
        RANGE => {
            (has_any, _) = (fields.u8()? != 0, fields.u8()?);
            cpus.extend(u64::from(fields.u16()?)..=fields.u16()?.into());
        }
        _ => return None,
    }
    Some(match (has_any, ranges(cpus)) {
        (false, list) => list,
        (true, list) if list.is_empty() => "-1".to_owned(),
        (true, list) => format!("-1,{list}"),
    })
}

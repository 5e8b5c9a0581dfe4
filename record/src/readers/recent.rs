//! The flight recorder of a recording whose stacks are unwound.
//!
//! A ring that the kernel overwrites would hold few samples with their copies, and their maps would be gone by
//! the time of a snapshot. So the rings are emptied as usual, and the newest finished records are kept here.

use std::collections::BTreeMap;
use std::sync::Arc;

use perfpipe_common::abi::RecordType;
use perfpipe_common::{ByteOrder, Cpu, FileOffset, Record, Records};

use crate::sampling::Forms;

#[derive(Debug)]
pub struct Recent {
    forms: Arc<Forms>,
    /// How many bytes to keep for each CPU.
    size: usize,
    by_cpu: BTreeMap<Cpu, Vec<u8>>,
}

impl Recent {
    pub fn new(forms: Arc<Forms>, size: usize) -> Recent {
        Recent { forms, size, by_cpu: BTreeMap::new() }
    }

    pub fn add(&mut self, cpu: Cpu, records: &[u8]) {
        let kept = self.by_cpu.entry(cpu).or_default();
        kept.extend_from_slice(records);
        if kept.len() > 2 * self.size {
            *kept = newest(kept, &self.forms, self.size);
        }
    }

    /// What each CPU has gained since the last call and still holds, oldest first.
    pub fn take(&mut self) -> Vec<Vec<u8>> {
        let all = std::mem::take(&mut self.by_cpu);
        all.into_values().map(|records| newest(&records, &self.forms, self.size)).collect()
    }
}

/// Samples that waited for their stacks come later than others, so it goes by their times.
fn newest(records: &[u8], forms: &Forms, mut room: usize) -> Vec<u8> {
    let time_of = |record: &Record<'_>| match record.kind {
        RecordType::SAMPLE => forms.stored.sample(record).ok()?.1.origin.time,
        _ => forms.stored.split(record).ok()?.1.time,
    };
    let records = Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten();
    let mut timed: Vec<_> = records.map(|record| (time_of(&record), record.bytes)).collect();
    timed.sort_by_key(|(time, _)| *time);
    let fits = |(_, bytes): &&(_, &[u8])| room.checked_sub(bytes.len()).map(|left| room = left).is_some();
    let count = timed.iter().rev().take_while(fits).count();
    timed[timed.len() - count..].iter().map(|(_, bytes)| *bytes).collect::<Vec<_>>().concat()
}

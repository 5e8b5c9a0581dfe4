//! Drops the second copy of each record of a thread that has the same event twice.
//!
//! A thread that appears while attaching gets events of its own, though it may also have inherited
//! them, and its children then inherit both. The two differ in their ids, so the first id seen for a
//! thread, an event and a CPU is kept, and the other is dropped.

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::Task;
use perfpipe_common::{
    ByteOrder, Cpu, EventId, EventIndex, EventTable, FileOffset, Record, Records, Tid, Timestamp,
};

#[derive(Debug)]
pub struct DuplicateFilter {
    table: EventTable,
    late_ids: HashSet<EventId>,
    choices: HashMap<Tid, Vec<Choice>>,
}

/// The id that speaks for one thread.
#[derive(Debug)]
struct Choice {
    event: EventIndex,
    cpu: Cpu,
    id: EventId,
    since: Timestamp,
}

impl DuplicateFilter {
    /// There is no filter, and no cost, unless a thread did appear while attaching.
    pub fn if_needed(table: &EventTable, late_ids: &HashSet<EventId>) -> Option<DuplicateFilter> {
        (!late_ids.is_empty()).then(|| DuplicateFilter {
            table: table.clone(),
            late_ids: late_ids.clone(),
            choices: HashMap::default(),
        })
    }

    /// What to keep of the records from one of the rings of `cpu`.
    pub fn filter(&mut self, cpu: Cpu, records: &[u8]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(records.len());
        for record in Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten() {
            if self.is_duplicate(cpu, &record) != Some(true) {
                kept.extend_from_slice(record.bytes);
            }
        }
        kept
    }

    pub fn is_duplicate(&mut self, cpu: Cpu, record: &Record<'_>) -> Option<bool> {
        let origin = match record.kind {
            RecordType::SAMPLE => self.table.sample(record).ok()?.1.origin,
            RecordType::MMAP2 | RecordType::COMM | RecordType::EXIT | RecordType::SWITCH => {
                self.table.split(record).ok()?.1
            }
            RecordType::FORK => {
                let (fields, origin) = self.table.split(record).ok()?;
                self.forget_earlier_holder(&Task::decode(record, fields)?);
                origin
            }
            _ => return None,
        };
        let (id, (_, tid)) = (origin.id?, origin.task?);
        let event = self.table.by_id(id)?;
        let choices = self.choices.entry(tid).or_default();
        let Some(choice) = choices.iter_mut().find(|choice| (choice.event, choice.cpu) == (event, cpu))
        else {
            choices.push(Choice { event, cpu, id, since: origin.time? });
            return Some(false);
        };
        // Two ids of which neither is late never meet in one thread, so then the tid was reused.
        Some(choice.id != id && (self.late_ids.contains(&id) || self.late_ids.contains(&choice.id)))
    }

    /// Rings are read in no order, so the new thread may have made choices already.
    fn forget_earlier_holder(&mut self, born: &Task) {
        if let Some(choices) = self.choices.get_mut(&born.tid) {
            choices.retain(|choice| choice.since >= born.time);
        }
    }
}

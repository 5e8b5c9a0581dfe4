//! Finds the copy of the stack that an event's shadow made for a sample.
//!
//! At each occurrence the kernel serves the shadow just before its event, on the same CPU. So a sample's copy
//! is the last one before it, unless that was lost: then the thread, the registers or the time do not agree.

use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{Sample, SampleTail};
use perfpipe_common::{EventIndex, Record, Timestamp};

use crate::events::{Forms, PAIRING_REGISTERS};
use crate::ring::Unwrapped;

/// Copying takes microseconds. An older copy was made while its event was off.
const LONGEST_GAP_NANOSECONDS: u64 = 1_000_000;

/// The records of a ring of copies, as far as they have been passed.
#[derive(Debug)]
pub struct Copies<'a> {
    records: Unwrapped<'a>,
    /// How many bytes have been passed.
    passed: usize,
    /// The last copy of each event, until a sample takes it.
    latest: Vec<(EventIndex, Record<'a>)>,
    /// A copy whose own sample was lost could pass for that of the next.
    is_after_loss: bool,
}

impl<'a> Copies<'a> {
    pub fn new(records: Unwrapped<'a>) -> Copies<'a> {
        Copies { records, passed: 0, latest: Vec::new(), is_after_loss: false }
    }

    /// How many bytes at the start no later sample can need.
    pub fn used(&self) -> usize {
        self.passed
    }

    /// Call it for each record among the samples that is none.
    pub fn notice(&mut self, kind: RecordType) {
        self.is_after_loss |= kind == RecordType::LOST;
    }

    /// The fields of the copy for a sample. Ask in the order of the ring.
    pub fn find(
        &mut self,
        forms: &Forms,
        event: EventIndex,
        sample: &Sample<'_>,
        tail: &SampleTail<'_>,
    ) -> Option<SampleTail<'a>> {
        let time = sample.origin.time?;
        self.pass(forms, time);
        let position = self.latest.iter().position(|(owner, _)| *owner == event);
        let is_after_loss = std::mem::take(&mut self.is_after_loss);
        let (_, record) = self.latest.swap_remove(position?);
        if is_after_loss {
            self.latest.clear();
            return None;
        }
        let (shadow, copy) = forms.opened.sample(&record).ok()?;
        let (own_mask, attr) = (forms.opened[event].attr.sample_regs_user, &forms.opened[shadow].attr);
        let fields = SampleTail::decode(&copy, &record, attr).ok()?;
        let mut pairing = (0..u64::BITS).filter(|bit| PAIRING_REGISTERS >> bit & 1 == 1);
        let agrees = |bit| {
            tail.user_registers.get(own_mask, bit) == fields.user_registers.get(attr.sample_regs_user, bit)
        };
        let is_its_own = copy.origin.task == sample.origin.task
            && time.0.saturating_sub(copy.origin.time?.0) < LONGEST_GAP_NANOSECONDS
            && pairing.all(agrees);
        is_its_own.then_some(fields)
    }

    /// Goes on to the first copy that is newer than `time`.
    fn pass(&mut self, forms: &Forms, time: Timestamp) {
        while let Some(record) = self.records.peek() {
            if record.kind == RecordType::SAMPLE
                && let Ok((shadow, copy)) = forms.opened.sample(&record)
            {
                if copy.origin.time > Some(time) {
                    return;
                }
                let event = forms.original(shadow);
                self.latest.retain(|(owner, _)| *owner != event);
                self.latest.push((event, *record));
            }
            self.passed += record.bytes.len();
            self.records.next();
        }
    }
}

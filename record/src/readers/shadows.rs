//! Finds the copy of the stack that an event's shadow made for a sample.
//!
//! At each occurrence the kernel serves the shadow just before its event, on the same CPU. So a sample's copy
//! is the last one before it, unless that was lost: then the thread, the registers or the time do not agree.

use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{Sample, SampleTail};
use perfpipe_common::{EventIndex, Record, Timestamp};

use crate::ring::Unwrapped;
use crate::sampling::{Forms, PAIRING_REGISTERS};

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
                && let Ok((shadow, copy)) = forms.opened.sample(record)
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

#[cfg(test)]
mod tests {
    use perfpipe_common::abi::SampleFormat as F;
    use perfpipe_common::records::{Registers, SampleId, UserStack};
    use perfpipe_common::{ByteOrder, Encoder, Event, EventAttr, EventId, Pid, Tid, Words};

    use super::*;
    use crate::ring::Unread;

    /// A time, a thread, and the value of both registers.
    type Occurrence = (u64, i32, u8);

    fn forms() -> Forms {
        let sample_type = F::IDENTIFIER | F::TID | F::TIME | F::REGS_USER;
        let attr = EventAttr { sample_type, sample_regs_user: PAIRING_REGISTERS, ..EventAttr::default() };
        let shadow = EventAttr { sample_type: sample_type | F::STACK_USER, ..attr.clone() };
        let event = |(attr, id)| Event { attr, ids: vec![EventId(id)], name: None };
        Forms::new([(attr, 1), (shadow, 2)].map(event).to_vec(), vec![true], vec![EventIndex(0)], 0)
    }

    fn fields((time, tid, _): Occurrence, values: &[u8]) -> (Sample<'static>, SampleTail<'_>) {
        let (task, time) = (Some((Pid(1), Tid(tid))), Some(Timestamp(time)));
        let user_registers = Registers { abi: 2, values: Words::new(values, ByteOrder::NATIVE) };
        let origin = SampleId { task, time, id: Some(EventId(2)), ..SampleId::default() };
        (Sample { origin, ..Sample::default() }, SampleTail { user_registers, ..SampleTail::default() })
    }

    /// For each sample, the time of the copy that it gets. `None` among the samples is a loss.
    fn pair(copies: &[Occurrence], samples: &[Option<Occurrence>]) -> Vec<Option<u64>> {
        let (forms, mut ring, spare) = (forms(), Vec::new(), &mut Vec::new());
        for &copy in copies {
            let (values, time) = ([copy.2; 16], copy.0.to_ne_bytes());
            let (sample, tail) = fields(copy, &values);
            let tail = SampleTail { user_stack: UserStack { capacity: 8, bytes: &time }, ..tail };
            sample.encode(&tail, &forms.opened[EventIndex(1)].attr, &mut Encoder::native(&mut ring)).unwrap();
        }
        let (mut copies, mut found) =
            (Copies::new(Unread([&ring[..16], &ring[16..]]).unwrapped(spare)), Vec::new());
        for sample in samples {
            let Some(sample) = *sample else {
                copies.notice(RecordType::LOST);
                continue;
            };
            let values = [sample.2; 16];
            let (sample, tail) = fields(sample, &values);
            let copy = copies.find(&forms, EventIndex(0), &sample, &tail);
            found.push(copy.map(|copy| u64::from_ne_bytes(copy.user_stack.bytes.try_into().unwrap())));
        }
        found
    }

    #[test]
    fn a_sample_gets_the_copy_just_before_it_or_none() {
        let samples = [Some((11, 1, 0)), Some((21, 1, 0)), Some((31, 1, 0))];
        assert_eq!(pair(&[(10, 1, 0), (30, 1, 0), (40, 1, 0)], &samples), [Some(10), None, Some(30)]);
        assert_eq!(pair(&[(10, 2, 0), (20, 1, 9)], &samples), [None; 3]);
        assert_eq!(pair(&[(10, 1, 0)], &[Some((10 + LONGEST_GAP_NANOSECONDS, 1, 0))]), [None]);
    }

    #[test]
    fn the_copy_of_a_lost_sample_is_not_given_to_the_next() {
        assert_eq!(
            pair(&[(10, 1, 0), (30, 1, 0)], &[None, Some((21, 1, 0)), Some((31, 1, 0))]),
            [None, Some(30)]
        );
    }
}

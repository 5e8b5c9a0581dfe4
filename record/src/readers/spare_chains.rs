//! Moves the user's frame-pointer chain out of perf's sight, in samples that have a copied stack.

use std::sync::Arc;

use perfpipe_common::abi::{AttrFlags, RecordType, SampleFormat};
use perfpipe_common::records::spare_chain::{self, Patch};
use perfpipe_common::{ByteOrder, EventAttr, EventTable, FileOffset, Records};

use super::PIECE_SIZE;
use crate::ring::Unread;

/// Rings are read-only, so records are changed in a copy.
#[derive(Clone, Debug)]
pub struct SpareChains {
    events: Arc<EventTable>,
    copy: Vec<u8>,
    patches: Vec<Patch>,
}

impl SpareChains {
    pub fn if_needed(events: &EventTable) -> Option<SpareChains> {
        let is_needed = events.iter().any(|(_, event)| has_spare_chain(&event.attr));
        is_needed.then(|| SpareChains {
            events: Arc::new(events.clone()),
            copy: Vec::new(),
            patches: Vec::new(),
        })
    }

    /// Gives the changed records to `write`, in pieces of whole records.
    pub fn set_aside(&mut self, batch: Unread<'_>, mut write: impl FnMut(&[u8])) {
        let [front, back] = batch.0;
        let mut start = 0;
        for end in batch.headers().map(|(_, offset)| offset).chain([batch.len()]) {
            if end - start >= PIECE_SIZE || end == batch.len() {
                let seam = front.len();
                self.copy.clear();
                self.copy.extend_from_slice(&front[start.min(seam)..end.min(seam)]);
                self.copy.extend_from_slice(&back[start.saturating_sub(seam)..end.saturating_sub(seam)]);
                self.patch_copy();
                write(&self.copy);
                start = end;
            }
        }
    }

    fn patch_copy(&mut self) {
        let mut start = 0;
        for record in Records::new(&self.copy, FileOffset(0), ByteOrder::NATIVE).flatten() {
            if record.kind == RecordType::SAMPLE
                && let Ok(event) = self.events.owner(&record)
                && has_spare_chain(&self.events[event].attr)
            {
                let patches = spare_chain::set_aside(&record, &self.events[event].attr).into_iter().flatten();
                self.patches.extend(patches.map(|patch| Patch { offset: start + patch.offset, ..patch }));
            }
            start += record.bytes.len();
        }
        for Patch { offset, word } in self.patches.drain(..) {
            self.copy[offset..offset + word.len()].copy_from_slice(&word);
        }
    }
}

fn has_spare_chain(attr: &EventAttr) -> bool {
    attr.sample_type.contains(SampleFormat::STACK_USER)
        && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER)
}

#[cfg(test)]
mod tests {
    use perfpipe_common::abi::context::{KERNEL, USER};
    use perfpipe_common::records::{Sample, SampleTail, UserStack};
    use perfpipe_common::{Encoder, Event, Words};

    use super::*;

    #[test]
    fn only_the_users_frames_move_wherever_the_ring_wraps() {
        let sample_type =
            SampleFormat::IP | SampleFormat::CALLCHAIN | SampleFormat::RAW | SampleFormat::STACK_USER;
        let attr = EventAttr { sample_type, ..EventAttr::default() };
        let tail =
            SampleTail { user_stack: UserStack { capacity: 8192, bytes: &[7; 64] }, ..Default::default() };
        let cases: [(&[u64], &[u64], &[u64]); 3] = [
            (&[KERNEL, 1, USER, 2, 3], &[KERNEL, 1], &[2, 3]),
            (&[USER, 4], &[], &[4]),
            (&[KERNEL, 5], &[KERNEL, 5], &[]),
        ];
        let mut bytes = Vec::new();
        for (chain, ..) in cases.iter().cycle().take(90) {
            let words: Vec<u8> = chain.iter().flat_map(|word| word.to_ne_bytes()).collect();
            let sample = Sample { callchain: Words::new(&words, ByteOrder::NATIVE), ..Sample::default() };
            sample.encode(&tail, &attr, &mut Encoder::native(&mut bytes)).unwrap();
        }
        for seam in [24, 300_000, bytes.len()] {
            let events = [Event { attr: attr.clone(), ids: Vec::new(), name: None }].into_iter().collect();
            let (mut chains, mut out) = (SpareChains::if_needed(&events).unwrap(), Vec::new());
            chains.set_aside(Unread([&bytes[..seam], &bytes[seam..]]), |piece| out.extend_from_slice(piece));
            assert_eq!(out.len(), bytes.len());
            for (record, (_, kept, moved)) in
                Records::new(&out, FileOffset(0), ByteOrder::NATIVE).zip(cases.iter().cycle())
            {
                let record = record.unwrap();
                let sample = Sample::decode(&record, &attr).unwrap();
                let after = SampleTail::decode(&sample, &record, &attr).unwrap();
                assert_eq!(sample.callchain.iter().collect::<Vec<_>>(), *kept);
                assert_eq!(
                    spare_chain::in_raw(after.raw, record.order)
                        .unwrap_or_default()
                        .iter()
                        .collect::<Vec<_>>(),
                    *moved
                );
                assert_eq!(after.user_stack, tail.user_stack);
            }
        }
    }
}

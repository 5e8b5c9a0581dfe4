//! Visits the records of a batch in any order, on every core.

use std::sync::OnceLock;

use anyhow::Result;

use super::crew::Members;
use super::scene::Scene;
use super::visit::{ChunkNumber, Visitor};
use crate::workers::{States, share_out};

const SAMPLES_PER_JOB: usize = 512;
/// Each release interrupts every core.
const CHUNKS_PER_RELEASE: usize = 16;

/// Samples in the kernel are put off for as long as its symbols are being read.
pub fn fold<V: Visitor>(scene: &Scene<'_>, members: &mut Members<V::State>, visitor: &V) -> Result<()> {
    let (batch, failure) = (scene.batch, OnceLock::new());
    // A reader that cannot keep up needs a core to itself.
    let count = scene.workers.count() - usize::from(batch.has_kept_us_waiting && scene.workers.count() > 1);
    let mut hands: States<_> =
        members.hands(scene).into_iter().take(count).map(|(hand, state)| (hand, state, Vec::new())).collect();
    share_out(&mut hands, 0..batch.chunks.len(), |(hand, state, put_off), position| {
        if failure.get().is_some() {
            return;
        }
        let must_wait = scene.library.kernel_loader.is_busy();
        hand.walk(
            position,
            #[inline(always)]
            |record, visit| {
                if must_wait && visit.is_sample() && record.misc.cpu_mode().is_kernel() {
                    put_off.push((record.offset, position));
                } else {
                    visitor.visit(state, visit);
                }
            },
        );
        let done = position.saturating_sub(2 * scene.workers.count());
        if done % CHUNKS_PER_RELEASE == 0 {
            batch.release(&batch.chunks[done.saturating_sub(CHUNKS_PER_RELEASE)..done]);
        }
        let number = ChunkNumber(batch.chunks[position].number);
        _ = visitor.settle(state, &mut hand.resolver, Some(number)).map_err(|error| failure.set(error));
    });
    let put_off = Vec::from_iter(hands.iter_mut().map(|hand| std::mem::take(&mut hand.2)));
    let jobs = Vec::from_iter(put_off.iter().flat_map(|samples| samples.chunks(SAMPLES_PER_JOB)));
    share_out(&mut hands, jobs, |(hand, state, _), samples| {
        for &(offset, position) in samples {
            let chunk = &batch.chunks[position];
            let Some(record) = chunk.record_at(offset) else { continue };
            record.read_ahead();
            visitor.visit(state, hand.visit(&record, chunk, position));
        }
        _ = visitor.settle(state, &mut hand.resolver, None).map_err(|error| failure.set(error));
    });
    failure.into_inner().map_or(Ok(()), Err)
}

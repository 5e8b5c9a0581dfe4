//! Visits the records of a batch in any order, on every core.

use std::cmp::Reverse;
use std::sync::OnceLock;

use anyhow::Result;
use perfpipe_common::abi::CpuMode;

use super::crew::Members;
use super::scene::{Naming, Scene};
use super::visit::{ChunkNumber, Hand, Visitor};
use crate::index::Batch;
use crate::model::BinaryKind;
use crate::resolve::Place;
use crate::workers::{States, share_out};

const SAMPLES_PER_JOB: usize = 512;
/// So many records at the start of so many chunks show which binaries are busy.
const PROBED_RECORDS: usize = 8;
const PROBED_CHUNKS: usize = 64;
/// In bytes. The symbols of less code take no more than a millisecond or two.
const LARGE_CODE: u64 = 4 << 20;
/// Each release interrupts every core.
const CHUNKS_PER_RELEASE: usize = 16;

/// Samples in the kernel are put off for as long as its symbols are being read.
pub fn fold<V: Visitor>(scene: &Scene<'_>, members: &mut Members<V::State>, visitor: &V) -> Result<()> {
    let (batch, failure) = (scene.batch, OnceLock::new());
    // A reader that cannot keep up needs a core to itself.
    let count = scene.workers.count() - usize::from(batch.has_kept_us_waiting && scene.workers.count() > 1);
    let mut hands: States<_> =
        members.hands(scene).into_iter().take(count).map(|(hand, state)| (hand, state, Vec::new())).collect();
    let large =
        hands.first_mut().map(|hand| places_in_large_binaries(scene, &mut hand.0)).unwrap_or_default();
    share_out(&mut hands, 0..large.len() + batch.chunks.len(), |(hand, state, put_off), job| {
        let Some(position) = job.checked_sub(large.len()) else {
            scene.library.locate(&scene.index.model, large[job]);
            return;
        };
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
        samples.iter().for_each(|&(offset, position)| batch.chunks[position].prefetch(offset));
        for &(offset, position) in samples {
            let chunk = &batch.chunks[position];
            let Some(record) = chunk.record_at(offset) else { continue };
            visitor.visit(state, hand.visit(&record, chunk, position));
        }
        _ = visitor.settle(state, &mut hand.resolver, None).map_err(|error| failure.set(error));
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// One in each that a few samples hit, the largest first. Their symbols are loaded side by side, or else all workers
/// would wait for one after the other.
fn places_in_large_binaries(scene: &Scene<'_>, hand: &mut Hand<'_>) -> Vec<Place> {
    let (Batch { chunks, is_whole, .. }, model) = (scene.batch, &scene.index.model);
    if !is_whole || scene.needs.naming != Naming::All || scene.filter.names_something() {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (position, chunk) in chunks.iter().enumerate().step_by(chunks.len().div_ceil(PROBED_CHUNKS).max(1)) {
        for record in chunk.records().flatten().take(PROBED_RECORDS) {
            hand.visit(&record, chunk, position).unfiltered_samples(|hit, _| {
                let (leaf, origin) = (hit.leaf(), &hit.sample.origin);
                let is_wanted = hit.mode == CpuMode::User && scene.window.admits(origin.time, origin.cpu);
                let mapping = model.mapping(leaf.space, leaf.address).filter(|map| {
                    is_wanted
                        && map.end.0 - map.start.0 >= LARGE_CODE
                        && model.binary(map.binary).kind == BinaryKind::File
                });
                found.extend(mapping.map(|map| (map.end.0 - map.start.0, Place::of(leaf, model))));
            });
        }
    }
    found.sort_by_key(|&(size, place)| (Reverse(size), place.binary));
    found.dedup_by_key(|(_, place)| place.binary);
    found.into_iter().map(|(_, place)| place).collect()
}

//! Puts what the workers find in a batch in time order.
//!
//! Chunks are taken oldest first. After each, what is older than the next chunk is complete. So only the items
//! of a few chunks are held and sorted, however long the recording is.

use std::mem::take;
use std::sync::Mutex;

use anyhow::Result;
use perfpipe_common::Metadata;

use super::crew::Members;
use super::merge::{Merged, Sorted, Timed, merge};
use super::scene::Scene;
use super::visit::{ChunkNumber, Visitor};
use crate::index::{Chunk, TimeSpan};
use crate::model::Moment;
use crate::workers::{lock, pipeline};

/// In bytes, for a tracepoint without a callchain.
const SMALL_SAMPLE: usize = 80;

/// A command that needs time order. Its visitor finds items on every core, and it takes them on one.
pub trait InOrder {
    /// What the visitor makes of a record.
    type Item: Timed + Send + Sync;
    /// What else each worker gathers.
    type State: Default + Send;
    /// The part that runs on every core.
    type Visitor: Visitor<State = Found<Self::Item, Self::State>>;

    /// Whether someone may be waiting for the output. If not, a pipe waits longer for JITs to name their code.
    const IS_WATCHED: bool = true;

    /// Called before each batch, since a pipe may describe more events as it goes.
    fn visitor(&mut self, metadata: &Metadata) -> Result<Self::Visitor>;

    /// The items of a batch that no record stands for.
    fn extra_items(&self, _: &Scene<'_>) -> Vec<Self::Item> {
        Vec::new()
    }

    /// Each call's items follow those of the call before in time.
    fn take(&mut self, items: Merged<'_, Self::Item>, scene: &Scene<'_>) -> Result<()>;

    /// A batch has ended. The next may be long in coming, so what is held back should be written.
    fn pause(&mut self, _: &Scene<'_>) -> Result<()> {
        Ok(())
    }
}

/// A worker's state during [`Engine::in_order`](super::Engine::in_order).
#[derive(Debug)]
pub struct Found<T, S> {
    /// The visitor adds to them, and the engine takes them away.
    pub items: Vec<T>,
    /// The command's own.
    pub state: S,
}

impl<T, S: Default> Default for Found<T, S> {
    fn default() -> Self {
        Found { items: Vec::new(), state: S::default() }
    }
}

pub(super) fn in_order<C: InOrder>(
    scene: &Scene<'_>,
    members: &mut Members<Found<C::Item, C::State>>,
    command: &mut C,
) -> Result<()> {
    let (batch, visitor) = (scene.batch, command.visitor(&scene.index.metadata)?);
    let start = |chunk: &Chunk<'_>| {
        scene.index.model.clock().moment(Some(chunk.earliest), chunk.section, chunk.offset)
    };
    let mut queue: Vec<(Moment, usize)> = batch.chunks.iter().map(start).zip(0..).collect();
    queue.sort_unstable();
    // With each chunk goes the moment before which all is known after it.
    let horizons = queue.iter().skip(1).map(|next| next.0).chain([Moment::LAST]);
    let jobs: Vec<(usize, Moment)> = queue.iter().map(|chunk| chunk.1).zip(horizons).collect();
    let (mut held, spares) = (vec![Sorted::new(command.extra_items(scene))], Mutex::new(Vec::new()));
    pipeline(
        &mut members.hands(scene),
        &jobs,
        |(hand, found), &(position, _)| {
            // A pipe's chunk may come in several batches, each time for other records.
            let Chunk { bytes, window, number, .. } = batch.chunks[position];
            let is_whole = window == TimeSpan::ALL;
            found.items = lock(&spares).pop().unwrap_or_default();
            found.items.reserve(bytes.len() / SMALL_SAMPLE);
            hand.walk(
                position,
                #[inline(always)]
                |_, visit| {
                    if is_whole || visit.origin().is_some_and(|(_, moment)| window.contains(moment.time)) {
                        visitor.visit(found, visit);
                    }
                },
            );
            visitor.settle(found, &mut hand.resolver, Some(ChunkNumber(number)))?;
            anyhow::Ok(Sorted::new(take(&mut found.items)))
        },
        |&(_, horizon), items| {
            held.push(items?);
            command.take(merge(&mut held, horizon), scene)?;
            lock(&spares).extend(held.extract_if(.., |part| part.is_spent()).map(Sorted::into_spare));
            anyhow::Ok(())
        },
    )?;
    command.pause(scene)
}

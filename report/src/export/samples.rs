//! Filters single samples and finds their frames, for the formats that keep each sample.

use std::sync::Mutex;

use anyhow::Result;
use perfpipe_common::{EventIndex, Recording};

use crate::filter::why_empty;
use crate::index::{Batch, Index, Sequence};
use crate::model::{BinaryId, Model, ThreadName};
use crate::profile::{FrameCache, FrameId, FrameTable, Module, Profile, Recipe, Shared, summarize_events};
use crate::progress::Progress;
use crate::resolve::{CodeAddress, Hit, Library, StackEnds, Walker};
use crate::warnings::{self, Unnamed};

/// What to export.
pub struct Request<'a> {
    pub recipe: Recipe<'a>,
    pub event: Option<EventIndex>,
    pub hide_unresolved: bool,
    pub progress: &'a Progress,
}

/// What the workers share during a batch.
pub struct Scope<'a> {
    pub request: &'a Request<'a>,
    pub shared: Shared<'a>,
    is_whole: bool,
}

/// What is left when the recording has been read.
pub struct Outcome {
    pub index: Index,
    /// The events, modules, frames and warnings. It has no stacks.
    pub catalog: Profile,
}

/// A sample that has passed the filters.
pub struct Resolved<'a> {
    pub name: ThreadName,
    /// The real function that it hit.
    pub leaf: FrameId,
    /// From the innermost frame outward. It is never empty.
    pub stack: &'a [FrameId],
}

#[derive(Clone, Copy)]
struct Leaf {
    binary: Option<BinaryId>,
    is_named: bool,
    is_admitted: bool,
}

/// What one worker owns, from the first batch to the last.
#[derive(Default)]
pub struct Resolver {
    frames: FrameCache,
    walker: Walker,
    /// Indexed by [`FrameId`].
    leaves: Vec<Option<Leaf>>,
    addresses: Vec<CodeAddress>,
    stack: Vec<FrameId>,
    unnamed: Unnamed,
    has_seen_any: bool,
    has_admitted_any: bool,
}

/// Passes each batch to `consume`, with a resolver for each worker.
pub fn read(
    recording: Recording,
    mut library: Library,
    request: &Request<'_>,
    sequence: Sequence,
    mut consume: impl FnMut(&Batch<'_>, &Scope<'_>, &mut [Resolver]) -> Result<()>,
) -> Result<Outcome> {
    let (recipe, contexts) = (&request.recipe, Mutex::default());
    let resolver = || Resolver { walker: Walker::from_exact_leaves(), ..Resolver::default() };
    let (mut frames, mut resolvers) = (FrameTable::default(), recipe.workers.states(resolver));
    let jits = library.jit_search();
    let mut consume = |batch: Batch<'_>| {
        let model = &batch.index.model;
        if library.follow_perf_maps(model) {
            resolvers.iter_mut().for_each(|resolver| resolver.frames = FrameCache::default());
        }
        library.catch_up(model);
        frames.catch_up(model);
        let window = recipe.selection.window(&batch)?;
        let shared =
            Shared { recipe, window, model, library: &library, frames: &frames, contexts: &contexts };
        consume(&batch, &Scope { request, shared, is_whole: batch.is_whole }, &mut resolvers)
    };
    let index =
        Index::build_with_jits(recording, jits, recipe.workers, sequence, request.progress, &mut consume)?;

    let (mut ends, mut unnamed) = (StackEnds::default(), Unnamed::default());
    for resolver in &resolvers {
        ends.add(&resolver.walker.ends);
        unnamed.add(&resolver.unnamed);
    }
    let mut catalog = Profile {
        events: summarize_events(&index),
        modules: index.model.binaries().iter().map(Module::of).collect(),
        frames: frames.into_frames(),
        warnings: warnings::gather(&index, &library, &ends, &unnamed),
        ..Profile::default()
    };
    if !resolvers.iter().any(|resolver| resolver.has_admitted_any) {
        catalog.warnings.push(why_empty(resolvers.iter().any(|resolver| resolver.has_seen_any)).to_owned());
    }
    // The process is about to end, which unmaps the binaries at once.
    std::mem::forget(library);
    Ok(Outcome { index, catalog })
}

impl Scope<'_> {
    /// Adds the modules and frames that have been met since the last time.
    pub fn extend_catalog(&self, catalog: &mut Profile) {
        let binaries = &self.shared.model.binaries()[catalog.modules.len()..];
        catalog.modules.extend(binaries.iter().map(Module::of));
        self.shared.frames.read(|frames| catalog.frames.extend_from_slice(&frames[catalog.frames.len()..]));
    }

    /// How far a pipe has been read ahead is a matter of chance, so only a file has hindsight.
    fn name(&self, hit: &Hit<'_>, model: &Model) -> ThreadName {
        if self.is_whole { model.name_in_hindsight(hit.thread.name) } else { hit.thread.name }
    }

    fn leaf(&self, id: FrameId) -> Leaf {
        let frame = self.shared.frames.read(|frames| frames[id.0 as usize].clone());
        let binary = frame.module.map(|module| BinaryId(module.0));
        let module = binary.map(|binary| Module::of(&self.shared.model.binaries()[binary.0 as usize]));
        let (name, path) = module.as_ref().map_or(("[unknown]", ""), |module| (&module.name, &module.path));
        let is_named = frame.has_real_name();
        let is_selected = self.request.recipe.selection.admits_code(name, path, frame.function.as_deref());
        Leaf { binary, is_named, is_admitted: is_selected && (is_named || !self.request.hide_unresolved) }
    }
}

impl Resolver {
    /// `None` if a filter drops the sample.
    #[inline]
    pub fn resolve(&mut self, hit: &Hit<'_>, scope: &Scope<'_>) -> Option<Resolved<'_>> {
        let (shared, request, origin) = (&scope.shared, scope.request, &hit.sample.origin);
        let (selection, name) = (request.recipe.selection, scope.name(hit, shared.model));
        self.has_seen_any = true;
        let is_admitted = shared.window.admits(origin.time, origin.cpu)
            && request.event.is_none_or(|event| event == hit.event)
            && selection.admits_thread(hit.thread.pid, hit.thread.tid)
            && (selection.comms.is_empty() || selection.comms.admits(&shared.model.name(name)));
        if !is_admitted {
            return None;
        }
        let leaf = self.frames.leaf(hit.leaf(), shared);
        self.leaves.resize(self.leaves.len().max(leaf.0 as usize + 1), None);
        let known = *self.leaves[leaf.0 as usize].get_or_insert_with(|| scope.leaf(leaf));
        if !known.is_admitted {
            return None;
        }
        self.has_admitted_any = true;
        self.unnamed.count(known.binary, known.is_named, 1);

        self.walker.walk(hit, shared.library, request.recipe.max_stack, |code| {
            self.frames.cache.prefetch(code);
            self.addresses.push(code);
        });
        self.stack.clear();
        self.addresses.drain(..).for_each(|code| self.frames.extend(code, shared, &mut self.stack));
        if self.stack.is_empty() {
            self.stack.push(leaf);
        }
        Some(Resolved { name, leaf, stack: &self.stack })
    }
}

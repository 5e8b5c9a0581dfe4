//! The workers of a pass, and what they leave.

use std::mem::take;

use anyhow::Result;

use super::resolver::Memory;
use super::scene::{Naming, Needs, Scene};
use super::visit::Hand;
use crate::diagnostics::{Diagnostic, Findings};
use crate::filter::Filter;
use crate::frames::{Catalog, FrameTable};
use crate::index::{Batch, Index};
use crate::options::Options;
use crate::progress::Progress;
use crate::resolve::Library;
use crate::tracepoints::Printers;
use crate::workers::{States, Workers};

/// What is left when a recording has been read.
pub struct Outcome<S> {
    /// Its events, threads and maps.
    pub index: Index,
    /// The symbols that were loaded.
    pub library: Library,
    /// What the workers have gathered.
    pub harvest: Harvest<S>,
}

/// What the workers have gathered.
pub struct Harvest<S> {
    /// Each worker's state.
    pub states: Vec<S>,
    /// What the numbers in those stand for.
    pub catalog: Catalog,
    /// What was cut or left unnamed.
    pub findings: Findings,
}

impl<S> Outcome<S> {
    /// All that the user should know about the recording and what was read of it.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.harvest.findings.diagnostics(&self.index, &self.library)
    }
}

/// For each worker, the engine's state and the command's.
pub(super) struct Members<S>(States<(Memory, S)>);

impl<S: Default> Members<S> {
    pub fn new(workers: Workers) -> Members<S> {
        Members(workers.states(Default::default))
    }

    pub fn hands<'a>(&'a mut self, scene: &'a Scene<'a>) -> States<(Hand<'a>, &'a mut S)> {
        self.0
            .iter_mut()
            .map(|member| &mut **member)
            .map(|(memory, state)| (Hand::new(scene, memory), state))
            .collect()
    }

    /// Gives the command's states, and starts anew.
    pub fn harvest(&mut self, findings: &mut Findings, catalog: &Catalog) -> Vec<S> {
        let taken = self.0.iter_mut().map(|member| take(&mut **member));
        taken
            .inspect(|(memory, _)| memory.report(findings, &catalog.frames))
            .map(|(_, state)| state)
            .collect()
    }
}

/// All that lasts from the first batch to the last.
pub(super) struct Crew<S> {
    pub library: Library,
    pub members: Members<S>,
    filter: Filter,
    needs: Needs,
    workers: Workers,
    max_stack: usize,
    frames: FrameTable,
    printers: Printers,
    progress: Progress,
    names_version: u32,
    numbering: u32,
}

impl<S: Default> Crew<S> {
    pub fn new(library: Library, filter: Filter, mut needs: Needs, options: &Options) -> Crew<S> {
        needs.detail.inlined |= !filter.reshape.is_idle();
        Crew {
            library,
            members: Members::new(options.workers),
            filter,
            needs,
            workers: options.workers,
            max_stack: options.max_stack,
            frames: FrameTable::default(),
            printers: Printers::default(),
            progress: Progress::new(options.shows_progress),
            names_version: 0,
            numbering: 0,
        }
    }

    pub fn forget_unwind_rules(&mut self) {
        self.library.forget_unwind_rules();
        self.members.0.iter_mut().for_each(|member| member.0.forget_unwind_rules());
    }

    /// Catches up with what the index has learnt.
    pub fn scene<'a>(&'a mut self, batch: &'a Batch<'a>) -> Result<(Scene<'a>, &'a mut Members<S>)> {
        let Index { model, metadata, .. } = batch.index;
        if self.needs.naming != Naming::Nothing && self.library.follow_perf_maps(model) {
            self.names_version += 1;
        }
        if std::mem::replace(&mut self.numbering, model.numbering()) != model.numbering() {
            self.names_version += 1;
            self.forget_unwind_rules();
        }
        self.library.catch_up(model);
        self.frames.catch_up(model, self.names_version);
        self.printers.catch_up(metadata);
        if batch.is_whole {
            self.progress.set_total(batch.chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum());
        }
        let scene = Scene {
            index: batch.index,
            library: &self.library,
            printers: &self.printers,
            filter: &self.filter,
            window: self.filter.window(batch)?,
            workers: self.workers,
            names_version: self.names_version,
            needs: self.needs,
            max_stack: self.max_stack,
            batch,
            frames: &self.frames,
            progress: &self.progress,
        };
        Ok((scene, &mut self.members))
    }

    /// What has been gathered since the last call. Only the library keeps what it has learnt.
    pub fn harvest(&mut self, index: &Index) -> Harvest<S> {
        let (mut catalog, mut findings) = (take(&mut self.frames).into_catalog(index), Findings::default());
        catalog.frames.iter_mut().for_each(|frame| frame.name_belatedly(&index.model, &self.library));
        Harvest { states: self.members.harvest(&mut findings, &catalog), catalog, findings }
    }
}

//! What all workers share during a pass.

use crate::filter::{Filter, Window};
use crate::frames::{Catalog, Detail, Frame, FrameTable};
use crate::index::{Batch, Index};
use crate::progress::Progress;
use crate::resolve::{Library, Place};
use crate::tracepoints::Printers;
use crate::workers::Workers;

/// What a command needs of a pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// How much of the code it names.
    pub naming: Naming,
    /// What tells its frames apart.
    pub detail: Detail,
    /// The stack of a precise sample starts at its exact instruction, and not, as in perf's tables, where its
    /// interrupt came.
    pub exact_leaves: bool,
    /// In a file, a sample that came before its thread was first named gets that name.
    pub hindsight: bool,
}

/// How much of the code a command names, which decides what is worth loading early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// None of it, so the files of JITs are not read.
    Nothing,
    /// Some. Symbols are loaded when they are asked for.
    Some,
    /// That of every sample, so the kernel's symbols are read while the recording is indexed.
    #[default]
    All,
}

impl Needs {
    /// For a command that names no code, or only some.
    pub fn naming(naming: Naming) -> Needs {
        Needs { naming, ..Needs::default() }
    }
}

/// The recording as far as it has been read. A pipe is read in many batches, and each has a scene of its own.
pub struct Scene<'a> {
    /// The events, threads and maps.
    pub index: &'a Index,
    /// The symbols.
    pub library: &'a Library,
    /// The formats of the tracepoints.
    pub(crate) printers: &'a Printers,
    /// Which samples the user asked for.
    pub filter: &'a Filter,
    /// The times and CPUs that the filter admits.
    pub window: Window,
    /// The threads that do the work.
    pub(crate) workers: Workers,
    /// It changes when a JIT has named more of its code, so that text made of the old names is out of date.
    pub names_version: u32,
    pub(super) needs: Needs,
    pub(super) max_stack: usize,
    pub(super) batch: &'a Batch<'a>,
    pub(super) frames: &'a FrameTable,
    pub(super) progress: &'a Progress,
}

impl Scene<'_> {
    /// The frames at a place, innermost first. The last is the real function.
    pub fn frames_at(&self, place: Place, detail: Detail) -> Vec<Frame> {
        self.frames.describe(place, detail, &self.index.model, self.library)
    }

    /// Adds the binaries, frames and stacks that have been numbered since the last call.
    pub fn update(&self, catalog: &mut Catalog) {
        self.frames.update(catalog, &self.index.model);
    }
}

//! Numbers the frames of a profile, so that all workers give a function the same id.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::{SmallVec, smallvec};

use super::{Dimensions, Frame, FrameId, ModuleId};
use crate::interner::Interner;
use crate::model::Model;
use crate::resolve::{Library, Place, SourceLine};
use crate::workers::lock;

/// Shared by the workers. The lock is taken when a function is first met, and for addresses in none.
#[derive(Debug, Default)]
pub struct FrameTable {
    frames: Mutex<Interner<Frame>>,
    /// For each binary and symbol, one more than its frame's id, or 0.
    by_symbol: Vec<OnceLock<Box<[AtomicU32]>>>,
}

impl FrameTable {
    /// Makes room for the binaries that the model has gained.
    pub fn catch_up(&mut self, model: &Model) {
        self.by_symbol.resize_with(model.binaries().len(), OnceLock::new);
    }

    /// The frame that a sample at `place` counts for, and then the frames of `place` in a callchain.
    pub fn frames(
        &self,
        place: Place,
        dimensions: Dimensions,
        model: &Model,
        library: &Library,
    ) -> SmallVec<[FrameId; 8]> {
        let function = self.function(place, model, library);
        let source =
            library.source(model, place, dimensions.callchain && !dimensions.branches, dimensions.lines);
        if source.inlined.is_empty() && !dimensions.lines {
            return smallvec![function, function];
        }
        let kept = |line: Option<&SourceLine>| line.filter(|_| dimensions.lines).cloned().map(Box::new);
        let mut frames = lock(&self.frames);
        let mut at_line = |line| match kept(line) {
            None => function,
            line => {
                let frame = Frame { line, ..frames.values()[function.0 as usize].clone() };
                FrameId(frames.intern(frame))
            }
        };
        let (leaf, outermost) = (at_line(source.innermost_line()), at_line(source.line.as_ref()));
        let module = place.binary.map(|binary| ModuleId(binary.0));
        let inlined = source.inlined.into_iter().map(|(name, line)| {
            let line = kept(line.as_ref());
            FrameId(frames.intern(Frame {
                module,
                function: Some(name),
                address: 0,
                mode: place.mode,
                is_inlined: true,
                line,
            }))
        });
        [leaf].into_iter().chain(inlined).chain([outermost]).collect()
    }

    fn function(&self, place: Place, model: &Model, library: &Library) -> FrameId {
        let module = place.binary.map(|binary| ModuleId(binary.0));
        let intern = |function, address| {
            lock(&self.frames).intern(Frame {
                module,
                function,
                address,
                mode: place.mode,
                is_inlined: false,
                line: None,
            })
        };
        let (Some(binary), Some((symbol, _))) = (place.binary, library.locate(model, place)) else {
            return FrameId(intern(place.marker().map(String::from), place.offset.0));
        };
        let slots = self.by_symbol[binary.0 as usize]
            .get_or_init(|| (0..library.symbol_count(binary)).map(|_| AtomicU32::new(0)).collect());
        // The function may have no symbol, or a JIT may have added it since.
        let spare = AtomicU32::new(0);
        let slot = slots.get(symbol.index.0 as usize).unwrap_or(&spare);
        FrameId(slot.load(Ordering::Relaxed).checked_sub(1).unwrap_or_else(|| {
            let id = intern(Some(library.name(binary, symbol)), symbol.start.0);
            slot.store(id + 1, Ordering::Relaxed);
            id
        }))
    }

    /// Looks at the frames so far. Workers that meet a new one wait meanwhile.
    pub fn read<R>(&self, look: impl FnOnce(&[Frame]) -> R) -> R {
        look(lock(&self.frames).values())
    }

    pub fn into_frames(self) -> Vec<Frame> {
        self.frames.into_inner().unwrap_or_else(PoisonError::into_inner).into_values()
    }
}

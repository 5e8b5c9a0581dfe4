//! Numbers the frames of a profile, so that all workers give a function the same id.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{Frame, FrameId, ModuleId};
use crate::interner::Interner;
use crate::model::Model;
use crate::resolve::{Library, Place};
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

    pub fn frame(&self, place: Place, model: &Model, library: &Library) -> FrameId {
        let module = place.binary.map(|binary| ModuleId(binary.0));
        let intern = |function, address| {
            lock(&self.frames).intern(Frame { module, function, address, mode: place.mode })
        };
        let (Some(binary), Some((symbol, _))) = (place.binary, library.locate(model, place)) else {
            return FrameId(intern(None, place.offset.0));
        };
        let slots = self.by_symbol[binary.0 as usize]
            .get_or_init(|| (0..library.symbol_count(binary)).map(|_| AtomicU32::new(0)).collect());
        let slot = &slots[symbol.index.0 as usize];
        FrameId(slot.load(Ordering::Relaxed).checked_sub(1).unwrap_or_else(|| {
            let id = intern(Some(library.name(binary, symbol)), symbol.start.0);
            slot.store(id + 1, Ordering::Relaxed);
            id
        }))
    }

    pub fn into_frames(self) -> Vec<Frame> {
        self.frames.into_inner().unwrap_or_else(PoisonError::into_inner).into_values()
    }
}

//! Between a [`Profile`](super::Profile) and its stored form, which has nothing that is true of one host alone.

mod load;
mod notes;
mod store;

pub use load::{load, metadata};
pub use notes::{Findings, notes};
use perfpipe_common::profile::{Fingerprint, Note};
pub use store::store;

use crate::model::{Binary, BinaryKind};
use crate::profile::Module;

/// The label that a recording has by itself.
pub const HOST: &str = "host";
/// What addresses in no map go by. They are all one, which must not look like address 0.
pub const UNMAPPED: &str = "[unknown]";

/// What only the stored form needs of a recording.
#[derive(Debug, Default)]
pub struct Provenance {
    pub recording: Fingerprint,
    /// The warnings, in a form that adds up.
    pub notes: Vec<(Note, u64)>,
    /// Each module without the id of a process, and whether offsets in it mean the same elsewhere.
    pub modules: Vec<(Module, bool)>,
}

pub fn module(binary: &Binary) -> (Module, bool) {
    match binary.kind {
        BinaryKind::Jit { .. } | BinaryKind::JitDump { .. } | BinaryKind::JitAmbiguous => {
            (Module { name: "[JIT]".to_owned(), path: "[JIT]".to_owned(), build_id: None }, false)
        }
        _ => (Module::of(binary), !binary.is_absolute()),
    }
}

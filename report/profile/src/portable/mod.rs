//! Between a [`Profile`](crate::Profile) and its stored form, which has nothing that is true of one host alone.

mod load;
mod notes;
mod store;

pub(crate) use load::{load, metadata};
pub(crate) use notes::notes;
use perfpipe_common::profile::{Fingerprint, Note};
use perfpipe_engine::Module;
use perfpipe_engine::model::Binary;
pub use store::store;

/// The label that a recording has by itself.
pub(crate) const HOST: &str = "host";

/// What only the stored form needs of a recording.
#[derive(Debug, Default)]
pub(crate) struct Provenance {
    pub(crate) recording: Fingerprint,
    /// The warnings, in a form that adds up.
    pub(crate) notes: Vec<(Note, u64)>,
    /// Each module without the id of a process, and whether offsets in it mean the same elsewhere.
    pub(crate) modules: Vec<(Module, bool)>,
}

pub(crate) fn module(binary: &Binary) -> (Module, bool) {
    if binary.is_of_jit() {
        (Module::made_up("[JIT]"), false)
    } else {
        (Module::of(binary), !binary.is_absolute())
    }
}

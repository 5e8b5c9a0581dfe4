//! Turns a sample into a thread and a list of places in code.
//!
//! Aggregate views and ordered ones share all of it. A worker owns a [`SampleReader`] and a [`Walker`]. It looks in
//! caches that all workers share, and only then in the [`Library`] of symbols.

mod branch_calls;
mod cache;
mod callchain;
mod calls;
mod code;
mod ends;
mod first_caller;
mod jit;
mod library;
mod machinery;
mod place;
mod program;
mod rules;
mod samples;
mod skid;
mod source;
mod walker;

pub use cache::{AddressCache, SharedCache};
pub use code::{Code, Excerpt};
pub use ends::StackEnds;
pub use library::Library;
pub use perfpipe_common::records::StackEnd;
pub(crate) use place::step_to_call;
pub use place::{ALL_HIDDEN, CodeAddress, Place};
pub use program::binary_in_made_up_name;
pub use samples::{Hit, Note, SampleReader};
pub use source::{Source, SourceLine};
pub use walker::Walker;

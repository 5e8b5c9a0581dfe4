//! Turns a sample into a thread and a list of places in code.
//!
//! Aggregate views and ordered ones share all of it. A worker owns a [`SampleReader`] and an
//! [`AddressCache`]; the [`Library`] of symbols is shared, and is reached only when a cache misses.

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

pub use cache::AddressCache;
pub use code::{Code, Excerpt};
pub use ends::StackEnds;
pub use library::Library;
pub use perfpipe_common::records::StackEnd;
pub use place::{ALL_HIDDEN, CodeAddress, Place};
pub use program::binary_in_made_up_name;
pub use samples::{Hit, Note, SampleReader};
pub use source::{Source, SourceLine};
pub use walker::Walker;

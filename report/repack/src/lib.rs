//! Makes a recording fit to travel: `unwind` and `inject` rewrite it, and `archive` gathers its binaries.

pub mod archive;
pub mod rewrite;
pub mod unwind;

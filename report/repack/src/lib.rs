//! Makes a recording fit to travel: `unwind` replaces its copied stacks, and `archive` gathers its binaries.

pub mod archive;
pub mod unwind;

//! What the stages share about this machine: the build-id cache, which paths to trust, outputs that appear whole,
//! and how a program ends.

pub mod cache;
mod destination;
pub mod exit;
pub mod host;
pub mod siblings;
pub mod trust;

pub use destination::Destination;

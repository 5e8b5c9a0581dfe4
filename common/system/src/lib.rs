//! What the stages share about this machine: the build-id cache, which paths to trust, outputs that appear whole,
//! and how a program ends.

pub mod cache;
mod destination;
pub mod exit;
pub mod family;
pub mod host;
pub mod inode;
pub mod modules;
pub mod processor;
mod regular;
pub mod secrets;
pub mod siblings;
pub mod topology;
pub mod trust;
pub mod vdso;

pub use destination::{Destination, check_close};
pub use regular::{open_regular, open_regular_at};

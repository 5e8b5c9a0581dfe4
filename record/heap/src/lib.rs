//! Heap profiling, as far as it needs nothing of recordings.
//!
//! The [`SAMPLER`] is preloaded into a program, and sends sampled allocations through a [`Channel`]. A [`Ledger`]
//! follows which of them are live.

mod channel;
mod layout;
mod ledger;

pub use channel::{Allocation, Change, Channel, LifeId, News, Reply};
pub use ledger::{Ledger, Tallied};

/// The shared library to preload.
pub const SAMPLER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sampler.so"));

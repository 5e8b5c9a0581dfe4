//! The tools that follow the kernel's events in time order. Each is a state machine and a table.

mod analysis;
mod callchains;
pub mod kmem;
pub mod kwork;
pub mod lock;
mod names;
mod probes;
pub mod sched;
pub mod trace;

pub use analysis::{Analysis, analyse};
use analysis::{Decoder, Events, Occurrence, What};
use names::{Names, Site};
use probes::{Probe, Probes};

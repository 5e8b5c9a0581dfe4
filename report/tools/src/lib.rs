//! The tools that follow the kernel's events in time order. Each is a state machine and a table.

mod analysis;
mod callchains;
mod durations;
mod figures;
mod filters;
pub mod kmem;
pub mod kwork;
pub mod lock;
mod names;
mod output;
mod probes;
pub mod sched;
pub mod trace;

pub use analysis::{Analysis, analyse};
use analysis::{Decoder, Events, Occurrence, What};
use durations::Durations;
use figures::Figures;
pub use filters::{Cpus, only_span};
use names::{Names, Site};
use output::{Listing, Output, Warnings};
use probes::{Probe, Probes};

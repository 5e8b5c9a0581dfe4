//! The tools that follow the kernel's events in time order. Each is a state machine and a table.

mod callchains;
pub mod kmem;
pub mod kwork;
pub mod lock;
mod losses;
mod probes;
pub mod sched;
mod stacks;
mod stream;
pub mod trace;

pub use probes::{Probe, Probes};
pub use stacks::{Site, StackId, Stacks};
pub use stream::{Analysis, Decoder, Events, Names, Occurrence, Stream, What};

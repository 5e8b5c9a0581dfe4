//! Finds the callers in a copy of a stack, by DWARF rules, by the code itself, and by frame pointers.
//!
//! [`FrameTables`] gives the [`Rule`] for an address of one binary, and [`unwind`] follows such rules. It
//! knows nothing of processes, and caches nothing: its caller does, behind the [`Code`] trait.

mod architecture;
mod code;
mod derive;
mod doubt;
mod flow;
mod frame;
mod go;
mod instruction;
mod outer;
mod return_slot;
mod rule;
mod stubs;
mod tables;
#[cfg(test)]
mod tests;
mod walk;
mod weave;

pub use architecture::Architecture;
pub use code::{CallSite, Code, Found};
pub use flow::{direct_callee, returns_from, successor};
pub use frame::{Frame, Stack};
pub use outer::OuterFrames;
pub use return_slot::ReturnSlot;
pub use rule::Rule;
pub use stubs::trampoline;
pub use tables::{FrameTables, Scratch};
pub use walk::{End, unwind};
pub use weave::weave;

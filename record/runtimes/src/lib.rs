//! Reads the frames of Python, Java, JavaScript and .NET from the processes that run them.
//!
//! [`Runtimes`] learns from the maps which process runs what. An [`Observer`] then turns a sample of such a process
//! into an observation: runs of frames, each with its place in the native stack. The unwind stage checks those
//! places, and weaves the two stacks together.
//!
//! To add a runtime, write a module that implements the two traits in `runtime.rs`, and list it in `registry.rs`.

mod binary;
mod dotnet;
mod hotspot;
mod memory;
mod names;
mod observer;
mod process;
mod python;
mod registry;
mod runtime;
mod sample;
mod v8;

pub use memory::{Memory, ProcessMemory};
pub use observer::Observer;
pub use registry::Runtimes;
pub use sample::Sample;

//! Runs the report binary on recordings and programs that are made up here. No other stage is needed.

#![allow(clippy::unwrap_used)]

mod annotate;
mod attribution;
mod kmem;
mod kwork;
mod lock;
mod off_cpu;
mod sched;
mod trace;
mod tracepoints;
mod tracing;

mod diff;
mod exports;
mod flame;
mod folded_input;

mod bad_input;
mod debug_files;
mod elf;
mod inspect;
mod invariance;
mod jit;
mod scene;
mod script;
mod tables;

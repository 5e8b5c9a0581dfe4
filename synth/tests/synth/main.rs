//! synth on a made-up `/proc`, and as a program on processes that the tests start.

#![allow(clippy::unwrap_used)]

mod described;
mod fake_system;
mod kernel;
mod processes;
mod program;
mod workers;

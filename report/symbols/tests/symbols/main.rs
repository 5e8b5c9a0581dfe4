//! Names, inlined calls and lines in files that real compilers and linkers have made.

#![allow(clippy::unwrap_used)]

mod bad_input;
mod debuginfod;
mod forms;
mod go;
mod kernel;
mod stubs;
mod workshop;

//! Tests of the perf.data reader and writer, in one binary so that they link once.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod assemble;
mod compression;
mod damage;
mod fields;
mod forms;
mod generate;
mod profiles;
mod read_back;
mod round_trips;
mod text;

//! The comparison of two profiles: as a table, as JSON, and as a verdict.

mod gate;
pub mod json;
pub mod text;

pub use gate::{Gate, Verdict};

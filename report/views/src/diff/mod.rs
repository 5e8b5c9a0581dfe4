//! The comparison of two profiles, as a table or as JSON.

pub mod json;
pub mod text;

//! The aggregate views of a [`Profile`](crate::profile::Profile).

pub mod classes;
pub mod flame;
pub mod folded;
pub mod graph;
pub mod json;
pub mod keys;
pub mod order;
pub mod rows;
pub mod text;

pub use rows::{Grouping, Parent};

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

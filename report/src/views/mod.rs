//! The aggregate views of a [`Profile`](crate::profile::Profile).

mod classes;
pub mod folded;
pub mod graph;
pub mod json;
pub mod keys;
mod order;
mod rows;
pub mod text;

pub use rows::{Grouping, Parent};

fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

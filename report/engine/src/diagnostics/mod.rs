//! What a result lacks, why, and what to do about it. `findings` gathers the facts, and `wording` words them.

mod findings;
mod kinds;
mod wording;

pub use findings::{Findings, Unnamed};
pub use kinds::{Diagnostic, StackFlaw, WhyUnnamed};
pub use wording::share;

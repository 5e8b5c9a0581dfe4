//! What a result lacks, why, and what to do about it. `findings` gathers the facts, and `wording` words them.

mod findings;
mod kinds;
mod wording;

pub use findings::{Findings, Unnamed, matters};
pub use kinds::{Diagnostic, StackFlaw, WhyEmpty, WhyUnnamed};
pub use wording::share;

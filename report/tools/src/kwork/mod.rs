//! The kernel's own work: how long interrupts, softirqs and work items ran, and how long they waited.
//!
//! `events` decodes the tracepoints, `works` names what ran, and `tracker` pairs raises, begins and ends.
//! `table` and `timehist` are two views of those pairs.

mod events;
mod table;
mod timehist;
mod tracker;
mod works;

pub use events::Class;
use perfpipe_engine::TimeRanges;
pub use table::{SortKey, Table};
pub use timehist::Timehist;

use crate::Cpus;

/// What all views are told.
#[derive(Debug)]
pub struct Options {
    /// Empty for all that the recording has.
    pub classes: Vec<Class>,
    /// Only what began on these counts.
    pub cpus: Cpus,
    /// Only the work of this name counts.
    pub name: Option<String>,
    /// Only the work in this span counts.
    pub time: TimeRanges,
    /// Whether a softirq that is raised again while it waits is timed from the first raise. perf takes the last.
    pub from_first_raise: bool,
}

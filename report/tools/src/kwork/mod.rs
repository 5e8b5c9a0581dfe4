//! The kernel's own work: how long interrupts, softirqs and work items ran, and how long they waited.
//!
//! `events` decodes the tracepoints, `works` names what ran, and `tracker` pairs raises, begins and ends.
//! `table` and `timehist` are two views of those pairs.

mod events;
mod figures;
mod table;
mod timehist;
mod tracker;
mod works;

pub use events::Class;
use perfpipe_common::Cpu;
use perfpipe_engine::TimeSpan;
pub use table::{Measure, SortKey, Table, TableOptions};
pub use timehist::Timehist;

const CANNOT_WRITE: &str = "cannot write the output";

/// What all views are told.
#[derive(Debug)]
pub struct Options {
    /// JSON in place of perf's columns.
    pub is_json: bool,
    /// Empty for all that the recording has.
    pub classes: Vec<Class>,
    /// Sorted. Empty for all.
    pub cpus: Vec<Cpu>,
    /// Only the work of this name counts.
    pub name: Option<String>,
    /// Only the work in this span counts.
    pub time: TimeSpan,
    /// Whether a softirq that is raised again while it waits is timed from the first raise. perf takes the last.
    pub from_first_raise: bool,
}

impl Options {
    fn admits_cpu(&self, cpu: Cpu) -> bool {
        self.cpus.is_empty() || self.cpus.binary_search(&cpu).is_ok()
    }
}

//! What an event's periods measure, as far as its name tells.

use perfpipe_common::event_names::{HEAP, OFF_CPU_TIME, OFF_CPU_WAKERS};
use perfpipe_profile::off_cpu::WALL_CLOCK;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    Time,
    Bytes,
    Count,
}

impl Quantity {
    pub fn of(event: &str) -> Quantity {
        match event.split([':', '/']).next().unwrap_or_default() {
            "cpu-clock" | "task-clock" | WALL_CLOCK | OFF_CPU_TIME | OFF_CPU_WAKERS => Quantity::Time,
            name if HEAP.contains(&name) => Quantity::Bytes,
            _ => Quantity::Count,
        }
    }

    /// As pprof calls it.
    pub fn unit(self) -> &'static str {
        match self {
            Quantity::Time => "nanoseconds",
            Quantity::Bytes => "bytes",
            Quantity::Count => "count",
        }
    }
}

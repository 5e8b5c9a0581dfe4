//! The scheduler's events: how long threads ran, slept and waited for a CPU.
//!
//! `events` decodes them, and `tracker` pairs them. `latency` and `timehist` are two views of those pairs.

mod events;
mod latency;
mod tasks;
mod timehist;
mod tracker;

pub use latency::{Latency, LatencyFlags};
pub use timehist::{Timehist, TimehistFlags};

//! Shows what a recording holds, in perf's words, without opening any binary.

mod attr;
pub mod build_ids;
mod describe;
mod dump;
pub mod events;
pub(crate) mod hardware;
mod header;
mod stats;
mod tasks;
mod topology;

use std::fmt;

pub(crate) use describe::describe;
pub use dump::dump;
pub use header::header;
pub use stats::stats;
pub use tasks::tasks;

/// A number as C's `%#x` shows it: zero has no prefix.
struct Hex(u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("0") } else { write!(f, "{:#x}", self.0) }
    }
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Rising numbers as a list such as `0-3,8`.
fn ranges(numbers: impl IntoIterator<Item = u64>) -> String {
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    joined(runs, ",")
}

//! Shows what a recording holds, in perf's words, without opening any binary.

mod attr;
pub mod build_ids;
mod describe;
mod dump;
pub mod events;
mod header;
mod stats;
mod topology;

use std::fmt;

pub use describe::describe;
pub use dump::dump;
pub use header::header;
pub use stats::stats;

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
    let mut runs: Vec<(u64, u64)> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(number) => *last = number,
            _ => runs.push((number, number)),
        }
    }
    let run =
        |(first, last): (u64, u64)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    joined(runs.into_iter().map(run), ",")
}

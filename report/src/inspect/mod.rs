//! Shows what a recording holds, in perf's words, without resolving any address.

mod describe;
mod header;

pub use describe::describe;
pub use header::header;

use std::fmt;

/// A number as C's `%#x` shows it: zero has no prefix.
struct Hex(u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.pad("0") } else { f.pad(&format!("{:#x}", self.0)) }
    }
}

//! What the tests in `suite` share. A test makes a [`Scratch`] folder, builds a program of `programs`
//! into it, runs [`Tool`]s there, and compares what they print as [`Counts`].
//!
//! Everything here reports trouble by panicking, which fails the test that called it.

mod counts;
pub mod guest;
mod job;
mod known;
pub mod needs;
mod outcome;
mod outline;
mod programs;
pub mod released;
mod scratch;
mod script;
mod table;
pub mod tolerated;
mod tool;

pub use counts::Counts;
pub use job::{Job, Running};
pub use known::{Known, Verdict};
pub use outcome::Outcome;
pub use outline::parse_outline;
pub use scratch::Scratch;
pub use script::{parse_folded, parse_script, parse_script_stacks};
pub use table::{Row, Table};
pub use tool::Tool;

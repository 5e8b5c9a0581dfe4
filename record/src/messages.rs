//! What the recorder says on standard error.

use std::fmt::Display;
use std::io::{self, Write};

/// How much to say besides errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

impl Verbosity {
    pub fn note(self, text: impl Display) {
        if self >= Verbosity::Normal {
            say(text);
        }
    }

    pub fn detail(self, text: impl Display) {
        if self >= Verbosity::Verbose {
            say(text);
        }
    }

    /// Passes on what another stage said, which names its own source.
    pub fn relay(self, text: &[u8]) {
        if self >= Verbosity::Normal {
            _ = io::stderr().write_all(text);
        }
    }
}

/// Prints what a command of `--control` asked for.
pub fn answer(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Prints an error and its causes as one message.
pub fn print_error(error: &anyhow::Error) {
    say(format_args!("{error:#}"));
}

/// One write, because the workload shares the stream. A closed stream must not cost the recording.
fn say(text: impl Display) {
    _ = io::stderr().write_all(format!("perfpipe record: {text}\n").as_bytes());
}

/// With commas between them, as `-p` and `-t` take them.
pub fn id_list(ids: &[impl ToString]) -> String {
    Vec::from_iter(ids.iter().map(ToString::to_string)).join(",")
}

/// A number of bytes, in the unit that suits it.
pub fn size(bytes: u64) -> String {
    if bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1 << 10))
    } else {
        format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
    }
}

//! `perfpipe batch`: turns a folder of recordings into one profile, as Slurm jobs or on local cores.
//!
//! Each task leaves one part, under a name that stands for all that went into it. A part appears whole or
//! not at all, and the sum reads exactly the parts of its plan. So the files are the only state: a task may
//! be killed, or run twice, at any moment.

mod cli;
mod parts;
mod plan;
mod recordings;
mod slurm;
mod sum;
mod task;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

pub use cli::Command;
pub use sum::AddUp;

/// The same in every process of one build. Should another build differ, work is only done again.
fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy, Debug)]
struct Voice {
    is_quiet: bool,
}

impl Voice {
    const ALOUD: Voice = Voice { is_quiet: false };

    fn say(self, message: impl AsRef<str>) {
        if !self.is_quiet {
            _ = writeln!(io::stderr(), "perfpipe batch: {}", message.as_ref());
        }
    }
}

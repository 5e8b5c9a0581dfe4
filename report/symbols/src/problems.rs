//! What went wrong with the debug information of a binary that did load.

use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use perfpipe_common::text::printable_path;

/// Each reads as what follows the binary's path in a sentence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Problem {
    /// It was written after the recording, so it may be another build.
    #[error(
        "is newer than the recording, which has no build id for it, so its names and stacks may be wrong; record again"
    )]
    NewerThanRecording,
    /// Its symbol table does not parse.
    #[error("has a damaged symbol table, so names are missing; build or install it again")]
    DamagedSymbols,
    /// It is a Go binary whose own tables do not parse.
    #[error(
        "has Go tables that are damaged or of an unknown release, so names are missing; build it with Go 1.18 or later, or without -s"
    )]
    UnreadableGoTables,
    /// Some name is beyond the demangler's limits.
    #[error(
        "has names that are too long or too deeply nested to demangle; they are shown as the linker has them"
    )]
    OverlongName,
    /// Its DWARF does not parse.
    #[error(
        "has damaged debug information, so inlined calls and lines are missing; build or install it again"
    )]
    DamagedDebugInfo,
    /// The debug file at this path will not do.
    #[error("has a debug file that was not used: {} {}; install the one of this build", printable_path(.0), .1)]
    UnfitDebugFile(PathBuf, Unfit),
    /// The `.dwo` file at this path is missing.
    #[error(
        "lacks inlined calls, because its split debug file {} was not found; put that or a .dwp package next to the binary",
        printable_path(.0)
    )]
    NoSplitFile(PathBuf),
    /// The `.dwo` file at this path, or its package, will not do.
    #[error(
        "lacks inlined calls, because its split debug file {} or its .dwp package is damaged or from another build; use those of this build",
        printable_path(.0)
    )]
    OtherSplitFile(PathBuf),
    /// The file of DWARF that it shares with other binaries will not do.
    #[error(
        "lacks the names of inlined calls, because its dwz file {} {}; install the one of this build",
        printable_path(.0), .1
    )]
    NoSupplement(PathBuf, Unfit),
    /// Servers are named, but the client is not installed.
    #[error(
        "was not looked up in DEBUGINFOD_URLS, because debuginfod-find cannot be run; install the package debuginfod"
    )]
    NoDebuginfodClient,
    /// With what the client said.
    #[error("got no files from DEBUGINFOD_URLS: {0}; check that variable, or unset it")]
    DebuginfodFailed(String),
}

/// Why a file cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unfit {
    /// There is nothing at its path.
    #[error("was not found")]
    NotFound,
    /// It cannot be opened and mapped.
    #[error("is not a regular file that can be read")]
    Unreadable,
    /// It does not parse.
    #[error("is damaged or is not ELF")]
    NotElf,
    /// It does not match the binary that it is for.
    #[error("is from another build")]
    OtherBuild,
    /// It was given as the kernel, and is stripped or is no kernel.
    #[error("lacks the kernel's symbols")]
    NoSymbols,
}

/// One problem of each kind: a program may miss thousands of split files for one reason.
#[derive(Debug, Default)]
pub struct Problems(Mutex<Vec<Problem>>);

impl Problems {
    /// The least of a kind is kept, so that the order in which workers come does not show.
    pub fn note(&self, problem: Problem) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.push(problem);
        known.sort();
        known.dedup_by_key(|problem| discriminant(&*problem));
    }

    pub fn all(&self) -> Vec<Problem> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

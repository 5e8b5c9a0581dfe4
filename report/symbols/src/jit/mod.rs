//! The two files in which a JIT names its code: a perf map, and a jitdump.
//!
//! Both may still grow, so they are read piece by piece and never mapped.

mod dump;
mod files;
mod lines;
mod map;

pub use dump::{CodeChange, JitDump};
pub use files::{JitFile, JitProcess, JitSearch};
pub use map::PerfMap;

use crate::SymbolIndex;

/// A longer line of a map is skipped, and a longer name in a dump is cut.
const LONGEST_NAME: u64 = 1 << 16;

/// Why generated code has no names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum JitTrouble {
    /// There is no perf map.
    #[error(
        "the JIT left no such file; record with `perfpipe record -g`, which reads node, Java and .NET by itself, \
         or have the JIT write a perf map, and copy a container's map there before the container ends"
    )]
    NoMap,
    /// The jitdump that the process mapped is not there.
    #[error("the file was not found; put it back, or beneath the folder of --symfs")]
    NoDump,
    /// The file cannot be trusted.
    #[error("the file belongs neither to you nor to the process's user: pass -f to read it anyway")]
    OtherOwner,
    /// It is not opened, because that could block or lead elsewhere.
    #[error("it is a symlink, a FIFO, a device or a folder; put the JIT's own file there")]
    NotRegular,
    /// With the system's error.
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    /// It has lines, and none is a map's.
    #[error("no line of the file has the form START SIZE NAME, with both numbers in hex")]
    NotMap,
    /// Its header is not a jitdump's.
    #[error("the file is damaged or is not a jitdump")]
    NotDump,
    /// It ends within a record.
    #[error("the file is cut short; let the program exit by itself, so that it writes the rest")]
    CutShort,
    /// The dump's times cannot be compared with those of the samples.
    #[error(
        "several functions had those addresses, and only the JIT's clock can tell which: record with -k mono"
    )]
    Ambiguous,
    /// The names are in a jitdump, which has a trouble of its own.
    #[error("its names are in {path}, but {trouble}")]
    InDump {
        /// That of the dump, ready to be shown.
        path: String,
        /// What is wrong with it.
        trouble: Box<JitTrouble>,
    },
}

impl From<std::io::Error> for JitTrouble {
    fn from(error: std::io::Error) -> JitTrouble {
        JitTrouble::Unreadable(error.to_string())
    }
}

/// Functions in the order of their file.
#[derive(Debug, Default)]
struct Functions {
    starts: Vec<u64>,
    /// Where each name ends in `names`.
    name_ends: Vec<usize>,
    names: Vec<u8>,
}

impl Functions {
    fn push(&mut self, start: u64, name: &[u8]) -> SymbolIndex {
        self.starts.push(start);
        self.names.extend_from_slice(name);
        self.name_ends.push(self.names.len());
        SymbolIndex(self.starts.len() as u32 - 1)
    }

    fn name(&self, index: SymbolIndex) -> &[u8] {
        let index = index.0 as usize;
        let start = index.checked_sub(1).map_or(0, |before| self.name_ends[before]);
        &self.names[start..self.name_ends[index]]
    }
}

fn hex(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

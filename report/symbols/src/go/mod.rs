//! The tables that Go's runtime keeps for its own tracebacks, and that stripping leaves in place: the names,
//! lines, inlined calls and frame sizes of Go functions.

mod function;
mod locate;
mod runs;

pub use self::function::GoFunction;
pub(crate) use self::locate::is_go;
use crate::LinkAddr;
use crate::bytes::Bytes;
use crate::table::{Binding, Entry, SymbolTable};

/// Each layout is named for the release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    Go116,
    Go118,
    Go120,
}

/// The tables of one 64-bit, little-endian binary. Each part reaches to the end of its segment.
#[derive(Debug)]
pub(crate) struct GoTables {
    layout: Layout,
    /// The size of the shortest instruction, in which runs of code are measured.
    instruction_size: u64,
    count: usize,
    /// What the functions' addresses count from.
    text: u64,
    names: Bytes,
    /// For each unit's number of a file, where its path is in `paths`.
    files: Bytes,
    paths: Bytes,
    runs: Bytes,
    /// For each function its start and where its description is. The descriptions follow.
    functions: Bytes,
    /// What holds the lists of inlined calls, with the number by which functions refer to its first byte.
    inlined: Option<(u64, Bytes)>,
}

impl GoTables {
    pub fn function_at(&self, address: LinkAddr) -> Option<GoFunction<'_>> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.start(middle)? <= address { (middle + 1, high) } else { (low, middle) };
        }
        self.function(low.checked_sub(1)?).filter(|function| address < function.limit)
    }

    /// Adds the functions that have no symbol yet. `table` must be sorted.
    pub fn add_symbols(&self, table: &mut SymbolTable) {
        let strings = table.add_strings(self.names.clone());
        let is_listed = |start| table.find(start).is_some_and(|symbol| table.is_within_size(symbol, start));
        let entry = |function: GoFunction<'_>| {
            Some(Entry {
                start: function.start.0,
                end: function.end().0,
                sized: true,
                binding: Binding::Global,
                strings,
                name: function.name_offset().filter(|_| !function.name().is_empty())?,
            })
        };
        let unlisted = (0..self.count).filter(|&index| self.start(index).is_some_and(|at| !is_listed(at)));
        let entries: Vec<_> = unlisted.filter_map(|index| entry(self.function(index)?)).collect();
        table.extend(entries);
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let description = self.functions.get(self.listed(2 * index + 1)?.try_into().ok()?..)?;
        GoFunction::new(self, self.start(index)?..self.start(index + 1)?, description)
    }

    /// One past the last function, it gives the end of that.
    fn start(&self, index: usize) -> Option<LinkAddr> {
        self.text.checked_add(self.listed(2 * index)?).map(LinkAddr)
    }

    fn listed(&self, position: usize) -> Option<u64> {
        match self.layout {
            Layout::Go116 => u64_at(&self.functions, 8 * position),
            _ => u32_at(&self.functions, 4 * position).map(u64::from),
        }
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

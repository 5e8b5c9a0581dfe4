//! One unit's table of source lines.

use std::ops::Range;

use gimli::Result;

use super::sections::Slice;
use super::spans::Spans;
use super::units::{Unit, Value};

/// `PATH_MAX`. Files share the strings that their paths are made of, so a longer one could fill memory.
const LONGEST_PATH: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

#[derive(Debug)]
pub struct Lines {
    rows: Vec<Row>,
    /// Each run of code without gaps, and the bounds of its rows.
    sequences: Spans<(usize, usize)>,
    files: Vec<Option<Vec<u8>>>,
}

impl Lines {
    /// `None` if the unit has no table.
    pub fn read<'a>(
        unit: &Unit<'a>,
        section: Slice<'a>,
        text: impl Fn(Value<'a>) -> Option<&'a [u8]>,
    ) -> Result<Option<Lines>> {
        let Some(offset) = unit.root.lines else { return Ok(None) };
        let address_size = unit.raw.header.address_size();
        let mut program = gimli::DebugLine::from(section).program(offset, address_size, None, None)?.rows();
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::<(Range<u64>, _)>::new(), 0);
        while let Some((_, row)) = program.next_row()? {
            if row.end_sequence() {
                sequences
                    .extend(rows.get(first).map(|start| (start.address..row.address(), (first, rows.len()))));
                first = rows.len();
                continue;
            }
            if rows[first..].last().is_some_and(|last| last.address == row.address()) {
                rows.pop();
            }
            rows.push(Row {
                address: row.address(),
                file: row.file_index().try_into().unwrap_or(u32::MAX),
                line: row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0),
            });
        }

        let header = program.header();
        let built_in = unit.attribute(&[gimli::DW_AT_comp_dir]).and_then(&text);
        let path = |index| {
            let file = header.file(index)?;
            // Folder 0 is the one that the compiler ran in.
            let folder = file.directory(header).filter(|_| file.directory_index() != 0 || built_in.is_none());
            joined([built_in, folder.and_then(&text), Some(text(file.path_name())?)])
        };
        let files = (0..=header.file_names().len() as u64).map(path).collect();
        rows.shrink_to_fit();
        Ok(Some(Lines { rows, sequences: Spans::new(sequences), files }))
    }

    /// The number of the file, and the line or 0.
    pub fn at(&self, address: u64) -> Option<(u64, u32)> {
        let (first, end) = self.sequences.covering(address).next()?;
        let rows = &self.rows[first..end];
        let row = rows[rows.partition_point(|row| row.address <= address).checked_sub(1)?];
        Some((row.file.into(), row.line))
    }

    pub fn file(&self, number: u64) -> Option<Vec<u8>> {
        self.files.get(usize::try_from(number).ok()?)?.clone()
    }
}

fn joined(parts: [Option<&[u8]>; 3]) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    for part in parts.into_iter().flatten() {
        if part.starts_with(b"/") {
            path.clear();
        } else if path.last().is_some_and(|&last| last != b'/') {
            path.push(b'/');
        }
        if path.len() + part.len() > LONGEST_PATH {
            return None;
        }
        path.extend(part);
    }
    Some(path)
}

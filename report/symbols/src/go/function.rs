//! What Go's tables say of one function.

use std::ops::Range;

use super::runs::Runs;
use super::{GoTables, Layout, u32_at, u64_at};
use crate::table::c_string_at;
use crate::{LinkAddr, SourceFrame};

/// The fields of a description, by their distance from the first one after the function's address.
const NAME: usize = 0;
const FRAME_SIZES: usize = 12;
const FILES: usize = 16;
const LINES: usize = 20;
const RUN_COUNT: usize = 24;
const UNIT: usize = 28;
const START_LINE: usize = 32;
/// Positions in the two lists that follow the fields: one of further runs, and one of other data.
const INLINED_RUNS: usize = 2;
const INLINED_LIST: usize = 3;

const IS_OUTERMOST: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

/// The same limits as for DWARF.
const DEEPEST: usize = 1024;
const LONGEST_TEXT: usize = 1 << 16;

/// One function in the tables that Go's runtime keeps, even in a stripped binary.
#[derive(Clone, Copy, Debug)]
pub struct GoFunction<'a> {
    tables: &'a GoTables,
    /// Its entry point.
    pub start: LinkAddr,
    /// Where the next function starts.
    pub(super) limit: LinkAddr,
    fields: &'a [u8],
    flags: u8,
    data_count: u8,
    lists: &'a [u8],
}

/// A function that was inlined, and an instruction that has the file and line of its call.
struct InlinedCall {
    name: u32,
    site: LinkAddr,
    start_line: Option<u32>,
}

impl<'a> GoFunction<'a> {
    pub(super) fn new(tables: &'a GoTables, range: Range<LinkAddr>, description: &'a [u8]) -> Option<Self> {
        let (address_size, size) = match tables.layout {
            Layout::Go116 => (8, 36),
            Layout::Go118 => (4, 36),
            Layout::Go120 => (4, 40),
        };
        let (fields, lists) = description.get(address_size..)?.split_at_checked(size)?;
        let &[flags, _, data_count] = fields.last_chunk()?;
        Some(GoFunction { tables, start: range.start, limit: range.end, fields, flags, data_count, lists })
    }

    /// With its package, such as `main.work`. It is empty if the tables are damaged.
    pub fn name(&self) -> &'a [u8] {
        self.name_offset().map_or(&[], |offset| c_string_at(&self.tables.names, offset))
    }

    /// Whether a stack starts with it.
    pub fn is_outermost(&self) -> bool {
        self.flags & IS_OUTERMOST != 0
    }

    /// Whether it moves the stack pointer in a way that its frame sizes do not follow.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flags & WRITES_STACK_POINTER != 0
    }

    /// How far the stack pointer is below where it was on entry. The oldest layout may lack the flags that
    /// say when this can be trusted, and so gives nothing.
    pub fn frame_size(&self, address: LinkAddr) -> Option<i32> {
        self.runs(FRAME_SIZES).filter(|_| self.tables.layout > Layout::Go116)?.value_at(address)
    }

    pub(super) fn name_offset(&self) -> Option<u32> {
        u32_at(self.fields, NAME)
    }

    /// Where its code ends and padding starts.
    pub(super) fn end(&self) -> LinkAddr {
        // Each run has at least one instruction, unless it is damaged.
        let most = self.limit.0.saturating_sub(self.start.0) as usize;
        let last = self.runs(FRAME_SIZES).and_then(|runs| runs.take(most).last());
        last.map_or(self.limit, |(end, _)| end.min(self.limit))
    }

    /// Innermost first. `None` for code without lines, such as C that Go's linker has put among its own.
    pub(crate) fn frames(&self, mut address: LinkAddr, with_lines: bool) -> Option<Vec<SourceFrame>> {
        self.runs(LINES)?;
        let frame = |name, address, start_line: Option<u32>| SourceFrame {
            function_start: start_line.filter(|_| with_lines && self.tables.layout >= Layout::Go120),
            function: text(&self.tables.names, name),
            file: with_lines.then(|| self.file(address)).flatten(),
            line: with_lines.then(|| self.line(address)).flatten(),
        };
        let mut frames = Vec::new();
        while let Some(index) = self.inlined_index(address) {
            let call = self.inlined_call(self.tables.inlined.as_ref()?, index)?;
            frames.push(frame(call.name, address, call.start_line));
            address = Some(call.site).filter(|_| frames.len() <= DEEPEST)?;
        }
        frames.push(frame(self.name_offset()?, address, u32_at(self.fields, START_LINE)));
        Some(frames)
    }

    /// Whether its first inlined call makes sense if the lists are in `data`. `None` if it has no such call.
    pub(super) fn fits(&self, data: &(u64, crate::Bytes)) -> Option<bool> {
        self.inlined_list()?;
        Some(self.inlined_call(data, 0).is_some_and(|call| {
            let before_name = call.name.checked_sub(1).and_then(|at| self.tables.names.get(at as usize));
            before_name == Some(&0) && self.inlined_index(call.site).is_none()
        }))
    }

    fn line(&self, address: LinkAddr) -> Option<u32> {
        self.runs(LINES)?.value_at(address)?.try_into().ok().filter(|&line| line > 0)
    }

    fn file(&self, address: LinkAddr) -> Option<Vec<u8>> {
        let number = u32_at(self.fields, UNIT)?.checked_add_signed(self.runs(FILES)?.value_at(address)?)?;
        text(&self.tables.paths, u32_at(&self.tables.files, 4 * number as usize)?)
    }

    fn inlined_index(&self, address: LinkAddr) -> Option<usize> {
        let has_runs = u32_at(self.fields, RUN_COUNT)? as usize > INLINED_RUNS;
        let offset = u32_at(self.lists, 4 * INLINED_RUNS).filter(|_| has_runs)?;
        self.runs_at(offset)?.value_at(address)?.try_into().ok()
    }

    fn inlined_list(&self) -> Option<u64> {
        let data = self.lists.get(4 * u32_at(self.fields, RUN_COUNT)? as usize..)?;
        let list = if self.tables.layout == Layout::Go116 {
            let padding = (self.tables.functions.len() - data.len()) % 8;
            u64_at(data, padding + 8 * INLINED_LIST).filter(|&address| address != 0)
        } else {
            u32_at(data, 4 * INLINED_LIST).filter(|&offset| offset != u32::MAX).map(u64::from)
        };
        list.filter(|_| usize::from(self.data_count) > INLINED_LIST)
    }

    fn inlined_call(&self, (first, data): &(u64, crate::Bytes), index: usize) -> Option<InlinedCall> {
        let (size, name_at) = if self.tables.layout == Layout::Go120 { (16, 4) } else { (20, 12) };
        let list = data.get(self.inlined_list()?.checked_sub(*first)?.try_into().ok()?..)?;
        let fields = list.get(index.checked_mul(size)? + name_at..)?;
        let site = LinkAddr(self.start.0.checked_add(u32_at(fields, 4)?.into())?);
        Some(InlinedCall { name: u32_at(fields, 0)?, site, start_line: u32_at(fields, 8) })
            .filter(|_| site < self.limit)
    }

    fn runs(&self, field: usize) -> Option<Runs<'a>> {
        self.runs_at(u32_at(self.fields, field)?)
    }

    fn runs_at(&self, offset: u32) -> Option<Runs<'a>> {
        let bytes = self.tables.runs.get(offset as usize..).filter(|_| offset != 0)?;
        Some(Runs::new(bytes, self.start, self.tables.instruction_size))
    }
}

fn text(strings: &[u8], offset: u32) -> Option<Vec<u8>> {
    let text = c_string_at(strings, offset);
    (!text.is_empty()).then(|| text[..text.len().min(LONGEST_TEXT)].to_vec())
}

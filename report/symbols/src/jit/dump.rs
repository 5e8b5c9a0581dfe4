//! A jitdump: a log of the code that a JIT loaded and moved, with times.
//!
//! A function is known by the place of its code in the file, which stays the same when it moves.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::HashMap;
use perfpipe_common::{ByteOrder, Cursor, Timestamp, VirtAddr};

use super::{Functions, JitFile, JitProcess, JitSearch, JitTrouble, LONGEST_NAME, lines};
use crate::{ImageOffset, LinkAddr, MachineCode, Processor, SourceFrame, Symbol, SymbolIndex};

const FILE_HEADER: usize = 40;
const RECORD_HEADER: usize = 16;
/// What a load has between its header and its name.
const LOAD_FIELDS: u64 = 40;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const LINE_TABLE: u32 = 2;
const UNWIND_TABLE: u32 = 4;
/// What V8 pads its header with. It counts the addresses of its lines from the start of an ELF file that has the code
/// after its header, as older versions of `perf inject` made them.
const V8_PADDING: u32 = 0xdead_beef;
const V8_BIAS: u64 = 0x40;
/// A larger table of one function is not read.
const LARGEST_TABLE: u64 = 16 << 20;
/// The times count processor cycles.
const FLAG_ARCH_TIMESTAMP: u64 = 1;

/// A function comes to lie at an address.
#[derive(Clone, Copy, Debug)]
pub struct CodeChange {
    /// From when on, by the JIT's clock.
    pub time: Timestamp,
    /// Its address in the process.
    pub start: VirtAddr,
    /// In bytes.
    pub size: u64,
    /// The offset by which the dump knows the function.
    pub code: ImageOffset,
    /// Where it was until now.
    pub moved_from: Option<VirtAddr>,
}

/// A jitdump: generated functions with their code, and when each lay where.
#[derive(Debug)]
pub struct JitDump {
    file: Option<JitFile>,
    /// Known once the header has been read.
    order: Option<ByteOrder>,
    counts_cycles: bool,
    processor: Processor,
    /// Where the next record starts.
    position: u64,
    trouble: Option<JitTrouble>,
    /// Their starts are offsets, and rise.
    functions: Functions,
    ends: Vec<u64>,
    /// For each function whose code is in the file, where that was first loaded.
    loaded_at: Vec<Option<VirtAddr>>,
    /// The function that last came to start at each address. Moves are matched by this, because not every
    /// JIT numbers its functions.
    by_address: HashMap<VirtAddr, SymbolIndex>,
    /// Where the tables of each function are in the file, by the kind of their record.
    tables: HashMap<(u32, u32), Range<u64>>,
    /// Tables of lines that wait for their function, by its address. Threads of a JIT write in turns.
    early_lines: HashMap<VirtAddr, Range<u64>>,
    line_bias: u64,
}

impl JitDump {
    /// Nothing is read until [`read_on`](Self::read_on).
    pub fn find(search: &JitSearch, process: JitProcess, path: &Path) -> JitDump {
        JitDump {
            file: search.dump(process, path),
            order: None,
            counts_cycles: false,
            processor: Processor::Other,
            position: 0,
            trouble: None,
            functions: Functions::default(),
            ends: Vec::new(),
            loaded_at: Vec::new(),
            by_address: HashMap::default(),
            tables: HashMap::default(),
            early_lines: HashMap::default(),
            line_bias: 0,
        }
    }

    /// The changes that the file has gained, in its own order.
    pub fn read_on(&mut self) -> Vec<CodeChange> {
        let mut changes = Vec::new();
        self.trouble = match self.read_records(&mut changes) {
            // A file that goes away after it was read has cost nothing.
            Err(JitTrouble::Unreadable(_)) if self.position > 0 => None,
            result => result.err(),
        };
        changes
    }

    /// Why the last read stopped early.
    pub fn trouble(&self) -> Option<&JitTrouble> {
        self.trouble.as_ref()
    }

    /// `None` if nothing could be read.
    pub fn file(&self) -> Option<&JitFile> {
        self.file.as_ref().filter(|_| self.order.is_some())
    }

    /// Whether the times are in nanoseconds.
    pub fn has_clock_times(&self) -> bool {
        !self.counts_cycles
    }

    /// One more than the largest [`SymbolIndex`].
    pub fn function_count(&self) -> usize {
        self.ends.len()
    }

    /// The symbol's start is an offset too.
    pub fn function_at(&self, offset: ImageOffset) -> Option<Symbol> {
        let index = self.functions.starts.partition_point(|&start| start <= offset.0).checked_sub(1)?;
        let symbol =
            Symbol { index: SymbolIndex(index as u32), start: LinkAddr(self.functions.starts[index]) };
        (offset.0 < self.ends[index]).then_some(symbol)
    }

    /// As the JIT wrote it.
    pub fn name(&self, index: SymbolIndex) -> &[u8] {
        self.functions.name(index)
    }

    /// The offset just past the function's code.
    pub fn end(&self, index: SymbolIndex) -> ImageOffset {
        ImageOffset(self.ends[index.0 as usize])
    }

    /// The function that starts at an address, as far as the file has been read.
    pub fn function_loaded_at(&self, address: VirtAddr) -> Option<Symbol> {
        let index = *self.by_address.get(&address)?;
        Some(Symbol { index, start: LinkAddr(self.functions.starts[index.0 as usize]) })
    }

    /// The code of the function at `offset`. `None` if the JIT left it out.
    pub fn code(&self, offset: ImageOffset) -> Result<Option<MachineCode>, JitTrouble> {
        let Some(Symbol { index, start }) = self.function_at(offset) else { return Ok(None) };
        let Some(address) = self.loaded_at[index.0 as usize] else { return Ok(None) };
        let mut bytes = vec![0; (self.end(index).0 - start.0) as usize];
        self.file.as_ref().ok_or(JitTrouble::NoDump)?.open()?.read_exact_at(&mut bytes, start.0)?;
        Ok(Some(MachineCode { processor: self.processor, start: LinkAddr(address.0), bytes }))
    }

    /// The line of source that the code at `offset` was made of.
    pub fn line_at(&self, offset: ImageOffset) -> Option<SourceFrame> {
        let (table, into) = self.table(LINE_TABLE, offset)?;
        lines::line_at(Cursor::new(&table, self.order?), into, self.line_bias)
    }

    /// The `.eh_frame` of the function at `offset`, and how far into that function the offset is.
    pub fn unwind_table_at(&self, offset: ImageOffset) -> Option<(Vec<u8>, u64)> {
        let (table, into) = self.table(UNWIND_TABLE, offset)?;
        let mut fields = Cursor::new(&table, self.order.filter(|&order| order == ByteOrder::Little)?);
        // An index of the entries follows them.
        let (size, index_size, _mapped_size) = (fields.u64()?, fields.u64()?, fields.u64()?);
        Some((fields.bytes(size.checked_sub(index_size)?)?.to_vec(), into))
    }

    fn table(&self, kind: u32, offset: ImageOffset) -> Option<(Vec<u8>, u64)> {
        let function = self.function_at(offset)?;
        let place =
            self.tables.get(&(kind, function.index.0)).filter(|it| it.end - it.start <= LARGEST_TABLE)?;
        let mut table = vec![0; (place.end - place.start) as usize];
        self.file.as_ref()?.open().ok()?.read_exact_at(&mut table, place.start).ok()?;
        Some((table, offset.0 - function.start.0))
    }

    fn read_records(&mut self, changes: &mut Vec<CodeChange>) -> Result<(), JitTrouble> {
        let mut file = self.file.as_ref().ok_or(JitTrouble::NoDump)?.open()?;
        let length = file.metadata()?.len();
        let order = match self.order {
            Some(order) => order,
            None if length < FILE_HEADER as u64 => return Err(JitTrouble::CutShort),
            None => {
                let mut header = [0; FILE_HEADER];
                file.rewind()?;
                file.read_exact(&mut header)?;
                self.take_header(&header).ok_or(JitTrouble::NotDump)?
            }
        };
        file.seek(SeekFrom::Start(self.position))?;
        let (mut reader, mut body) = (BufReader::with_capacity(1 << 16, file), Vec::new());
        while self.position != length {
            let left = length.saturating_sub(self.position);
            if left < RECORD_HEADER as u64 {
                return Err(JitTrouble::CutShort);
            }
            let mut header = [0; RECORD_HEADER];
            reader.read_exact(&mut header)?;
            let (kind, size, time) = record_header(Cursor::new(&header, order)).ok_or(JitTrouble::NotDump)?;
            let body_size = size.checked_sub(RECORD_HEADER as u64).ok_or(JitTrouble::NotDump)?;
            if size > left {
                return Err(JitTrouble::CutShort);
            }
            let wanted = body_size.min(if kind <= CODE_MOVE { LOAD_FIELDS + LONGEST_NAME } else { 8 });
            body.resize(wanted as usize, 0);
            reader.read_exact(&mut body)?;
            reader.seek_relative((body_size - wanted) as i64)?;
            let place = self.position + RECORD_HEADER as u64..self.position + size;
            match (kind, Cursor::new(&body, order).u64()) {
                (LINE_TABLE, Some(start)) => _ = self.early_lines.insert(VirtAddr(start), place),
                // It names no function, and is for the next.
                (UNWIND_TABLE, _) => _ = self.tables.insert((kind, self.ends.len() as u32), place),
                _ => {}
            }
            changes.extend(match kind {
                CODE_LOAD => self.load(Cursor::new(&body, order), time, self.position + size),
                CODE_MOVE => self.relocate(Cursor::new(&body, order), time),
                _ => None,
            });
            self.position += size;
        }
        Ok(())
    }

    fn take_header(&mut self, header: &[u8]) -> Option<ByteOrder> {
        let order = match header.get(..4)? {
            b"DTiJ" => ByteOrder::Little,
            b"JiTD" => ByteOrder::Big,
            _ => return None,
        };
        let size = Cursor::new(header.get(8..)?, order).u32().filter(|&size| size as usize >= FILE_HEADER)?;
        let machine = Cursor::new(header.get(12..)?, order).u32()?;
        self.processor =
            machine.try_into().map_or(Processor::Other, |number| Processor::of(object::elf::Machine(number)));
        self.line_bias = if Cursor::new(header.get(16..)?, order).u32()? == V8_PADDING { V8_BIAS } else { 0 };
        self.counts_cycles = Cursor::new(header.get(32..)?, order).u64()? & FLAG_ARCH_TIMESTAMP != 0;
        (self.position, self.order) = (size.into(), Some(order));
        self.order
    }

    fn load(&mut self, mut fields: Cursor<'_>, time: Timestamp, record_end: u64) -> Option<CodeChange> {
        let (_task, _vma) = (fields.u64()?, fields.u64()?);
        let (start, size, _number) = (VirtAddr(fields.u64()?), fields.u64()?, fields.u64()?);
        let name = fields.c_string();
        let in_file = self.position + RECORD_HEADER as u64 + LOAD_FIELDS + name.len() as u64 + 1;
        // A JIT may leave the code out, and still no two functions can share an offset.
        let code = in_file.max(self.ends.last().map_or(0, |end| end + 1));
        let number = self.ends.len() as u32;
        if size == 0 || size > u32::MAX.into() {
            self.tables.remove(&(UNWIND_TABLE, number));
            return None;
        }
        self.tables.extend(self.early_lines.remove(&start).map(|place| ((LINE_TABLE, number), place)));
        self.ends.push(code + size);
        self.loaded_at.push((code == in_file && code + size <= record_end).then_some(start));
        self.by_address.insert(start, self.functions.push(code, name));
        Some(CodeChange { time, start, size, code: ImageOffset(code), moved_from: None })
    }

    fn relocate(&mut self, mut fields: Cursor<'_>, time: Timestamp) -> Option<CodeChange> {
        let (_task, _vma) = (fields.u64()?, fields.u64()?);
        let (old, start) = (VirtAddr(fields.u64()?), VirtAddr(fields.u64()?));
        let Some(function) = self.by_address.remove(&old) else {
            // Code that was never loaded has no name, but it ends whatever was there. No function has
            // an offset beyond the file's.
            let size = fields.u64()?.min(u32::MAX.into());
            return Some(CodeChange { time, start, size, code: ImageOffset(1 << 62), moved_from: None });
        };
        self.by_address.insert(start, function);
        let (code, end) = (self.functions.starts[function.0 as usize], self.ends[function.0 as usize]);
        Some(CodeChange { time, start, size: end - code, code: ImageOffset(code), moved_from: Some(old) })
    }
}

fn record_header(mut fields: Cursor<'_>) -> Option<(u32, u64, Timestamp)> {
    Some((fields.u32()?, fields.u32()?.into(), Timestamp(fields.u64()?)))
}

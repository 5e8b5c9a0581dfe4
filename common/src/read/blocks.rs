//! Reads piped or compressed input as blocks of plain, whole records.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use super::inflate::Inflater;
use super::{PIPE_HEADER_SIZE, Section};
use crate::records::StreamMark;
use crate::{ByteOrder, Fault, FileOffset, FormatError, Metadata, ReadError, Records};

/// A block ends at the first record boundary past this size, or when the input has no more for now.
const BLOCK_SIZE: usize = 1 << 20;

/// Whole, uncompressed records.
#[derive(Debug)]
pub struct Block {
    /// The records, end to end.
    pub bytes: Vec<u8>,
    /// Where they lie in the recording.
    pub offset: FileOffset,
    /// Which file of a folder the records are from. Rounds hold within one file only.
    pub section: usize,
}

impl Block {
    /// Walks them.
    pub fn records(&self, order: ByteOrder) -> Records<'_> {
        Records::new(&self.bytes, self.offset, order)
    }
}

/// Where the bytes come from.
#[derive(Debug)]
enum Source {
    /// With what has arrived.
    Pipe {
        file: File,
        buffer: Vec<u8>,
    },
    Mapped(Section),
}

impl Source {
    fn bytes(&self) -> &[u8] {
        match self {
            Source::Pipe { buffer, .. } => buffer,
            Source::Mapped(section) => section.bytes(),
        }
    }

    /// Drops the first `used` bytes and waits for more. Gives `false` at the end of the input.
    fn refill(&mut self, used: &mut usize) -> io::Result<bool> {
        let Source::Pipe { file, buffer } = self else { return Ok(false) };
        buffer.drain(..std::mem::take(used));
        buffer.reserve(BLOCK_SIZE / 2);
        Ok(retry_on_intr(|| rustix::io::read(&*file, spare_capacity(buffer)))? > 0)
    }

    /// Appends `count` bytes from `used` on to `block`. Gives where the rest starts now.
    fn hand_over(&mut self, used: usize, count: usize, block: &mut Vec<u8>) -> usize {
        // A full pipe's whole buffer becomes the block, and only the start of the next record is copied.
        if let Source::Pipe { buffer, .. } = self
            && (used, block.len()) == (0, 0)
            && count >= (BLOCK_SIZE / 16).max(buffer.len() / 2)
        {
            std::mem::swap(buffer, block);
            buffer.extend(block.drain(count..));
            return 0;
        }
        block.extend_from_slice(&self.bytes()[used..][..count]);
        used + count
    }
}

/// One pipe or file, part of which has been handed out.
#[derive(Debug)]
struct Stream {
    source: Source,
    used: usize,
    /// Where the unused bytes start in the input.
    input_offset: FileOffset,
    /// Where the next block starts in the decompressed input.
    output_offset: FileOffset,
    inflater: Option<Inflater>,
    /// Decompressed bytes that do not make a whole record yet.
    inflated: Vec<u8>,
    unpacked: Arc<AtomicU64>,
    last_mark: Option<StreamMark>,
}

/// Gives the records of a recording a [`Block`] at a time.
///
/// A [`ReadError::Format`] item is damage: it ends its file, and what came before it is sound.
#[derive(Debug)]
pub struct BlockReader {
    streams: VecDeque<Stream>,
    section: usize,
    order: ByteOrder,
    skipped: u64,
    pub(super) expects_end: bool,
    broke_off: Arc<AtomicBool>,
}

impl BlockReader {
    /// How many records at the start of a pipe were of types that only their writer knows.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// For each file, a running count of its compressed records. It outlives the reader.
    pub fn unpacked(&self) -> Vec<Arc<AtomicU64>> {
        self.streams.iter().map(|stream| Arc::clone(&stream.unpacked)).collect()
    }

    /// Becomes true with [`Fault::BrokenOff`]. It outlives the reader.
    pub fn broke_off(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.broke_off)
    }

    /// How many files are still to be read. They come one after another, whatever their times.
    pub fn files(&self) -> usize {
        self.streams.len()
    }

    pub(super) fn of_sections(sections: Vec<Section>, order: ByteOrder) -> BlockReader {
        let streams =
            sections.into_iter().map(|section| Stream::new(section.offset(), Source::Mapped(section)));
        BlockReader {
            streams: streams.collect(),
            section: 0,
            order,
            skipped: 0,
            expects_end: true,
            broke_off: Arc::default(),
        }
    }

    /// Reads the records that stand in for a header from a pipe whose first two words are gone.
    pub(super) fn of_pipe(
        file: File,
        order: ByteOrder,
        prologue: &mut Vec<u8>,
    ) -> Result<(Metadata, BlockReader), ReadError> {
        // The default of 64 KB costs a context switch for every few hundred samples.
        _ = rustix::pipe::fcntl_setpipe_size(&file, BLOCK_SIZE);
        let source = Source::Pipe { file, buffer: Vec::new() };
        let mut stream = Stream::new(FileOffset(PIPE_HEADER_SIZE as u64), source);
        let (mut metadata, mut skipped) = (Metadata::new(order), 0);
        loop {
            let next = Records::new(&stream.source.bytes()[stream.used..], stream.input_offset, order).next();
            match next {
                Some(Ok(record)) => {
                    if !record.kind.is_metadata() || metadata.absorb(&record).is_err() {
                        // ChromiumOS's perf began with records of its own, under numbers that perf took later.
                        if record.kind.is_from_kernel() || !metadata.events.is_empty() {
                            break;
                        }
                        skipped += 1;
                    }
                    prologue.extend_from_slice(record.bytes);
                    stream.used += record.bytes.len();
                    stream.input_offset = stream.input_offset.plus(record.bytes.len());
                }
                Some(Err(FormatError { fault: Fault::Invalid(_), .. })) => break,
                _ => {
                    if !stream.source.refill(&mut stream.used)? {
                        break;
                    }
                }
            }
        }
        if metadata.events.is_empty() {
            return Err(Fault::Truncated("event table").at(stream.input_offset).into());
        }
        stream.output_offset = stream.input_offset;
        let streams = VecDeque::from([stream]);
        Ok((
            metadata,
            BlockReader { streams, section: 0, order, skipped, expects_end: true, broke_off: Arc::default() },
        ))
    }
}

impl Iterator for BlockReader {
    type Item = Result<Block, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_in(Vec::new())
    }
}

impl BlockReader {
    /// The next block, in the memory of an earlier one.
    pub fn next_in(&mut self, mut spare: Vec<u8>) -> Option<Result<Block, ReadError>> {
        spare.clear();
        loop {
            let stream = self.streams.front_mut()?;
            let result = stream.next_block(self.order, std::mem::take(&mut spare));
            if let Ok(Some(bytes)) = result {
                let offset = stream.output_offset;
                stream.output_offset = offset.plus(bytes.len());
                return Some(Ok(Block { bytes, offset, section: self.section }));
            }
            let fault = stream.missing_end().filter(|&fault| match &result {
                Ok(_) => true,
                Err(ReadError::Format(FormatError { fault: Fault::Truncated(_), .. })) => {
                    fault == Fault::BrokenOff
                }
                Err(_) => false,
            });
            let fault = fault.filter(|_| self.expects_end);
            self.broke_off.store(fault == Some(Fault::BrokenOff), Ordering::Relaxed);
            let result = fault.map_or(result, |fault| Err(fault.at(stream.input_offset).into()));
            self.streams.pop_front();
            self.section += 1;
            if let Err(error) = result {
                return Some(Err(error));
            }
        }
    }
}

impl Stream {
    fn new(offset: FileOffset, source: Source) -> Stream {
        Stream {
            source,
            used: 0,
            input_offset: offset,
            output_offset: offset,
            inflater: None,
            inflated: Vec::new(),
            unpacked: Arc::default(),
            last_mark: None,
        }
    }

    /// What it means if the input ends here. A stream that was saved is like any file that was not finished.
    fn missing_end(&self) -> Option<Fault> {
        let Source::Pipe { file, .. } = &self.source else { return None };
        let is_saved = || file.metadata().is_ok_and(|file| file.is_file());
        (self.last_mark == Some(StreamMark::Promise))
            .then(|| if is_saved() { Fault::Unfinished } else { Fault::BrokenOff })
    }

    fn next_block(&mut self, order: ByteOrder, mut block: Vec<u8>) -> Result<Option<Vec<u8>>, ReadError> {
        loop {
            let stop = self.take_records(&mut block, order);
            // A fault is met again by the next call, once the records before it are safe.
            if !block.is_empty() {
                return Ok(Some(block));
            }
            match stop {
                Ok(()) | Err(ReadError::Format(FormatError { fault: Fault::Truncated(_), .. }))
                    if self.source.refill(&mut self.used)? => {}
                Ok(()) if self.inflated.is_empty() => return Ok(None),
                Ok(()) => return Err(Fault::Truncated("compressed data").at(self.input_offset).into()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Moves the whole records that have arrived into `block`, until it is full.
    fn take_records(&mut self, block: &mut Vec<u8>, order: ByteOrder) -> Result<(), ReadError> {
        while block.len() < BLOCK_SIZE {
            let rest = &self.source.bytes()[self.used..];
            let mut plain = 0;
            for record in Records::new(rest, self.input_offset, order).flatten() {
                if record.kind.is_compressed() || block.len() + plain >= BLOCK_SIZE {
                    break;
                }
                record.read_ahead();
                plain += record.bytes.len();
                self.last_mark = StreamMark::of(&record).or(self.last_mark);
            }
            if plain > 0 {
                self.used = self.source.hand_over(self.used, plain, block);
                self.input_offset = self.input_offset.plus(plain);
                continue;
            }
            let Some(record) = Records::new(rest, self.input_offset, order).next().transpose()? else {
                break;
            };
            let inflater = match &mut self.inflater {
                Some(inflater) => inflater,
                none => none.insert(Inflater::new()?),
            };
            // Records span the compressed ones that hold them, so a part of one may have waited.
            whole_records(&self.inflated, order).1.map_err(|fault| fault.at(record.offset))?;
            let start = block.len();
            block.reserve(BLOCK_SIZE + BLOCK_SIZE / 2 - start);
            block.append(&mut self.inflated);
            let is_done = inflater.step(&record, block);
            // Damage is reported by the call above, on the next turn.
            let whole = if is_done.is_ok() { whole_records(&block[start..], order).0 } else { 0 };
            self.inflated.extend(block.drain(start + whole..));
            if is_done? {
                self.unpacked.fetch_add(1, Ordering::Relaxed);
                self.used += record.bytes.len();
                self.input_offset = self.input_offset.plus(record.bytes.len());
            }
        }
        Ok(())
    }
}

/// How many bytes they take, and whether what follows them can become another.
fn whole_records(bytes: &[u8], order: ByteOrder) -> (usize, Result<(), Fault>) {
    let mut records = Records::new(bytes, FileOffset(0), order);
    let is_invalid = matches!(
        records.by_ref().find_map(|record| record.map(|it| it.read_ahead()).err()),
        Some(FormatError { fault: Fault::Invalid(_), .. })
    );
    (records.offset().0 as usize, if is_invalid { Err(Fault::Invalid("compressed data")) } else { Ok(()) })
}

//! Walks a file's records once, to learn where it can be cut and which times each piece holds.

use std::ops::Range;

use perfpipe_common::abi::{CpuMode, RecordType, SampleFormat};
use perfpipe_common::records::Mmap;
use perfpipe_common::{EventTable, FormatError, Metadata, Record, Section, Timestamp, VirtAddr};

/// The start of a sample, with its task, address and time. No other recording holds the same bytes.
pub type Witness = [[u8; 8]; 8];
/// A prime, so that a coarse clock does not change the share of the samples that it picks.
const WITNESS_STEP: u64 = 1021;

/// An extent ends at either limit. Together they bound what a reader holds between two rounds.
const MAX_EXTENT_BYTES: u64 = 2 << 20;
const MAX_EXTENT_NANOSECONDS: u64 = 500_000_000;

/// The earliest and the latest of some times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Span {
    /// The span of no time at all, which leaves any other as it is when joined to it.
    const EMPTY: Span = Span { first: Timestamp(u64::MAX), last: Timestamp(0) };

    pub fn join(self, other: Span) -> Span {
        Span { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    fn at(time: Timestamp) -> Span {
        Span { first: time, last: time }
    }

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }
}

impl Default for Span {
    fn default() -> Span {
        Span::EMPTY
    }
}

/// Whole records that lie side by side, with no FINISHED_ROUND among them.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    pub bytes: Range<u64>,
    /// Empty if no record has a time, as is so for synthesized ones.
    pub times: Span,
    /// The size of the AUXTRACE record that it starts with, which the file's index points to.
    pub aux_header: Option<u16>,
}

/// What a file holds.
#[derive(Debug, Default)]
pub struct Survey {
    /// In the order of the file. Only FINISHED_ROUND records lie between them.
    pub extents: Vec<Extent>,
    /// Where the last whole record ends.
    pub end: u64,
    pub samples: u64,
    pub sample_times: Span,
    /// The first sample that has a time, and those whose time is a multiple of [`WITNESS_STEP`]. Parts that
    /// share many samples share one of these, or the last.
    pub witnesses: Vec<Witness>,
    pub last_sample: Option<Witness>,
    /// The name of the host kernel's map, and the address of the symbol that ends the name.
    pub kernel: Option<(Vec<u8>, VirtAddr)>,
    pub damage: Option<FormatError>,
}

impl Survey {
    pub fn witnesses(&self) -> impl Iterator<Item = &Witness> {
        self.witnesses.iter().chain(&self.last_sample)
    }

    pub fn of(section: &Section, metadata: &Metadata) -> Survey {
        let mut surveyor = Surveyor::new(&metadata.events);
        for record in section.records(metadata.order()) {
            match record {
                Ok(record) => surveyor.add(&record, record.offset.0, &metadata.events),
                Err(error) => surveyor.survey.damage = Some(error),
            }
        }
        surveyor.finish()
    }

    pub fn has_times(&self) -> bool {
        self.extents.iter().any(|extent| !extent.times.is_empty())
    }

    pub fn has_aux(&self) -> bool {
        self.extents.iter().any(|extent| extent.aux_header.is_some())
    }
}

/// Builds a [`Survey`] from one record after another.
#[derive(Debug, Default)]
pub struct Surveyor {
    survey: Survey,
    current: Extent,
    /// How many words precede a sample's time, if every event has one and keeps it in the same place.
    words_before_time: Option<u64>,
}

impl Surveyor {
    pub fn new(events: &EventTable) -> Surveyor {
        let mut surveyor = Surveyor::default();
        surveyor.learn_layout(events);
        surveyor
    }

    /// Must be called when the events change.
    pub fn learn_layout(&mut self, events: &EventTable) {
        let before_time = SampleFormat::IDENTIFIER | SampleFormat::IP | SampleFormat::TID;
        let mut places = events.iter().map(|(_, event)| {
            let format = event.attr.sample_type;
            format.contains(SampleFormat::TIME).then(|| (format & before_time).bits().count_ones().into())
        });
        let first = places.next().flatten();
        self.words_before_time = first.filter(|_| places.all(|place| place == first));
    }

    /// Takes in the record that lies at `position`, right after the previous one.
    #[inline]
    pub fn add(&mut self, record: &Record<'_>, position: u64, events: &EventTable) {
        record.read_ahead();
        self.survey.end = position + record.bytes.len() as u64;
        let time = match record.kind {
            RecordType::SAMPLE => self.note_sample(record, events),
            RecordType::FINISHED_ROUND => return self.end_extent(),
            RecordType::AUXTRACE if !record.payload().is_empty() => {
                self.end_extent();
                self.current.aux_header = Some(record.size);
                None
            }
            kind if kind.is_from_kernel() => self.note_other(record, events),
            _ => None,
        };
        if let Some(time) = time {
            // The first time ends an extent too, so that synthesized records can go before all samples.
            let Span { first, last } = self.current.times.join(Span::at(time));
            if self.current.times.is_empty() || last.0 - first.0 > MAX_EXTENT_NANOSECONDS {
                self.end_extent();
            }
            self.current.times = self.current.times.join(Span::at(time));
        }
        if self.current.bytes.is_empty() {
            self.current.bytes.start = position;
        }
        self.current.bytes.end = self.survey.end;
        if self.current.bytes.end - self.current.bytes.start >= MAX_EXTENT_BYTES {
            self.end_extent();
        }
    }

    #[inline]
    fn note_sample(&mut self, record: &Record<'_>, events: &EventTable) -> Option<Timestamp> {
        self.survey.samples += 1;
        let time = match self.words_before_time {
            Some(words) => {
                let mut fields = record.body();
                fields.words(words)?;
                Timestamp(fields.u64()?)
            }
            None => events.sample(record).ok()?.1.origin.time?,
        };
        let time = Some(time).filter(is_real)?;
        self.survey.sample_times = self.survey.sample_times.join(Span::at(time));
        let words = record.bytes.as_chunks().0;
        let padded = || std::array::from_fn(|at| words.get(at).copied().unwrap_or_default());
        let witness: Witness = words.first_chunk().copied().unwrap_or_else(padded);
        if self.survey.last_sample.replace(witness).is_none() || time.0.is_multiple_of(WITNESS_STEP) {
            self.survey.witnesses.push(witness);
        }
        Some(time)
    }

    fn note_other(&mut self, record: &Record<'_>, events: &EventTable) -> Option<Timestamp> {
        let (fields, trailer) = events.split(record).ok()?;
        if matches!(record.kind, RecordType::MMAP | RecordType::MMAP2)
            && record.misc.cpu_mode() == CpuMode::Kernel
            && let Some(map) = Mmap::decode(record, fields)
            && map.path.starts_with(b"[kernel.kallsyms]")
            && map.file_offset != 0
        {
            self.survey.kernel = Some((map.path.to_vec(), VirtAddr(map.file_offset)));
        }
        trailer.time.filter(is_real)
    }

    fn end_extent(&mut self) {
        if !self.current.bytes.is_empty() {
            self.survey.extents.push(std::mem::take(&mut self.current));
        }
    }

    pub fn finish(mut self) -> Survey {
        self.end_extent();
        self.survey
    }
}

/// Readers take both extremes to mean "no time", and act on such a record at once.
fn is_real(time: &Timestamp) -> bool {
    !matches!(time.0, 0 | u64::MAX)
}

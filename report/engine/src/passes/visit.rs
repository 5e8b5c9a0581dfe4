//! A record, as a worker hands it to a command.

use anyhow::Result;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::{Record, Timestamp};

use super::resolver::{Memory, Resolver};
use super::scene::Scene;
use crate::index::Chunk;
use crate::model::Moment;
use crate::resolve::{Hit, Note, SampleReader};

/// The part of a command that runs on every core.
pub trait Visitor: Sync {
    /// What each worker gathers. The pass gives all of them back.
    type State: Default + Send;

    /// Called once for each record.
    fn visit(&self, state: &mut Self::State, visit: Visit<'_, '_>);

    /// Called when a worker has been through a chunk of records, or through samples that it had put off.
    fn settle(&self, _: &mut Self::State, _: &mut Resolver<'_>, _: Option<ChunkNumber>) -> Result<()> {
        Ok(())
    }
}

/// Chunks are numbered from 0, in the order that they are stored in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkNumber(pub usize);

/// A worker during one batch.
pub(super) struct Hand<'a> {
    reader: SampleReader<'a>,
    pub resolver: Resolver<'a>,
}

/// One record, and the ways to decode it.
pub struct Visit<'v, 'a> {
    /// As it is stored.
    pub record: &'v Record<'v>,
    /// What all workers share.
    pub scene: &'a Scene<'a>,
    /// Where its chunk is in the batch.
    pub(super) position: usize,
    chunk: &'v Chunk<'v>,
    hand: &'v mut Hand<'a>,
}

impl<'a> Hand<'a> {
    pub fn new(scene: &'a Scene<'a>, memory: &'a mut Memory) -> Hand<'a> {
        Hand { reader: SampleReader::new(scene.index), resolver: Resolver::new(scene, memory) }
    }

    #[inline(always)]
    pub fn visit<'v>(
        &'v mut self,
        record: &'v Record<'v>,
        chunk: &'v Chunk<'v>,
        position: usize,
    ) -> Visit<'v, 'a> {
        Visit { record, scene: self.resolver.scene, position, chunk, hand: self }
    }

    /// Visits each record of the batch's chunk at `position`.
    #[inline(always)]
    pub fn walk(&mut self, position: usize, mut visit: impl FnMut(&Record<'a>, Visit<'_, 'a>)) {
        let scene = self.resolver.scene;
        let chunk = &scene.batch.chunks[position];
        chunk.walk(
            #[inline(always)]
            |mut records| {
                while let Some(Ok(record)) = records.next() {
                    record.read_ahead();
                    visit(&record, self.visit(&record, chunk, position));
                }
            },
        );
        scene.progress.advance(chunk.bytes.len());
    }
}

impl<'v, 'a> Visit<'v, 'a> {
    /// Whether the record is a sample.
    #[inline(always)]
    pub fn is_sample(&self) -> bool {
        self.record.kind == RecordType::SAMPLE
    }

    /// Visits the record's samples that the user's filter admits. A record that read a group of counters has a
    /// sample for each that has moved, and a record of another type has none.
    #[inline(always)]
    pub fn samples(&mut self, mut visit: impl FnMut(&Hit<'_>, &mut Resolver<'a>)) {
        self.unfiltered_samples(|hit, resolver| {
            if resolver.admits(hit) {
                visit(hit, resolver);
            }
        });
    }

    /// As [`samples`](Self::samples), whatever the filter says.
    #[inline(always)]
    pub fn unfiltered_samples(&mut self, mut visit: impl FnMut(&Hit<'_>, &mut Resolver<'a>)) {
        if self.is_sample() {
            let Hand { reader, resolver } = self.hand;
            reader.read(
                self.record,
                self.chunk,
                #[inline(always)]
                |hit| visit(hit, resolver),
            );
        }
    }

    /// Visits a sample once, for the event that wrote it, whatever counters it read and the filter says.
    #[inline(always)]
    pub fn whole_sample(&mut self, visit: impl FnOnce(&Hit<'_>, &mut Resolver<'a>)) {
        let Hand { reader, resolver } = self.hand;
        reader.read_record(
            self.record,
            self.chunk,
            #[inline(always)]
            |hit| visit(hit, resolver),
        );
    }

    /// Whether the filter admits the sample with this `origin`. It is decoded only if that does not tell.
    #[inline]
    pub fn is_admitted(&mut self, origin: &SampleId) -> bool {
        let mut is_admitted = self.scene.window.admits(origin.time, origin.cpu);
        if is_admitted && self.scene.filter.names_something() {
            self.unfiltered_samples(|hit, resolver| is_admitted = resolver.admits(hit));
        }
        is_admitted
    }

    /// A record of the kernel's that is no sample, with its thread.
    pub fn note(&mut self) -> Option<Note<'v>> {
        self.hand.reader.read_other(self.record, self.chunk)
    }

    /// Does `work` in a function of its own, with a copy of the record, which can so stay in registers otherwise.
    #[inline(always)]
    pub fn rarely<R>(self, work: impl FnOnce(Visit<'_, 'a>) -> R) -> R {
        #[inline(never)]
        fn apart<R>(record: Record<'_>, work: impl FnOnce(&Record<'_>) -> R) -> R {
            work(&record)
        }
        let Visit { record, position, chunk, hand, .. } = self;
        apart(*record, move |record| work(hand.visit(record, chunk, position)))
    }

    /// Which file of a folder has the record.
    pub fn section(&self) -> usize {
        self.chunk.section
    }

    /// The record's place in time order, if it has this time.
    #[inline]
    pub fn moment(&self, time: Option<Timestamp>) -> Moment {
        self.scene.index.model.clock().moment(time, self.chunk.section, self.record.offset)
    }

    /// Where and when the record was made. Those of the recorder come as early as anything in their chunk.
    #[inline(always)]
    pub(super) fn origin(&self) -> Option<(SampleId, Moment)> {
        let (record, events) = (self.record, &self.scene.index.metadata.events);
        let origin = match record.kind {
            RecordType::SAMPLE => events.sample(record).ok()?.1.origin,
            RecordType::AUXTRACE_ERROR => AuxError::decode(record).map(|error| SampleId {
                time: Some(error.time),
                cpu: Some(error.cpu),
                ..SampleId::default()
            })?,
            kind if kind.name().is_none() => return None,
            kind if kind.is_from_kernel() => events.split(record).ok()?.1,
            _ => SampleId::default(),
        };
        let time = origin.time.or((!record.kind.is_from_kernel()).then_some(self.chunk.earliest));
        Some((origin, self.moment(time)))
    }
}

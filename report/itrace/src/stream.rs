//! Writes the new samples among the recording's other records, in rounds.

use std::io::{PipeWriter, Write};

use perfpipe_common::abi::{AttrFlags, RecordType, SampleFormat};
use perfpipe_common::records::{encode_record, finished_round};
use perfpipe_common::{Encoder, Metadata, Record, Records, Section, Timestamp};
use perfpipe_engine::model::Moment;

const BLOCK_SIZE: usize = 256 << 10;

pub struct Stream<'a> {
    out: PipeWriter,
    /// The reader has gone.
    pub is_closed: bool,
    block: Vec<u8>,
    sections: &'a [Section],
    /// What is still to be written.
    side_band: &'a [(Moment, usize)],
    old: &'a Metadata,
    new: &'a Metadata,
    /// Nothing older than this will be added.
    horizon: Timestamp,
    latest: Timestamp,
    latest_at_last_round: Timestamp,
}

impl<'a> Stream<'a> {
    pub fn new(
        out: PipeWriter,
        prologue: Vec<u8>,
        sections: &'a [Section],
        side_band: &'a [(Moment, usize)],
        old: &'a Metadata,
        new: &'a Metadata,
    ) -> Stream<'a> {
        let [horizon, latest, latest_at_last_round] = [Timestamp(0); 3];
        let mut stream = Stream {
            out,
            is_closed: false,
            block: prologue,
            sections,
            side_band,
            old,
            new,
            horizon,
            latest,
            latest_at_last_round,
        };
        stream.flush();
        stream
    }

    /// Writes the other records up to a moment, before which no more samples will come.
    pub fn advance(&mut self, until: Moment) {
        while let Some((&(moment, section), rest)) =
            self.side_band.split_first().filter(|(first, _)| first.0 <= until)
        {
            (self.side_band, self.horizon) = (rest, moment.time);
            let section = &self.sections[section];
            let bytes = &section.bytes()[(moment.offset().0 - section.offset().0) as usize..];
            if let Some(Ok(record)) = Records::new(bytes, moment.offset(), self.old.order()).next() {
                let (old, new) = (self.old, self.new);
                self.add(moment.time, |out| with_identifier(&record, old, new, out));
            }
        }
        self.horizon = until.time;
    }

    #[inline(always)]
    pub fn add(&mut self, time: Timestamp, encode: impl FnOnce(&mut Encoder<'_>)) {
        encode(&mut Encoder::new(&mut self.block, self.old.order()));
        self.latest = self.latest.max(time);
        if self.block.len() >= BLOCK_SIZE {
            self.flush();
        }
    }

    pub fn finish(mut self) {
        self.advance(Moment::LAST);
        self.flush();
    }

    #[inline(never)]
    fn flush(&mut self) {
        if self.latest_at_last_round <= self.horizon {
            self.block.extend(finished_round(self.old.order()));
            self.latest_at_last_round = self.latest;
        }
        self.is_closed = self.is_closed || self.out.write_all(&self.block).is_err();
        self.block.clear();
    }
}

fn with_identifier(record: &Record<'_>, old: &Metadata, new: &Metadata, out: &mut Encoder<'_>) {
    let owner = old.events.owner(record).unwrap_or_default();
    let (attr, is_sample) = (&old.events[owner].attr, record.kind == RecordType::SAMPLE);
    let is_lacking = !attr.sample_type.contains(SampleFormat::IDENTIFIER)
        && (is_sample || attr.flags.contains(AttrFlags::SAMPLE_ID_ALL));
    let id = new.events[owner].ids.first().map(|id| id.0);
    // Only a sample within a word of the limit on records would not fit.
    _ = encode_record(out, record.kind, record.misc, |out| {
        out.u64_if(is_lacking && is_sample, id)
            .bytes(record.body().rest())
            .u64_if(is_lacking && !is_sample, id);
    });
}

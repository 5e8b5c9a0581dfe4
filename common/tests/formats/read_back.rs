//! Feeds bytes to the reader, and gathers all that it gives.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use perfpipe_common::abi::RecordType;
use perfpipe_common::{
    ByteOrder, Fault, FileOffset, Form, FormatError, Metadata, ReadError, Record, Recording, Records,
};

#[derive(Debug, PartialEq)]
pub struct Contents {
    pub form: Form,
    pub metadata: Metadata,
    /// The records end to end, decompressed.
    pub data: Vec<u8>,
    pub header_damage: Option<FormatError>,
    pub record_damage: Vec<FormatError>,
}

impl Contents {
    pub fn of(recording: Recording) -> Contents {
        let Recording { form, mut metadata, body, damage, .. } = recording;
        let (mut data, mut record_damage) = (Vec::new(), Vec::new());
        for block in body.into_blocks(&metadata) {
            match block {
                Ok(block) => {
                    for record in block.records(metadata.order()) {
                        record_damage
                            .extend(metadata.absorb(&record.expect("blocks hold whole records")).err());
                    }
                    data.extend(block.bytes);
                }
                Err(error) => record_damage.push(format_error(error)),
            }
        }
        Contents { form, metadata, data, header_damage: damage, record_damage }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Records::new(&self.data, FileOffset(0), self.metadata.order()).map(Result::unwrap)
    }

    pub fn sample_ips(&self) -> Vec<u64> {
        let samples = self.records().filter(|record| record.kind == RecordType::SAMPLE);
        samples.map(|record| self.metadata.events.sample(&record).unwrap().1.ip.unwrap().0).collect()
    }

    #[track_caller]
    pub fn undamaged(self) -> Contents {
        assert_eq!((self.header_damage, self.record_damage.as_slice()), (None, &[][..]));
        self
    }
}

pub fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

pub fn open(bytes: &[u8]) -> Result<Recording, ReadError> {
    Recording::from_file(file_of(bytes))
}

pub fn read(bytes: &[u8]) -> Contents {
    Contents::of(open(bytes).unwrap())
}

/// Reads through a real pipe. Each piece is sent only once the one before it has been taken.
pub fn read_in_pieces(mut bytes: &[u8], sizes: &[usize]) -> Contents {
    let (reader, mut writer) = io::pipe().unwrap();
    let finished = &AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(move || {
            for &size in sizes.iter().cycle() {
                let piece;
                (piece, bytes) = bytes.split_at(size.min(bytes.len()));
                if piece.is_empty() || writer.write_all(piece).is_err() {
                    break;
                }
                while rustix::io::ioctl_fionread(&writer).unwrap() > 0 && !finished.load(Ordering::Relaxed) {
                    thread::sleep(std::time::Duration::from_micros(20));
                }
            }
        });
        let contents = std::panic::catch_unwind(|| {
            Contents::of(Recording::from_file(OwnedFd::from(reader).into()).unwrap())
        });
        finished.store(true, Ordering::Relaxed);
        contents.unwrap()
    })
}

#[track_caller]
pub fn format_error(error: ReadError) -> FormatError {
    match error {
        ReadError::Format(error) => error,
        other => panic!("expected a format error, got {other:?}"),
    }
}

pub fn at(fault: Fault, offset: usize) -> FormatError {
    FormatError { offset: FileOffset(offset as u64), fault }
}

/// The one record that `bytes` hold.
#[track_caller]
pub fn only_record(bytes: &[u8], order: ByteOrder) -> Record<'_> {
    let record = Records::new(bytes, FileOffset(0), order).next().unwrap().unwrap();
    assert_eq!(record.bytes.len(), bytes.len());
    record
}

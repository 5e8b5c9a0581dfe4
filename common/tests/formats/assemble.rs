//! Lays out perf.data byte by byte. It uses nothing of the crate's but the name of a byte order, so a
//! mistake that the reader and the writer share cannot hide.

use perfpipe_common::ByteOrder;

pub const ORDERS: [ByteOrder; 2] = [ByteOrder::Little, ByteOrder::Big];
pub const MAGIC: u64 = 0x3245_4c49_4652_4550;
pub const HOSTNAME: u32 = 3;
pub const OSRELEASE: u32 = 4;

/// `IP | TID | TIME | IDENTIFIER`: the layout of [`sample`].
pub const SAMPLE_TYPE: u64 = 0x1_0007;
pub const EVENT_ID: u64 = 41;

#[derive(Clone)]
pub struct Bytes {
    order: ByteOrder,
    pub bytes: Vec<u8>,
}

pub fn bytes(order: ByteOrder) -> Bytes {
    Bytes { order, bytes: Vec::new() }
}

impl Bytes {
    pub fn raw(mut self, bytes: &[u8]) -> Bytes {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn integer(self, value: u64, width: usize) -> Bytes {
        match self.order {
            ByteOrder::Little => self.raw(&value.to_le_bytes()[..width]),
            ByteOrder::Big => self.raw(&value.to_be_bytes()[8 - width..]),
        }
    }

    pub fn u16(self, value: u16) -> Bytes {
        self.integer(value.into(), 2)
    }

    pub fn u32(self, value: u32) -> Bytes {
        self.integer(value.into(), 4)
    }

    pub fn words(self, words: &[u64]) -> Bytes {
        words.iter().fold(self, |bytes, &word| bytes.integer(word, 8))
    }

    pub fn padded_to(mut self, length: usize) -> Bytes {
        self.bytes.resize(length, 0);
        self
    }

    /// Puts a record header in front.
    pub fn record(self, kind: u32, misc: u16) -> Vec<u8> {
        bytes(self.order).u32(kind).u16(misc).u16(8 + self.bytes.len() as u16).raw(&self.bytes).bytes
    }
}

/// An attr for `task-clock` with a period of 1,000.
pub fn attr(order: ByteOrder, size: usize) -> Vec<u8> {
    bytes(order).u32(1).u32(size as u32).words(&[1, 1000, SAMPLE_TYPE]).padded_to(size).bytes
}

/// A user sample of thread 8 in process 7. It is 40 bytes long.
pub fn sample(order: ByteOrder, ip: u64) -> Vec<u8> {
    bytes(order).words(&[EVENT_ID, ip]).u32(7).u32(8).words(&[5000]).record(9, 2)
}

pub fn samples(order: ByteOrder, ips: impl IntoIterator<Item = u64>) -> Vec<u8> {
    ips.into_iter().flat_map(|ip| sample(order, ip)).collect()
}

/// A string as feature sections hold it.
pub fn string(order: ByteOrder, text: &str) -> Vec<u8> {
    bytes(order).u32(64).raw(text.as_bytes()).padded_to(68).bytes
}

/// The pipe form: the magic, one event, then `records`.
pub fn pipe(order: ByteOrder, records: &[u8]) -> Vec<u8> {
    let event = bytes(order).raw(&attr(order, 112)).words(&[EVENT_ID]).record(64, 0);
    bytes(order).words(&[MAGIC, 16]).raw(&event).raw(records).bytes
}

/// The file form, with one event.
pub struct PerfFile {
    pub order: ByteOrder,
    pub attr: Vec<u8>,
    pub data: Vec<u8>,
    /// In the order of their bits.
    pub features: Vec<(u32, Vec<u8>)>,
    /// The width of a C long on the recording machine.
    pub long_bits: u32,
}

impl PerfFile {
    pub const DATA_SIZE_FIELD: usize = 48;
    pub const ATTRS_OFFSET: usize = 112;
    /// With the attr that [`new`](Self::new) gives.
    pub const DATA_OFFSET: usize = Self::ATTRS_OFFSET + 112 + 16;

    pub fn new(order: ByteOrder, data: Vec<u8>) -> PerfFile {
        let features = vec![(HOSTNAME, string(order, "host"))];
        PerfFile { order, attr: attr(order, 112), data, features, long_bits: 64 }
    }

    pub fn assemble(&self) -> Vec<u8> {
        let (attrs, entry) = (Self::ATTRS_OFFSET as u64, self.attr.len() as u64 + 16);
        let (data, data_size) = (attrs + entry, self.data.len() as u64);
        let mut file = bytes(self.order).words(&[MAGIC, 104, entry, attrs, entry, data, data_size, 0, 0]);
        for long in 0..256 / self.long_bits {
            let bits = self.features.iter().map(|(bit, _)| bit).filter(|&bit| bit / self.long_bits == long);
            file =
                file.integer(bits.map(|bit| 1 << (bit % self.long_bits)).sum(), self.long_bits as usize / 8);
        }
        file = file.words(&[EVENT_ID]).raw(&self.attr).words(&[104, 8]).raw(&self.data);
        let mut offset = data + data_size + 16 * self.features.len() as u64;
        for (_, section) in &self.features {
            file = file.words(&[offset, section.len() as u64]);
            offset += section.len() as u64;
        }
        self.features.iter().fold(file, |file, (_, section)| file.raw(section)).bytes
    }
}

/// The two records that carry zstd data.
#[derive(Clone, Copy, Debug)]
pub enum Carrier {
    Compressed,
    Compressed2,
}

/// One zstd stream that is flushed but never ended, as perf leaves it, in records of `piece` bytes.
pub fn compressed(order: ByteOrder, carrier: Carrier, records: &[u8], piece: usize) -> Vec<u8> {
    use std::io::Write;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    // Flushing at an odd interval ends most zstd blocks in the middle of a record.
    for part in records.chunks(records.len() / 7 + 3) {
        encoder.write_all(part).unwrap();
        encoder.flush().unwrap();
    }
    let carry = |piece: &[u8]| match carrier {
        Carrier::Compressed => bytes(order).raw(piece).record(81, 0),
        Carrier::Compressed2 => {
            let body = bytes(order).words(&[piece.len() as u64]).raw(piece);
            body.padded_to(8 + piece.len().next_multiple_of(8)).record(83, 0)
        }
    };
    encoder.get_ref().chunks(piece).flat_map(carry).collect()
}

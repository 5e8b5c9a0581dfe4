//! The sections that tell how a recording was made, and what the kernel had loaded then.

use super::{FeatureId, Features, list};
use crate::{Cursor, Timestamp, VirtAddr};

/// How the records were packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// 1 for zstd.
    pub method: u32,
    /// The method's own level.
    pub level: u32,
    /// How many times smaller the records became.
    pub ratio: u32,
}

/// One instant, on the wall clock and on the recording's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReference {
    /// A `CLOCK_*` value.
    pub clock: i32,
    /// The wall clock, since 1970.
    pub unix_nanoseconds: u64,
    /// The recording's clock.
    pub time: Timestamp,
}

/// A BPF program that was loaded during the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BpfProgram<'a> {
    /// The kernel's id for it.
    pub id: u32,
    /// The hash of its instructions, which is part of its symbols' names.
    pub tag: &'a [u8],
    /// The kernel keeps its first 15 bytes.
    pub name: &'a [u8],
    /// The start and size of each function.
    pub functions: Vec<(VirtAddr, u32)>,
}

impl Features {
    /// Decodes COMPRESSED.
    pub fn compression(&self) -> Option<Compression> {
        let mut fields = self.get(FeatureId::COMPRESSED)?;
        let _version = fields.u32()?;
        Some(Compression { method: fields.u32()?, level: fields.u32()?, ratio: fields.u32()? })
    }

    /// Decodes CLOCK_DATA, if it is of version 1.
    pub fn clock_reference(&self) -> Option<ClockReference> {
        let mut fields = self.get(FeatureId::CLOCK_DATA)?;
        fields.u32().filter(|&version| version == 1)?;
        Some(ClockReference {
            clock: fields.i32()?,
            unix_nanoseconds: fields.u64()?,
            time: Timestamp(fields.u64()?),
        })
    }

    /// In the order of their ids.
    pub fn bpf_programs(&self) -> Option<Vec<BpfProgram<'_>>> {
        let mut programs = list(&mut self.get(FeatureId::BPF_PROG_INFO)?, |fields| {
            let (info_size, data_size, _arrays) = (fields.u32()?, fields.u32()?, fields.u64()?);
            let (info, data) = (fields.bytes(info_size.into())?, fields.bytes(data_size.into())?);
            self.bpf_program(info, data)
        })?;
        programs.sort_by_key(|program| program.id);
        Some(programs)
    }

    /// `info` is the kernel's `bpf_prog_info`, with offsets into `data` in place of its pointers.
    fn bpf_program<'a>(&self, info: &'a [u8], data: &'a [u8]) -> Option<BpfProgram<'a>> {
        const ID: u64 = 4;
        const NAME: usize = 64;
        const NAME_SIZE: usize = 16;
        const FUNCTION_COUNTS: u64 = 104;
        let at = |bytes: &'a [u8], offset| {
            Some(Cursor::new(bytes.get(usize::try_from(offset).ok()?..)?, self.order))
        };
        let (mut head, mut arrays) = (at(info, ID)?, at(info, FUNCTION_COUNTS)?);
        let count = arrays.u32()?.min(arrays.u32()?);
        let (starts, sizes) = (at(data, arrays.u64()?), at(data, arrays.u64()?));
        let functions = starts.zip(sizes).and_then(|(mut starts, mut sizes)| {
            (0..count).map(|_| Some((VirtAddr(starts.u64()?), sizes.u32()?))).collect()
        });
        let name = Cursor::new(info.get(NAME..NAME + NAME_SIZE)?, self.order).c_string();
        Some(BpfProgram {
            id: head.u32()?,
            tag: head.bytes(8)?,
            name,
            functions: functions.unwrap_or_default(),
        })
    }

    /// The ids of the BPF type descriptions that the recording holds.
    pub fn btf_ids(&self) -> Option<Vec<u32>> {
        list(&mut self.get(FeatureId::BPF_BTF)?, |fields| {
            let (id, size) = (fields.u32()?, fields.u32()?);
            fields.bytes(size.into()).map(|_| id)
        })
    }
}

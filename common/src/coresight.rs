//! What a recording says of the Arm CoreSight units that wrote its trace.

use crate::abi::{Misc, RecordType};
use crate::records::{RecordTooLong, encode_record};
use crate::{Cpu, Cursor, Encoder, Record};

/// The name of the PMU.
pub const PMU: &str = "cs_etm";
/// The bit of the attr's config that asks for timestamps.
pub const CONFIG_TIMESTAMPS: u64 = 1 << 28;
/// Newer kernels ask for them here instead.
pub const CONFIG_TIMESTAMP_LEVEL: u64 = 0xf << 4;

const AUXTRACE_TYPE: u32 = 3;
const NEWEST_VERSION: u64 = 2;
const ETM3_MAGIC: u64 = 0x3030_3030_3030_3030;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;

/// Tells the units apart that share a sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TraceId(pub u8);

impl TraceId {
    fn of(word: u64) -> TraceId {
        TraceId(word as u8 & 0x7f)
    }
}

/// The registers that say how a unit encodes its trace, under Arm's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are registers, as Arm's manuals describe them")]
pub enum Registers {
    /// Also PTM, which `idr` tells apart.
    Etm3 { cr: u32, ccer: u32, idr: u32 },
    /// ETE is ETMv4 with a `devarch`.
    Etm4 { configr: u32, idr0: u32, idr1: u32, idr2: u32, idr8: u32, authstatus: u32, devarch: Option<u32> },
}

/// The trace unit of one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    /// The CPU that it watches.
    pub cpu: Cpu,
    /// Any [`HardwareId`] in the recording takes its place.
    pub id: TraceId,
    /// How it was set up, and what it can do.
    pub registers: Registers,
    /// Its timestamps come from the counter that the kernel's clock is made of.
    pub has_kernel_time: bool,
}

/// The content of AUXTRACE_INFO.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Version 2 says that the ids are in [`HardwareId`] records. perf 6.1 reads up to version 1.
    pub version: u64,
    /// The type of the event's attr.
    pub pmu: u32,
    /// The rings were overwritten, and read on demand.
    pub is_snapshot: bool,
    /// One for each traced CPU.
    pub units: Vec<Unit>,
}

/// Why a [`Header`] cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// It is cut short, or contradicts itself.
    #[error("the description of the CoreSight trace is damaged: record again")]
    Damaged,
    /// It is of this version, which is too new.
    #[error("the CoreSight trace is described in version {0}, and this perfpipe reads 0 to 2: update it")]
    Version(u64),
    /// It has a unit with this unknown magic number.
    #[error("the CoreSight trace is from an unknown kind of unit ({0:#x}): update perfpipe")]
    Unit(u64),
}

impl Header {
    /// `None` if the record is about something else.
    pub fn decode(record: &Record<'_>) -> Option<Result<Header, HeaderError>> {
        let mut fields = record.body();
        (record.kind == RecordType::AUXTRACE_INFO && fields.u32()? == AUXTRACE_TYPE)
            .then(|| Self::decode_fields(fields).unwrap_or(Err(HeaderError::Damaged)))
    }

    fn decode_fields(mut fields: Cursor<'_>) -> Option<Result<Header, HeaderError>> {
        let (_reserved, version) = (fields.u32()?, fields.u64()?);
        if version > NEWEST_VERSION {
            return Some(Err(HeaderError::Version(version)));
        }
        let (pmu_and_count, is_snapshot) = (fields.u64()?, fields.u64()? != 0);
        let mut header =
            Header { version, pmu: (pmu_and_count >> 32) as u32, is_snapshot, units: Vec::new() };
        for _ in 0..pmu_and_count as u32 {
            let (magic, cpu) = (fields.u64()?, Cpu(fields.u64()? as u32));
            let required = match magic {
                ETM3_MAGIC => 4,
                ETM4_MAGIC => 7,
                ETE_MAGIC => 8,
                _ => return Some(Err(HeaderError::Unit(magic))),
            };
            let count = fields.u64_if(version > 0)?.unwrap_or(required);
            let words = fields.words(count)?;
            let at = |position| words.get(position).map(|word| word as u32);
            let registers = match magic {
                ETM3_MAGIC => Registers::Etm3 { cr: at(0)?, ccer: at(2)?, idr: at(3)? },
                _ => Registers::Etm4 {
                    configr: at(0)?,
                    idr0: at(2)?,
                    idr1: at(3)?,
                    idr2: at(4)?,
                    idr8: at(5)?,
                    authstatus: at(6)?,
                    devarch: if magic == ETE_MAGIC { Some(at(7)?) } else { None },
                },
            };
            let has_kernel_time = magic != ETM3_MAGIC && words.get(required as usize) == Some(1);
            header.units.push(Unit { cpu, id: TraceId::of(words.get(1)?), registers, has_kernel_time });
        }
        Some(Ok(header))
    }

    /// Appends the whole AUXTRACE_INFO record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::AUXTRACE_INFO, Misc::default(), |out| {
            out.u32(AUXTRACE_TYPE).u32(0).u64(self.version);
            out.u64(u64::from(self.pmu) << 32 | self.units.len() as u64).u64(self.is_snapshot.into());
            for unit in &self.units {
                let id = unit.id.0.into();
                let (magic, mut words) = match unit.registers {
                    Registers::Etm3 { cr, ccer, idr } => (ETM3_MAGIC, vec![cr, id, ccer, idr]),
                    Registers::Etm4 { configr, idr0, idr1, idr2, idr8, authstatus, devarch } => {
                        let words =
                            [configr, id, idr0, idr1, idr2, idr8, authstatus].into_iter().chain(devarch);
                        (if devarch.is_some() { ETE_MAGIC } else { ETM4_MAGIC }, words.collect())
                    }
                };
                words.extend(
                    (magic != ETM3_MAGIC && self.version > 0).then_some(u32::from(unit.has_kernel_time)),
                );
                out.u64(magic).u64(unit.cpu.0.into()).u64_if(self.version > 0, Some(words.len() as u64));
                words.into_iter().for_each(|word| _ = out.u64(word.into()));
            }
        })
    }
}

/// The word of AUX_OUTPUT_HW_ID: the id that the kernel gave to the unit of the record's CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HardwareId {
    /// What marks the unit's bytes in a shared sink.
    pub id: TraceId,
    /// The sink within which the id is unique. `None` if it is so on the whole machine.
    pub sink: Option<u32>,
}

impl HardwareId {
    /// `None` for a major version that is not known.
    pub fn decode(word: u64) -> Option<HardwareId> {
        let (major, minor) = (word >> 60, word >> 56 & 0xf);
        (major == 0)
            .then(|| HardwareId { id: TraceId::of(word), sink: (minor > 0).then_some((word >> 8) as u32) })
    }
}

//! `perf_event_attr`: what an event counts, and what its records hold.

use crate::abi::{AttrFlags, BranchFormat, ReadFormat, SampleFormat, event_type};
use crate::{ByteOrder, Cursor, Encoder};

/// The sizes that the structure has had. perf 6.1 refuses any above 128.
const SIZES: [usize; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, 144];
const SOFTWARE_DUMMY: u64 = 9;
const PRECISE_SHIFT: u32 = 15;
const PRECISE_MASK: u64 = 3 << PRECISE_SHIFT;

/// An event's attributes. Encoded for this machine, it is what `perf_event_open` takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EventAttr {
    /// The kernel's `type`; see [`event_type`].
    pub kind: u32,
    /// Which event of that kind.
    pub config: u64,
    /// A frequency when [`AttrFlags::FREQ`] is set.
    pub sample_period: u64,
    /// The fields that each sample has.
    pub sample_type: SampleFormat,
    /// The fields that come with a count.
    pub read_format: ReadFormat,
    /// The bit fields, but for `precise_ip`.
    pub flags: AttrFlags,
    /// From 0 to 3: how close a sample's address must be to the instruction that caused it.
    pub precise_ip: u8,
    /// Bytes when [`AttrFlags::WATERMARK`] is set, else samples.
    pub wakeup: u32,
    /// The accesses that a breakpoint watches.
    pub bp_type: u32,
    /// More of `config`: also a breakpoint's address, or a probe's name.
    pub config1: u64,
    /// More of `config`: also a breakpoint's length, or a probe's offset.
    pub config2: u64,
    /// Which branches a sample lists.
    pub branch_sample_type: BranchFormat,
    /// A mask of the user's registers to sample.
    pub sample_regs_user: u64,
    /// How many bytes of the user's stack to copy.
    pub sample_stack_user: u32,
    /// A `CLOCK_*` value, when [`AttrFlags::USE_CLOCKID`] is set.
    pub clockid: i32,
    /// A mask of the registers to sample at the interrupt.
    pub sample_regs_intr: u64,
    /// How many bytes of hardware trace wake the reader.
    pub aux_watermark: u32,
    /// The most frames in a callchain. Zero leaves it to the kernel.
    pub sample_max_stack: u16,
    /// How many bytes of hardware trace go into each sample.
    pub aux_sample_size: u32,
    /// Bits with which the event pauses or resumes hardware trace.
    pub aux_action: u32,
    /// What the event's SIGTRAP tells the handler.
    pub sig_data: u64,
    /// More of `config`, for PMUs that need it.
    pub config3: u64,
    /// More of `config` still.
    pub config4: u64,
}

impl EventAttr {
    /// The size of the first version, and so the least there is.
    pub(crate) const MIN_SIZE: usize = SIZES[0];
    /// The size of the newest version known here.
    pub const MAX_SIZE: usize = SIZES[SIZES.len() - 1];

    /// The event that counts nothing, and exists for the other records it brings.
    pub fn dummy() -> EventAttr {
        EventAttr {
            kind: event_type::SOFTWARE,
            config: SOFTWARE_DUMMY,
            sample_period: 1,
            ..Default::default()
        }
    }

    /// Whether it counts what [`dummy`](Self::dummy) does, whatever its other fields.
    pub fn is_dummy(&self) -> bool {
        self.kind == event_type::SOFTWARE && self.config == SOFTWARE_DUMMY
    }

    /// The size that an encoded attr gives for itself.
    pub fn stated_size(bytes: &[u8], order: ByteOrder) -> Option<usize> {
        let size = Cursor::new(bytes.get(4..)?, order).u32()? as usize;
        Some(if size == 0 { Self::MIN_SIZE } else { size })
    }

    /// Decodes an attr of any size: missing fields are zero, and unknown ones are dropped.
    pub fn decode(bytes: &[u8], order: ByteOrder) -> Option<EventAttr> {
        let known = bytes.len().min(Self::MAX_SIZE);
        let mut padded = [0; Self::MAX_SIZE];
        padded[..known].copy_from_slice(&bytes[..known]);
        let mut fields = Cursor::new(&padded, order);
        let (kind, _size) = (fields.u32()?, fields.u32()?);
        let (config, sample_period) = (fields.u64()?, fields.u64()?);
        let (sample_type, read_format) = (fields.u64()?, fields.u64()?);
        let bits = mirror_bit_fields(fields.u64()?, order);
        let attr = EventAttr {
            kind,
            config,
            sample_period,
            sample_type: SampleFormat::from_bits_retain(sample_type),
            read_format: ReadFormat::from_bits_retain(read_format),
            flags: AttrFlags::from_bits_retain(bits & !PRECISE_MASK),
            precise_ip: mirror_precise_ip((bits >> PRECISE_SHIFT) as u8 & 3, order),
            wakeup: fields.u32()?,
            bp_type: fields.u32()?,
            config1: fields.u64()?,
            config2: fields.u64()?,
            branch_sample_type: BranchFormat::from_bits_retain(fields.u64()?),
            sample_regs_user: fields.u64()?,
            sample_stack_user: fields.u32()?,
            clockid: fields.i32()?,
            sample_regs_intr: fields.u64()?,
            aux_watermark: fields.u32()?,
            sample_max_stack: (fields.u16()?, fields.u16()?).0,
            aux_sample_size: fields.u32()?,
            aux_action: fields.u32()?,
            sig_data: fields.u64()?,
            config3: fields.u64()?,
            config4: fields.u64()?,
        };
        (bytes.len() >= Self::MIN_SIZE).then_some(attr)
    }

    /// The size of the oldest version that holds every field in use.
    pub fn smallest_size(&self) -> usize {
        let mut bytes = Vec::with_capacity(Self::MAX_SIZE);
        self.encode(Self::MAX_SIZE, &mut Encoder::native(&mut bytes));
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        SIZES.into_iter().find(|&size| size >= used).unwrap_or(Self::MAX_SIZE)
    }

    /// Appends the first `size` bytes, which should be no fewer than [`smallest_size`](Self::smallest_size).
    pub fn encode(&self, size: usize, out: &mut Encoder<'_>) {
        let (start, order) = (out.position(), out.order());
        let precise = u64::from(mirror_precise_ip(self.precise_ip & 3, order)) << PRECISE_SHIFT;
        out.u32(self.kind).u32(size as u32).u64(self.config).u64(self.sample_period);
        out.u64(self.sample_type.bits()).u64(self.read_format.bits());
        out.u64(mirror_bit_fields(self.flags.bits() | precise, order));
        out.u32(self.wakeup).u32(self.bp_type).u64(self.config1).u64(self.config2);
        out.u64(self.branch_sample_type.bits()).u64(self.sample_regs_user);
        out.u32(self.sample_stack_user).i32(self.clockid).u64(self.sample_regs_intr);
        out.u32(self.aux_watermark).u16(self.sample_max_stack).u16(0);
        out.u32(self.aux_sample_size).u32(self.aux_action);
        out.u64(self.sig_data).u64(self.config3).u64(self.config4);
        out.truncate(start + size);
    }
}

/// Big-endian compilers hand out bit fields from the top of the word down.
fn mirror_bit_fields(bits: u64, order: ByteOrder) -> u64 {
    if order == ByteOrder::Big { bits.reverse_bits() } else { bits }
}

/// Mirroring the word also turns its one two-bit field around, which this undoes.
fn mirror_precise_ip(value: u8, order: ByteOrder) -> u8 {
    if order == ByteOrder::Big { value >> 1 | (value & 1) << 1 } else { value }
}

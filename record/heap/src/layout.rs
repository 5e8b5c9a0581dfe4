//! The memory that the recorder shares with every sampled process. `sampler.c` declares the same.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

pub const SLOTS: usize = 256;
pub const LARGEST_COPY: usize = 56 << 10;
pub const HALTS: usize = 4096;
/// As the kernel numbers them for samples.
pub const REGISTERS: usize = 33;

/// The low bits of a slot's state. The others are the id of the thread that holds it, and 0 is a free one.
pub const PHASE_BITS: u32 = 2;
pub const READY: u32 = 2;
pub const ANSWERED: u32 = 3;

#[repr(C)]
pub struct Shared {
    /// The environment has it too, so that a process which outlives the recorder cannot take another file for this.
    pub token: AtomicU64,
    pub next_sequence: AtomicU64,
    /// The recorder sleeps on it.
    pub bell: AtomicU32,
    /// It changes for as long as the recorder reads.
    pub pulse: AtomicU32,
    pub is_closed: AtomicU32,
    pub recorder: AtomicU32,
    /// In sixteenths: by how much the bytes between two samples are multiplied.
    pub coarseness: AtomicU32,
    /// Processes in another namespace of ids, which are not sampled.
    pub strangers: AtomicU32,
    /// By process id, whether a thread must wait while its sample is taken.
    pub halts: [AtomicU8; HALTS],
    pub states: [AtomicU32; SLOTS],
    pub slots: [Slot; SLOTS],
}

#[repr(C)]
pub struct Slot {
    pub message: Message,
    pub stack: [u8; LARGEST_COPY],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    pub sequence: u64,
    /// Tells the run of a program from its process's earlier ones, and from its parent's.
    pub life: u64,
    pub time: u64,
    pub address: u64,
    pub size: u64,
    /// The bytes that it stands for.
    pub weight: u64,
    pub own_code: [u64; 2],
    /// The answer to a thread that waits: where its stack ends, or 0.
    pub stack_end: u64,
    pub registers: [u64; REGISTERS],
    pub kind: u32,
    pub pid: i32,
    pub waits: u32,
    pub copied: u32,
}

//! The recorder's end of the shared memory. The processes at the other end can write anything to it.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use perfpipe_common::{Pid, Tid, Timestamp, VirtAddr};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::thread::futex;

use crate::layout::{
    ANSWERED, HALTS, LARGEST_COPY, Message, PHASE_BITS, READY, REGISTERS, SLOTS, Shared, Slot,
};

/// So many samples may be taken at once, and so many more in the first second. That allowance grows with the cube
/// root of the time, so that a short run is exact and a long one stays small.
const FIRST_SAMPLES: f64 = 3000.0;
const SAMPLES_OF_A_SECOND: f64 = 30_000.0;
/// The bytes between two samples double with every so many beyond the allowance.
const SAMPLES_PER_DOUBLING: f64 = 800.0;
const MOST_DOUBLINGS: f64 = 22.0;
/// What else counts as one more sample, and what one counts as whose thread has to wait.
const BYTES_OF_A_SAMPLE: f64 = 16_384.0;
const COST_OF_WAITING: f64 = 4.0;

/// One run of a program, from its exec or its fork on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LifeId(pub u64);

/// Something that has happened in a sampled process.
#[derive(Clone, Copy, Debug)]
pub struct News {
    /// In which run.
    pub life: LifeId,
    /// In which process.
    pub pid: Pid,
    /// In which thread.
    pub tid: Tid,
    /// By the monotonic clock.
    pub time: Timestamp,
    /// What it was.
    pub change: Change,
}

/// What has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The sampler has been loaded into a program, which may define `malloc` itself.
    Started {
        /// Whether it does.
        has_own_malloc: bool,
    },
    /// A child of such a program has allocated for the first time.
    Forked,
    /// A block has been sampled.
    Allocated {
        /// `None` if its end cannot be followed.
        address: Option<VirtAddr>,
        /// Its own bytes.
        size: u64,
        /// The bytes that it stands for.
        weight: u64,
    },
    /// One that was sampled has been freed.
    Freed(VirtAddr),
    /// The process is exiting, or is gone.
    Ending,
}

/// Where the thread of a sampled block was.
pub struct Allocation<'a> {
    /// As the kernel numbers them. Only those that a callee keeps are set.
    pub registers: &'a [u64; REGISTERS],
    /// The top of its stack, and all of it unless the thread waits.
    pub stack: &'a [u8],
    /// Whether the thread stands still until it has its reply.
    pub waits: bool,
    /// Where the sampler's code is.
    pub own_code: Range<VirtAddr>,
}

/// What the recorder has found out about a sampled thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {
    /// Where its stack ends, if all of that could be read.
    pub stack_end: Option<VirtAddr>,
    /// How many bytes of it were read.
    pub stack_size: usize,
    /// Whether the process has frames that can be read only while its threads wait.
    pub must_halt: bool,
}

/// The shared memory. Dropping it ends the sampling in every process.
#[derive(Debug)]
pub struct Channel {
    file: File,
    memory: MmapRaw,
    started: Instant,
    spent: f64,
    /// The bell's value before the slots were last looked at.
    heard: u32,
    stack: Vec<u8>,
}

/// Refers to a field of the shared memory.
macro_rules! shared {
    ($channel:expr, $($field:tt)*) => {
        // SAFETY: the map lasts as long as the channel, has the size of `Shared`, and the field is an atomic.
        unsafe { &(*$channel.memory.as_ptr().cast::<Shared>()).$($field)* }
    };
}

impl Channel {
    /// No process knows of it yet.
    pub fn new() -> io::Result<Channel> {
        let file = File::from(rustix::fs::memfd_create(
            "perfpipe-heap",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(size_of::<Shared>() as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let (memory, started) = (MmapRaw::map_raw(&file)?, Instant::now());
        let channel = Channel { file, memory, started, spent: 0.0, heard: 0, stack: Vec::new() };
        shared!(channel, token).store(RandomState::new().hash_one(0) | 1, SeqCst);
        shared!(channel, recorder).store(std::process::id(), SeqCst);
        channel.pace();
        Ok(channel)
    }

    /// The name and the value of the variable that leads the sampler here.
    pub fn variable(&self) -> (&'static str, String) {
        let token = shared!(self, token).load(SeqCst);
        ("PERFPIPE_HEAP", format!("{token:x}:/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()))
    }

    /// Hands on all that is ready, in an order in which no block is freed before it is allocated.
    pub fn receive(&mut self, mut take: impl FnMut(News, Option<Allocation<'_>>) -> Reply) {
        self.heard = shared!(self, bell).load(SeqCst);
        // What a thread sent before one of these began is ready, in whichever slot it lies.
        let limit = shared!(self, next_sequence).load(SeqCst);
        let ready = |number: usize| {
            let state = self.state(number).load(SeqCst);
            // SAFETY: the slot lies in the map, and any bytes are a `Message`.
            let message = || unsafe { (&raw const (*self.slot(number)).message).read_volatile() };
            (state % (1 << PHASE_BITS) == READY).then(|| (number, state, message()))
        };
        let mut all =
            Vec::from_iter((0..SLOTS).filter_map(ready).filter(|(.., message)| message.sequence < limit));
        all.sort_unstable_by_key(|(.., message)| message.sequence);
        for (number, state, message) in &all {
            let reply = self.hand_on(*number, Tid((state >> PHASE_BITS) as i32), message, &mut take);
            if message.waits == 0 {
                self.state(*number).store(0, SeqCst);
                continue;
            }
            // SAFETY: the slot lies in the map.
            unsafe {
                (&raw mut (*self.slot(*number)).message.stack_end)
                    .write_volatile(reply.stack_end.unwrap_or_default().0)
            };
            self.state(*number).store(state - READY + ANSWERED, SeqCst);
            _ = futex::wake(self.state(*number), futex::Flags::empty(), SLOTS as u32);
        }
        self.pace();
    }

    fn hand_on(
        &mut self,
        number: usize,
        tid: Tid,
        message: &Message,
        take: &mut impl FnMut(News, Option<Allocation<'_>>) -> Reply,
    ) -> Reply {
        let &Message { size, weight, .. } = message;
        let change = match message.kind {
            kind @ (0 | 1) => Change::Started { has_own_malloc: kind == 1 },
            2 => Change::Forked,
            kind @ (3 | 4) => {
                Change::Allocated { address: (kind == 3).then_some(VirtAddr(message.address)), size, weight }
            }
            5 => Change::Freed(VirtAddr(message.address)),
            _ => Change::Ending,
        };
        let news = News {
            life: LifeId(message.life),
            pid: Pid(message.pid),
            tid,
            time: Timestamp(message.time),
            change,
        };
        if !matches!(change, Change::Allocated { .. }) {
            return take(news, None);
        }
        self.stack.resize((message.copied as usize).min(LARGEST_COPY), 0);
        // SAFETY: both are that long. A reference to the slot would claim that nobody else can write to it.
        unsafe {
            (&raw const (*self.slot(number)).stack)
                .cast::<u8>()
                .copy_to_nonoverlapping(self.stack.as_mut_ptr(), self.stack.len())
        };
        let (waits, [start, end]) = (message.waits != 0, message.own_code.map(VirtAddr));
        let reply = take(
            news,
            Some(Allocation {
                registers: &message.registers,
                stack: &self.stack,
                waits,
                own_code: start..end,
            }),
        );
        self.halt(news.pid).store(reply.must_halt.into(), SeqCst);
        self.spent += if waits { COST_OF_WAITING } else { 1.0 } + reply.stack_size as f64 / BYTES_OF_A_SAMPLE;
        reply
    }

    fn pace(&self) {
        let allowance = FIRST_SAMPLES + SAMPLES_OF_A_SECOND * self.started.elapsed().as_secs_f64().cbrt();
        let doublings = ((self.spent - allowance) / SAMPLES_PER_DOUBLING).clamp(0.0, MOST_DOUBLINGS);
        shared!(self, coarseness).store((16.0 * doublings.exp2()) as u32, SeqCst);
        shared!(self, pulse).fetch_add(1, SeqCst);
    }

    /// Returns at once if a process has rung since the last [`receive`](Self::receive).
    pub fn sleep(&self, longest: Duration) {
        let timeout = futex::Timespec { tv_sec: 0, tv_nsec: longest.subsec_nanos().into() };
        _ = futex::wait(shared!(self, bell), futex::Flags::empty(), self.heard, Some(&timeout));
    }

    /// Frees the slots of threads that were killed while they held them.
    pub fn reclaim(&self, exists: impl Fn(Tid) -> bool) {
        for state in (0..SLOTS).map(|number| self.state(number)) {
            let held = state.load(SeqCst);
            if held != 0 && held % (1 << PHASE_BITS) != READY && !exists(Tid((held >> PHASE_BITS) as i32)) {
                _ = state.compare_exchange(held, 0, SeqCst, SeqCst);
            }
        }
    }

    /// Whether a process has given up waiting for the recorder, which ends the sampling of all.
    pub fn was_given_up(&self) -> bool {
        shared!(self, is_closed).load(SeqCst) != 0
    }

    /// How many processes were left out because they have another namespace of ids.
    pub fn strangers(&self) -> u32 {
        shared!(self, strangers).load(SeqCst)
    }

    fn state(&self, number: usize) -> &AtomicU32 {
        shared!(self, states[number])
    }

    fn halt(&self, pid: Pid) -> &AtomicU8 {
        shared!(self, halts[pid.0 as u32 as usize % HALTS])
    }

    fn slot(&self, number: usize) -> *mut Slot {
        // SAFETY: the map has the size of `Shared`, and no reference is made.
        unsafe { &raw mut (*self.memory.as_mut_ptr().cast::<Shared>()).slots[number] }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        shared!(self, is_closed).store(1, SeqCst);
    }
}

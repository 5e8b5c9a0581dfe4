//! Reads the two tracepoints around a wait.

use std::hash::{BuildHasher, Hasher};

use anyhow::{Result, ensure};
use foldhash::quality::FixedState;
use perfpipe_common::abi::{CpuMode, SampleFormat};
use perfpipe_common::tracepoints::Field;
use perfpipe_common::{Metadata, VirtAddr};
use perfpipe_engine::Hit;

use super::flags::{Flags, Grouping};
use super::kinds::LockKind;
use crate::{Decoder, Probes};

/// The bits of `common_flags` for a hard interrupt, a soft one and an NMI.
const INTERRUPT_FLAGS: u8 = 0x08 | 0x10 | 0x40;

#[derive(Clone, Copy, Debug)]
pub struct LockEvent {
    pub(crate) lock: VirtAddr,
    /// Tells a thread's own waits from those of the interrupts that it suffers.
    pub(crate) context: u8,
    /// `None` for an end.
    pub(crate) begin: Option<Begin>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Begin {
    pub(crate) kind: LockKind,
    /// A hash of the user frames. They part the rows, and this way no program is opened just for that.
    pub(crate) user_frames: u64,
    depth: u16,
}

struct Layout {
    lock: Field,
    context: Option<Field>,
    /// Only a begin has them.
    flags: Option<Field>,
}

pub struct LockDecoder {
    probes: Probes<Layout>,
    max_stack: usize,
    stack_skip: usize,
    names_user_frames: bool,
}

impl LockDecoder {
    pub(crate) fn new(metadata: &Metadata, flags: &Flags, max_stack: usize) -> Result<LockDecoder> {
        let probes = Probes::new(metadata, |probe| {
            let flags = match probe.name() {
                ("lock", "contention_begin") => Some(probe.field("flags")?),
                ("lock", "contention_end") => None,
                _ => return Ok(None),
            };
            Ok(Some(Layout {
                lock: probe.field("lock_addr")?,
                context: probe.optional("common_flags"),
                flags,
            }))
        })?;
        probes.require(|layout| layout.flags.is_some(), "lock:contention_begin", "lock")?;
        probes.require(|layout| layout.flags.is_none(), "lock:contention_end", "lock")?;

        let reads_stacks = flags.grouping() == Grouping::Caller || flags.filters_by_function();
        let lacks_stacks = probes.lack(metadata, SampleFormat::CALLCHAIN, |layout| layout.flags.is_some());
        ensure!(
            !(reads_stacks && lacks_stacks),
            "callers need callchains, which this recording lacks: record with -g, or use -t or -l without -S"
        );
        Ok(LockDecoder {
            probes,
            max_stack: if reads_stacks { max_stack.min(u16::MAX.into()) } else { 0 },
            stack_skip: flags.stack_skip,
            names_user_frames: flags.shows_callchains(),
        })
    }

    fn begin(&self, hit: &Hit<'_>, kind: LockKind) -> Begin {
        let (mut depth, mut kernel_depth, mut user_frames) = (0, 0, FixedState::default().build_hasher());
        hit.walk_recorded(self.max_stack, |code| {
            depth += 1;
            if code.mode == CpuMode::Kernel {
                kernel_depth = depth;
            } else if depth > self.stack_skip {
                user_frames.write_u64(code.address.0);
            }
        });
        let depth = if self.names_user_frames { self.max_stack } else { kernel_depth };
        Begin { kind, user_frames: user_frames.finish(), depth: depth as u16 }
    }
}

impl Decoder for LockDecoder {
    type Event = LockEvent;

    fn wants(&self, hit: &Hit<'_>) -> bool {
        self.probes.get(hit.event).is_some()
    }

    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<LockEvent> {
        let layout = self.probes.get(hit.event)?;
        let begin = match &layout.flags {
            Some(flags) => Some(self.begin(hit, LockKind(flags.integer(raw)? as u32))),
            None => None,
        };
        let context = layout.context.as_ref().map_or(Some(0), |field| field.integer(raw))? as u8;
        Some(LockEvent {
            lock: VirtAddr(layout.lock.integer(raw)?),
            context: context & INTERRUPT_FLAGS,
            begin,
        })
    }

    fn depth(&self, event: &LockEvent) -> usize {
        event.begin.map_or(0, |begin| begin.depth.into())
    }
}

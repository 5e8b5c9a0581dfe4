//! Who ended a wait: the sample that the kernel takes where one thread wakes another.

use perfpipe_common::{Cursor, Tid};
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::{Catalog, FrameId, Hit, StackId};

/// Where `common_flags` is in the data of every tracepoint, and its bits for the two kinds of interrupt.
const FLAGS_AT: usize = 2;
const IN_HARD_INTERRUPT: u8 = 0x08;
const IN_SOFT_INTERRUPT: u8 = 0x10;

/// The thread that ran when another was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    pub name: ThreadName,
    pub stack: StackId,
    flags: u8,
}

impl Waker {
    /// Also gives the thread that it woke, whose id lies `woken_at` in the tracepoint's data.
    pub fn decode(hit: &Hit<'_>, woken_at: usize, stack: StackId) -> Option<(Tid, Waker)> {
        let (raw, name) = (hit.raw(), hit.thread.name);
        let woken = Tid(Cursor::new(raw.get(woken_at..)?, hit.record.order).i32()?);
        Some((
            woken,
            Waker { name, stack, flags: raw.get(FLAGS_AT)? & (IN_HARD_INTERRUPT | IN_SOFT_INTERRUPT) },
        ))
    }

    /// Its frames, and whether they are those of an interrupt. The thread that one happens to hit woke nobody, but
    /// the kernel delivers a packet for the same machine in a soft interrupt of its sender.
    pub fn frames<'a>(&self, catalog: &'a Catalog) -> (&'a [FrameId], bool) {
        let frames = catalog.stack(self.stack);
        let name = |frame: &FrameId| catalog.frame(*frame).function.as_deref().unwrap_or_default();
        let has = |part: &str| frames.iter().any(|frame| name(frame).contains(part));
        let is_sender = self.flags == IN_SOFT_INTERRUPT && has("dev_queue_xmit") && !has("irq_exit");
        if self.flags == 0 || is_sender {
            return (frames, false);
        }
        let is_entry = |frame: &FrameId| {
            ["asm_", "el0", "el1", "handle_softirqs", "__do_softirq"]
                .iter()
                .any(|entry| name(frame).starts_with(entry))
        };
        (&frames[..frames.iter().position(is_entry).map_or(0, |entry| entry + 1)], true)
    }
}

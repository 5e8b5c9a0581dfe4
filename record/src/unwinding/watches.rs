//! Lets stacks go on beyond their copies, where the outer frames are sure to be unchanged.
//!
//! The unwind stage names an anchor: the place of a return address in a thread's stack. A hardware breakpoint
//! watches that word, and then the stack is read from there outward. Until the word is written, no call has
//! been made at that depth, so any sample that still has a frame there also has the callers that were read.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use perfpipe_common::unwinding::{Look, Question};
use perfpipe_common::{Tid, VirtAddr};

use super::live_stack;
use crate::events::Tripwire;

/// Each holds a descriptor.
const MOST_WATCHES: usize = 64;
const MOST_BYTES: usize = 32 << 20;
/// A thread whose watches come to nothing is left alone for twice as long each time, between these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// This keeps the cost of reading large stacks to a few percent.
const REST_PER_BYTE: Duration = Duration::from_nanos(40);
/// A thread that has had no watch for so long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Watches {
    threads: HashMap<Tid, Watched>,
    changed: Vec<Tid>,
}

#[derive(Debug)]
struct Watched {
    watch: Option<Watch>,
    rest: Duration,
    next_try: Instant,
}

#[derive(Debug)]
struct Watch {
    tripwire: Tripwire,
    size: usize,
    /// Until the stage has it.
    look: Option<Look>,
    /// Whether the rings have been emptied since the look, so that all further samples are newer.
    is_ripe: bool,
}

impl Watches {
    /// Call it after a round's samples have been taken from the rings, and before they are asked about.
    pub fn update(&mut self, question: &mut Question) {
        for (&tid, thread) in &mut self.threads {
            if thread.watch.take_if(|watch| !watch.tripwire.is_intact() || !live_stack::exists(tid)).is_some()
            {
                self.changed.push(tid);
            }
            if let Some(watch) = &mut thread.watch {
                if watch.is_ripe {
                    thread.rest = if watch.look.is_none() { SHORTEST_REST } else { thread.rest };
                    question.looks.extend(watch.look.take());
                }
                watch.is_ripe = true;
            }
        }
        let now = Instant::now();
        self.threads.retain(|_, thread| thread.watch.is_some() || now < thread.next_try + MEMORY);
        question.changed.append(&mut self.changed);
    }

    /// Takes the anchors of an answer.
    pub fn set(&mut self, wanted: &[(Tid, VirtAddr)]) {
        let now = Instant::now();
        for &(tid, anchor) in wanted {
            let (count, bytes) = self.watches().fold((0, 0), |sum, watch| (sum.0 + 1, sum.1 + watch.size));
            let thread = self.threads.entry(tid).or_insert(Watched {
                watch: None,
                rest: SHORTEST_REST,
                next_try: now,
            });
            // The stage has not had the chance to use a new watch.
            if now < thread.next_try || thread.watch.as_ref().is_some_and(|watch| watch.look.is_some()) {
                continue;
            }
            (thread.next_try, thread.rest) = (now + thread.rest, (2 * thread.rest).min(LONGEST_REST));
            let old = thread.watch.take();
            self.changed.extend(old.is_some().then_some(tid));
            if old.is_some() || count < MOST_WATCHES {
                let room = MOST_BYTES.saturating_sub(bytes) + old.map_or(0, |old| old.size);
                thread.watch = Watch::new(tid, anchor, room);
                let size = thread.watch.as_ref().map_or(0, |watch| watch.size as u32);
                thread.next_try = thread.next_try.max(now + REST_PER_BYTE * size);
            }
        }
    }

    /// Whether a look waits for the next round, which should then come at once.
    pub fn has_unripe(&self) -> bool {
        self.watches().any(|watch| !watch.is_ripe)
    }

    pub fn is_empty(&self) -> bool {
        self.watches().next().is_none()
    }

    fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.threads.values().filter_map(|thread| thread.watch.as_ref())
    }
}

impl Watch {
    /// The tripwire comes first, so that nothing can change between the look and its start.
    fn new(tid: Tid, anchor: VirtAddr, room: usize) -> Option<Watch> {
        let size = live_stack::size_above(tid, anchor).filter(|&size| size <= room)?;
        let tripwire = Tripwire::set(tid, anchor).ok()?;
        let bytes = live_stack::read(tid, anchor, size)?;
        Some(Watch { tripwire, size, look: Some(Look { tid, anchor, bytes }), is_ripe: false })
    }
}

//! Lets stacks go on beyond their copies, where the outer frames are sure to be unchanged.
//!
//! The unwind stage names an anchor: the place of a return address in a thread's stack. A hardware breakpoint
//! watches that word, and then the stack is read from there outward. Until the word is written, no call has
//! been made at that depth, so any sample that still has a frame there also has the callers that were read.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use perfpipe_common::Tid;
use perfpipe_common::unwinding::{Anchor, Look, Question};
use perfpipe_events::Tripwire;

use super::live_stack;

/// Each holds a descriptor.
const MOST_WATCHES: usize = 64;
/// A deep spell must not push out the watch of a lasting frame. Processors have four debug registers or more.
const MOST_PER_THREAD: usize = 2;
const MOST_BYTES: usize = 32 << 20;
/// A thread whose watches come to nothing is left alone for twice as long each time, between these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// This keeps the cost of reading large stacks to a few percent.
const REST_PER_BYTE: Duration = Duration::from_nanos(40);
/// A thread whose rest has been over for so long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Watches {
    /// The oldest first.
    all: Vec<Watch>,
    rests: HashMap<Tid, Rest>,
    /// Those that have ended, until the stage is told.
    ended: Vec<Anchor>,
}

#[derive(Debug)]
struct Rest {
    until: Instant,
    next: Duration,
}

#[derive(Debug)]
struct Watch {
    anchor: Anchor,
    tripwire: Tripwire,
    size: usize,
    age: Age,
}

#[derive(Debug)]
enum Age {
    /// The rings may still hold samples that are older than the look.
    Fresh(Vec<u8>),
    Ripe(Vec<u8>),
    Sent,
    /// It has lasted through a round.
    Proven,
}

impl Watches {
    /// Call it after a round's samples have been taken from the rings, and before they are asked about.
    pub fn update(&mut self, question: &mut Question) {
        let has_ended =
            |watch: &mut Watch| !watch.tripwire.is_intact() || !live_stack::exists(watch.anchor.tid);
        question.ended =
            self.ended.drain(..).chain(self.all.extract_if(.., has_ended).map(|it| it.anchor)).collect();
        for Watch { anchor, age, .. } in &mut self.all {
            *age = match std::mem::replace(age, Age::Proven) {
                Age::Fresh(bytes) => Age::Ripe(bytes),
                Age::Ripe(bytes) => {
                    question.looks.push(Look { anchor: *anchor, bytes });
                    Age::Sent
                }
                Age::Sent => {
                    self.rests.entry(anchor.tid).and_modify(|rest| rest.next = SHORTEST_REST);
                    Age::Proven
                }
                Age::Proven => Age::Proven,
            };
        }
        let now = Instant::now();
        self.rests.retain(|_, rest| now < rest.until + MEMORY);
    }

    /// Takes the anchors of an answer.
    pub fn set(&mut self, wanted: &[Anchor]) {
        let now = Instant::now();
        for &anchor in wanted {
            let is_of_thread = |watch: &Watch| watch.anchor.tid == anchor.tid;
            let is_untried = |watch: &Watch| matches!(watch.age, Age::Fresh(_) | Age::Ripe(_));
            let rest = self.rests.entry(anchor.tid).or_insert(Rest { until: now, next: SHORTEST_REST });
            if now < rest.until
                || self
                    .all
                    .iter()
                    .any(|watch| watch.anchor == anchor || is_of_thread(watch) && is_untried(watch))
            {
                continue;
            }
            let surplus =
                (0..self.all.len()).filter(|&at| is_of_thread(&self.all[at])).nth(MOST_PER_THREAD - 1);
            self.ended.extend(surplus.map(|at| self.all.remove(at).anchor));
            let room = MOST_BYTES - self.all.iter().map(|watch| watch.size).sum::<usize>();
            let watch = (self.all.len() < MOST_WATCHES).then(|| Watch::new(anchor, room)).flatten();
            let cost = REST_PER_BYTE * watch.as_ref().map_or(0, |watch| watch.size as u32);
            *rest = Rest { until: now + rest.next.max(cost), next: (2 * rest.next).min(LONGEST_REST) };
            self.all.extend(watch);
        }
    }

    /// Whether a look waits for the next round, which should then come at once.
    pub fn has_fresh(&self) -> bool {
        self.all.iter().any(|watch| matches!(watch.age, Age::Fresh(_)))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

impl Watch {
    /// The tripwire comes first, so that nothing can change between the look and its start.
    fn new(anchor @ Anchor { tid, address }: Anchor, room: usize) -> Option<Watch> {
        let size = live_stack::size_above(tid, address).filter(|&size| size <= room)?;
        let tripwire = Tripwire::set(tid, address).ok()?;
        Some(Watch { anchor, tripwire, size, age: Age::Fresh(live_stack::read(tid, address, size)?) })
    }
}

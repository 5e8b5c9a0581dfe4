//! Finds a thread's state, and follows its frames.
//!
//! Each native call of the interpreter runs some of them. From 3.10 on it keeps a structure on the C stack, which
//! says which: a `cframe`, or from 3.12 on an entry frame.

use std::mem::take;

use super::codes::RawFrame;
use super::layout::Layout;
use crate::memory::{Pointer, View};
use crate::sample::Sample;

/// Three times Python's usual limit on recursion.
const MOST_FRAMES: usize = 3000;
const MOST_THREADS: usize = 8192;
/// The least `owner` of a frame that only marks a call of the interpreter.
const ENTRY: u8 = 3;
/// Where 3.10 has a thread's innermost `cframe`.
const CFRAME_OF_3_10: u64 = 48;
/// A thread's state is no larger in 3.10 and 3.11.
const STATE_SIZE: u64 = 384;
/// No thread's stack is larger.
const LARGEST_STACK: u64 = 1 << 30;

/// The frames of one call of the interpreter, innermost first, and a place in that call's native frame.
pub type RawRun = (Option<Pointer>, Vec<RawFrame>);

/// The state of a thread, and the id that it had.
#[derive(Clone, Copy, Debug)]
pub struct Thread {
    state: Pointer,
    id: u64,
}

impl Thread {
    /// The one that a sample is of.
    pub fn find(
        runtime: Pointer,
        sample: &Sample<'_>,
        layout: &Layout,
        memory: &mut View<'_>,
    ) -> Option<Thread> {
        let mut all = Vec::new();
        for interpreter in list(runtime + layout.first_interpreter, layout.next_interpreter, memory) {
            all.extend(list(interpreter + layout.first_thread, layout.next_thread, memory));
            all.truncate(MOST_THREADS);
        }
        let mut all = Vec::from_iter(
            all.into_iter()
                .filter_map(|state| Some(Thread { state, id: memory.u64(state + layout.thread_id)? })),
        );
        // A thread's id is the address of a block at the top of its stack, except for the first, which is the oldest.
        let distance =
            |thread: &Thread| Pointer(thread.id).beyond(sample.top()).filter(|&bytes| bytes < LARGEST_STACK);
        all.reverse();
        all.sort_by_key(|thread| distance(thread).unwrap_or(u64::MAX));
        let is_first = sample.tid == sample.pid.main_thread();
        all.into_iter().find(|thread| match thread.runs(layout, memory).as_deref() {
            Some([(Some(place), _), ..]) => sample.copied().contains(place),
            Some([(None, _), ..]) => is_first || distance(thread).is_some(),
            _ => false,
        })
    }

    /// A state is freed when its thread leaves Python, and its memory may then be another's.
    pub fn is_still_its_own(&self, layout: &Layout, memory: &mut View<'_>) -> bool {
        memory.u64(self.state + layout.thread_id) == Some(self.id)
    }

    /// Innermost first. `None` if they do not hang together.
    pub fn runs(&self, layout: &Layout, memory: &mut View<'_>) -> Option<Vec<RawRun>> {
        let cframes = match layout.minor {
            10 => list(self.state + CFRAME_OF_3_10, 8, memory),
            11 => list(self.state + layout.thread_frame, 16, memory),
            _ => Vec::new(),
        };
        // The last is part of the thread's state, and belongs to no call. Its link may be anything.
        let is_of_call = |cframe: &&Pointer| cframe.beyond(self.state).is_none_or(|into| into >= STATE_SIZE);
        let cframes = &cframes[..cframes.iter().take_while(is_of_call).count()];
        let runs = Thread::follow(self.innermost_frame(layout, memory)?, cframes, layout, memory);
        // 3.11 links a call's `cframe` before it has filled it in.
        let of_callers = || {
            Thread::follow(*cframes.get(1).filter(|_| layout.minor == 11)? + 8, &cframes[1..], layout, memory)
        };
        runs.or_else(of_callers)
    }

    fn follow(
        innermost: Pointer,
        cframes: &[Pointer],
        layout: &Layout,
        memory: &mut View<'_>,
    ) -> Option<Vec<RawRun>> {
        let (mut runs, mut run, mut count) = (Vec::<RawRun>::new(), Vec::new(), 0);
        let mut next = memory.pointer(innermost)?;
        while let Some(frame) = next.non_null() {
            count += 1;
            next = memory.pointer(frame + layout.previous_frame).filter(|_| count <= MOST_FRAMES)?;
            let role = if layout.minor >= 11 { memory.u8(frame + layout.frame_role)? } else { 1 };
            if layout.minor >= 12 && role >= ENTRY {
                runs.extend((!run.is_empty()).then(|| (Some(frame), take(&mut run))));
                continue;
            }
            if layout.minor == 11 && run.is_empty() {
                (memory.pointer(*cframes.get(runs.len())? + 8)? == frame).then_some(())?;
            }
            // From 3.14 on, the low bits of a reference are flags.
            let code = Pointer(memory.u64(frame + layout.frame_code)? & !7);
            run.push(RawFrame { code, instruction: memory.u64(frame + layout.frame_instruction)? });
            if layout.minor <= 11 && role == 1 {
                runs.push((None, take(&mut run)));
            }
        }
        if matches!(layout.minor, 10 | 11) {
            // A call links its frame and its `cframe` one after the other.
            (runs.len().abs_diff(cframes.len()) <= 1).then_some(())?;
            runs.drain(..runs.len().saturating_sub(cframes.len()));
            runs.iter_mut().rev().zip(cframes.iter().rev()).for_each(|(run, &cframe)| run.0 = Some(cframe));
        }
        run.is_empty().then_some(runs)
    }

    /// Whether it is still at the instruction that was read, as a thread that runs on another CPU would not be.
    pub fn has_stood_still(&self, layout: &Layout, memory: &mut View<'_>) -> Option<()> {
        let link = self.innermost_frame(layout, memory)?;
        let instruction = Some(memory.pointer(link)? + layout.frame_instruction)
            .filter(|&place| memory.u64(place).is_some());
        let places = [self.state + layout.thread_frame, link, instruction.unwrap_or(link)];
        let now = memory.gather(&places.map(|place| (place.into(), 8)))?;
        (0..)
            .zip(places)
            .all(|(number, place)| memory.pointer(place) == Some(Pointer::within(&now, 8 * number)))
            .then_some(())
    }

    /// Where the pointer to it is.
    fn innermost_frame(&self, layout: &Layout, memory: &mut View<'_>) -> Option<Pointer> {
        let place = self.state + layout.thread_frame;
        Some(match layout.minor {
            11 => memory.pointer(place)? + 8,
            12 => memory.pointer(place)?,
            _ => place,
        })
    }
}

/// The entries of a list whose first is named at `head`, and each of which names the next at `link`.
fn list(head: Pointer, link: u64, memory: &mut View<'_>) -> Vec<Pointer> {
    let (mut entries, mut place) = (Vec::new(), head);
    while let Some(entry) =
        memory.pointer(place).and_then(Pointer::non_null).filter(|_| entries.len() < MOST_THREADS)
    {
        entries.push(entry);
        place = entry + link;
    }
    entries
}

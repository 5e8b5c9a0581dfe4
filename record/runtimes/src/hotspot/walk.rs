//! From each frame of generated code to its caller, on x86_64.
//!
//! Where native code returns to Java, only the unwind stage can tell. So every word of the stack that points into
//! generated code is taken for a return address, and the stage picks the steps that it comes to.

use std::ops::Range;
use std::time::Instant;

use foldhash::HashSet;
use perfpipe_common::records::{Caller, Exit, Host, Run, RuntimeFrameId};

use super::code_cache::{CodeCache, Kind};
use super::methods::Methods;
use super::tables::Fields;
use crate::memory::Pointer;
use crate::names::Names;
use crate::sample::Sample;

/// With their frames, so many fit in a record.
const MOST_WORDS: usize = 7000;
const WORDS_OF_A_STEP: usize = 7;
/// How far below its frame pointer an interpreted frame has each of these.
const CALLERS_STACK_POINTER: u64 = 8;
const METHOD: u64 = 24;
const BYTECODE_POINTER: u64 = 64;
const TOP_OF_MONITORS: u64 = 72;
const MOST_MONITOR_BYTES: u64 = 1024;
/// A stub that states no size of its frame pushes no more.
const LARGEST_STUB_FRAME: u64 = 512;
const PUSH_RBP: u8 = 0x55;

pub struct Walk<'a, 'm, 'n> {
    pub sample: &'a Sample<'a>,
    pub fields: Fields<'a, 'm>,
    pub names: &'a mut Names<'n>,
    pub code: &'a mut CodeCache,
    pub methods: &'a mut Methods,
    pub generated: Range<Pointer>,
    /// Where the first Java frame returns to.
    pub call_stub: Pointer,
    pub now: Instant,
}

/// A frame, and how it was come by.
#[derive(Clone, Copy)]
struct Frame {
    address: Pointer,
    top: Pointer,
    frame_pointer: Pointer,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Sampled,
    /// Native code or a stub may return to it.
    Found,
    /// A Java frame returns to it.
    CalledJava,
}

/// `Err` if the caller is unknown: `true` if it lies beyond the copy.
type Step = (Vec<RuntimeFrameId>, Result<Frame, bool>);

impl Walk<'_, '_, '_> {
    pub fn runs(&mut self) -> Vec<Run> {
        let sample = self.sample;
        let (address, frame_pointer) = (Pointer(sample.program_counter.0), Pointer(sample.frame_pointer));
        let sampled = Frame { address, top: sample.top(), frame_pointer, origin: Origin::Sampled };
        let generated = self.generated.clone();
        let slots = sample.words().filter(|(_, word)| generated.contains(word));
        let found = slots.filter_map(|(slot, _)| returning_at(sample, slot, Origin::Found).ok());
        let (mut runs, mut seen, mut words) = (Vec::new(), HashSet::default(), 0);
        for first in [sampled].into_iter().chain(found) {
            let mut next = Some(first);
            while let Some(frame) =
                next.filter(|it| generated.contains(&it.address) && seen.insert((it.address, it.top)))
            {
                let Some((frames, caller)) = self.step(frame) else { break };
                let caller =
                    caller.and_then(|caller| if caller.top > frame.top { Ok(caller) } else { Err(false) });
                words += WORDS_OF_A_STEP + frames.len();
                if words > MOST_WORDS {
                    return runs;
                }
                let exit = match caller {
                    Ok(Frame { address, top, frame_pointer, .. }) => Exit::To(Caller {
                        address: address.into(),
                        stack_pointer: top.into(),
                        frame_pointer: frame_pointer.0,
                    }),
                    Err(true) => Exit::Beyond,
                    Err(false) => Exit::Unknown,
                };
                runs.push(Run {
                    host: Host::At { address: frame.address.into(), stack_pointer: frame.top.into(), exit },
                    frames,
                });
                next = caller.ok();
            }
        }
        runs
    }

    fn step(&mut self, frame: Frame) -> Option<Step> {
        if frame.address == self.call_stub {
            return Some((Vec::new(), returning_at(self.sample, frame.frame_pointer + 8, Origin::Found)));
        }
        let blob = self.code.at(frame.address, self.now, &mut self.fields)?;
        let (start, size, is_sampled) = (blob.code.start, blob.frame_size, frame.origin == Origin::Sampled);
        let by_size = |origin| returning_at(self.sample, frame.top + size - 8, origin);
        Some(match &mut blob.kind {
            Kind::Interpreter => return self.interpreted(frame),
            Kind::Compiled(compiled) if size > 0 && !is_sampled => {
                // The return address of code that has been given up leads to a handler, and the real one is kept.
                let saved = self.sample.word(frame.top + compiled.saved_return);
                let calls = [Some(frame.address), saved]
                    .into_iter()
                    .flatten()
                    .filter_map(|address| address.beyond(start));
                let offset = calls
                    .clone()
                    .find(|&offset| compiled.has_call_before(offset))
                    .or(frame.address.beyond(start));
                (
                    compiled.frames(offset, (self.methods, self.now), &mut self.fields, self.names)?,
                    by_size(Origin::CalledJava),
                )
            }
            Kind::Compiled(compiled) if size > 0 => {
                let unfinished = unfinished_frame(frame.address, &compiled.prologue, size, &mut self.fields)?;
                let offset =
                    frame.address.beyond(start).filter(|_| unfinished.is_none()).map(|offset| offset + 1);
                let frames =
                    compiled.frames(offset, (self.methods, self.now), &mut self.fields, self.names)?;
                let caller =
                    match unfinished {
                        Some(pushed) => returning_at(self.sample, frame.top + pushed, Origin::CalledJava)
                            .map(|caller| Frame {
                                frame_pointer: if pushed == 8 {
                                    caller.frame_pointer
                                } else {
                                    frame.frame_pointer
                                },
                                ..caller
                            }),
                        None => by_size(Origin::CalledJava),
                    };
                // A small stub at the end of a method is called from that method.
                match caller {
                    Ok(caller) if !self.generated.contains(&caller.address) => {
                        (Vec::new(), self.caller_of_stub(frame))
                    }
                    caller => (frames, caller),
                }
            }
            _ if size > 0 && !is_sampled => (Vec::new(), by_size(Origin::Found)),
            // Such as the barrier behind which a virtual thread has more frames, on the heap.
            _ if frame.origin == Origin::CalledJava => (Vec::new(), Err(false)),
            _ => (Vec::new(), self.caller_of_stub(frame)),
        })
    }

    fn interpreted(&mut self, frame: Frame) -> Option<Step> {
        let (sample, is_sampled) = (self.sample, frame.origin == Origin::Sampled);
        let base = if is_sampled {
            // While a frame is made or left, the register may still be that of a frame further out.
            let mut below =
                sample.words().take_while(|&(slot, _)| slot < frame.frame_pointer - TOP_OF_MONITORS);
            if !is_interpreted_frame(sample, frame.frame_pointer)
                || below.any(|(_, word)| self.generated.contains(&word))
            {
                return Some((Vec::new(), self.caller_of_stub(frame)));
            }
            frame.frame_pointer
        } else {
            let bases = (0..).map(|number| frame.top + TOP_OF_MONITORS + 8 * number);
            let found = bases
                .take_while(|base| sample.copied().contains(base))
                .find(|&base| is_interpreted_frame(sample, base));
            let Some(base) = found else { return Some((Vec::new(), Err(true))) };
            base
        };
        let method = self.methods.at(sample.word(base - METHOD)?, self.now, &mut self.fields)?;
        let places = [is_sampled.then_some(Pointer(sample.r13)), sample.word(base - BYTECODE_POINTER)];
        let place = places.into_iter().flatten().find(|place| method.bytecode.contains(place));
        let own = method.frame(
            place.and_then(|place| place.beyond(method.bytecode.start)).map(|index| index as u32),
            self.names,
        );
        let top = sample.word(base - CALLERS_STACK_POINTER)?;
        Some((
            vec![own],
            returning_at(sample, base + 8, Origin::CalledJava).map(|caller| Frame { top, ..caller }),
        ))
    }

    /// The return address is on top, or behind the frame pointer, or behind a few registers.
    fn caller_of_stub(&mut self, frame: Frame) -> Result<Frame, bool> {
        let (sample, base) = (self.sample, frame.frame_pointer);
        let is_own = base.beyond(frame.top).is_some_and(|size| size < 8 * LARGEST_STUB_FRAME)
            && !is_interpreted_frame(sample, base);
        let pushed = (1..LARGEST_STUB_FRAME / 8).map(|number| frame.top + 8 * number);
        let mut slots = [frame.top].into_iter().chain(is_own.then_some(base + 8)).chain(pushed);
        let mut is_return = |word: Pointer| {
            self.generated.contains(&word) && self.fields.memory.array(word - 6).is_some_and(follows_call)
        };
        let slot = slots.find(|&slot| sample.word(slot).is_some_and(&mut is_return)).ok_or(false)?;
        let caller = returning_at(sample, slot, Origin::Found)?;
        Ok(if slot == frame.top { Frame { frame_pointer: base, ..caller } } else { caller })
    }
}

/// The frame that the word in a slot returns to. Its callee has pushed the frame pointer.
fn returning_at(sample: &Sample<'_>, slot: Pointer, origin: Origin) -> Result<Frame, bool> {
    let address = sample.word(slot).ok_or(slot >= sample.top())?;
    Ok(Frame { address, top: slot + 8, frame_pointer: sample.word(slot - 8).unwrap_or_default(), origin })
}

/// The interpreter pushes its return addresses, which follow a jump.
fn follows_call(before: [u8; 6]) -> bool {
    matches!(before, [_, 0xe8 | 0xe9, ..] | [.., 0xff, _] | [.., 0xff, _, _] | [0xff, ..])
}

/// Such a frame points at its own monitors: by their address, or from 22 on by a count of words.
fn is_interpreted_frame(sample: &Sample<'_>, base: Pointer) -> bool {
    let Some((monitors, callers)) =
        sample.word(base - TOP_OF_MONITORS).zip(sample.word(base - CALLERS_STACK_POINTER))
    else {
        return false;
    };
    let is_near = |top: Pointer| {
        (base - TOP_OF_MONITORS).beyond(top).is_some_and(|size| size < MOST_MONITOR_BYTES && size % 16 == 0)
    };
    let is_count = monitors.0.wrapping_neg() < MOST_MONITOR_BYTES;
    (is_near(monitors) || is_count && is_near(base + monitors.0.wrapping_mul(8)))
        && callers.beyond(base).is_some_and(|size| (16..1 << 20).contains(&size))
}

/// While compiled code makes its frame or leaves it: how many bytes lie on top of its return address.
fn unfinished_frame(
    address: Pointer,
    prologue: &Range<Pointer>,
    size: u64,
    fields: &mut Fields<'_, '_>,
) -> Option<Option<u64>> {
    if address < prologue.end {
        let done =
            fields.memory.bytes(prologue.start, address.beyond(prologue.start).unwrap_or(0).min(64))?;
        // `sub $N, %rsp`, after a store that probes the stack, and perhaps after `mov %rsp, %rbp`.
        let has_room = done.windows(3).any(|bytes| matches!(bytes, [0x48, 0x81 | 0x83, 0xec]));
        let has_pushed = matches!(done[..], [.., PUSH_RBP] | [.., PUSH_RBP, 0x48, 0x8b | 0x89, _]);
        return Some(Some(if has_room { size - 8 } else { 8 * u64::from(has_pushed) }));
    }
    Some(match fields.memory.array(address)? {
        // `pop %rbp`
        [0x5d, _, _] => Some(8),
        // `ret`, and the test for a safepoint before it.
        [0xc3, ..] | [0x49, 0x3b, 0x67 | 0xa7] => Some(0),
        [0x0f, 0x87, _] if fields.memory.u8(address + 6)? == 0xc3 => Some(0),
        _ => None,
    })
}

//! From the sampled frame outward, until something ends the stack.
//!
//! A wrong frame is worse than a missing one. So an address is given out only if it lies in mapped code,
//! and a frame pointer is followed only where no rule says that the function does not keep one. What
//! no table vouches for must also pass the checks of [`doubt`].

use perfpipe_common::VirtAddr;

use crate::architecture::Register;
use crate::doubt::Owner;
use crate::frame::Failure;
use crate::rule::{Basis, Cfa, Kind};
use crate::{Architecture, Code, Found, Frame, OuterFrames, Rule, Stack, doubt, go, stubs};

/// More than fit in the largest copy of a stack. Signal frames that point at each other could go on forever.
const MOST_FRAMES: usize = 8192;
/// A frame pointer further than this from the stack pointer is some other number.
const LARGEST_FRAME: u64 = 8 << 20;

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The last frame has no caller, so the stack is whole.
    Outermost,
    /// The visitor wants no more.
    Enough,
    /// The next frame lies past the end of the copy.
    Beyond,
    /// The next frame is on another stack, as after a signal that has its own.
    Elsewhere,
    /// The last frame has neither a rule nor a frame pointer.
    NoRule,
    /// A rule gave no address of code, or did not move up the stack.
    Astray,
    /// All of the kernel's chain was used.
    ChainEnded,
    /// A runtime does not say where the caller of one of its frames is.
    HiddenByRuntime,
}

/// Visits each frame's address, with whether it is a return address, for as long as `visit` gives `true`.
///
/// `chain` holds the return addresses that the kernel found by frame pointers, if it was asked to. It reads
/// the stack itself, so its chain can go on where the copy ends. So can `outer`, while a program runs.
pub fn unwind<'a>(
    frame: Frame,
    stack: Stack<'a>,
    chain: &[VirtAddr],
    outer: Option<&mut OuterFrames<'a>>,
    code: &mut impl Code,
    mut visit: impl FnMut(VirtAddr, bool) -> bool,
) -> End {
    walk((frame, false), stack, chain, outer, code, |frame| visit(frame.address, frame.is_return))
}

/// A frame that a walk has come to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Visited {
    pub address: VirtAddr,
    pub is_return: bool,
    /// The kernel's chain does not tell.
    pub stack_pointer: Option<VirtAddr>,
    pub frame_pointer: Option<u64>,
    /// Whether a compiler has described its code.
    pub has_table: bool,
}

/// As [`unwind`], from a frame that may be at a return address.
#[inline]
pub(crate) fn walk<'a>(
    (mut frame, mut is_return): (Frame, bool),
    mut stack: Stack<'a>,
    chain: &[VirtAddr],
    mut outer: Option<&mut OuterFrames<'a>>,
    code: &mut impl Code,
    mut visit: impl FnMut(Visited) -> bool,
) -> End {
    let architecture = frame.architecture;
    let (pointer, by_frame_pointer) = (architecture.frame_pointer(), Rule::by_frame_pointer(architecture));
    let frameless = Rule::at_entry(architecture, 0);
    let first_record = frame.get(pointer).unwrap_or(0);
    let mut address = frame.program_counter();
    let (mut guessed, mut stack_is_known) = (false, true);
    for _ in 0..MOST_FRAMES {
        if frame.get(pointer) == Err(Failure::Unknown) && stack_is_known {
            recover_frame_pointer(&mut frame, (address, is_return), code);
        }
        let mut found = code.find(address, is_return);
        if is_return && matches!(found, Found::Unmapped) {
            let Some(plain) = doubt::mapped(address, architecture, code) else {
                return if guessed { End::NoRule } else { End::Astray };
            };
            (address, found) = (plain, code.find(plain, true));
        }
        let in_vdso;
        if architecture == Architecture::X86 && matches!(found, Found::NoRule) {
            in_vdso = stubs::in_32_bit_vdso(&frame, &stack, is_return);
            found = in_vdso.as_ref().map_or(found, Found::Rule);
        }
        // A signal handler returns to code that never called it.
        let follows_call = is_return && !matches!(found, Found::Rule(rule) if rule.kind == Kind::Signal);
        // The kernel writes that address, which no breakpoint in user space sees.
        if !follows_call && outer.as_ref().is_some_and(|outer| outer.is_at_anchor()) {
            return End::Beyond;
        }
        let (stack_pointer, has_table) = (Some(frame.stack_pointer()), found.basis() == Basis::Table);
        if !visit(Visited {
            address,
            is_return: follows_call,
            stack_pointer,
            frame_pointer: frame.get(pointer).ok(),
            has_table,
        }) {
            return End::Enough;
        }
        let (record, below) = (frame.get(pointer), frame.stack_pointer());
        frame.set(architecture.program_counter(), Ok(address.0));
        let mut basis = found.basis();
        let rule = match (found, record) {
            (Found::Rule(rule), _) if rule.kind == Kind::Outermost => return End::Outermost,
            _ if basis == Basis::CodeAfterClone && frame.get(Register::RESULT) == Ok(0) => {
                return End::Outermost;
            }
            (Found::Rule(rule), _) if stack_is_known => rule,
            (Found::Rule(rule), _) if !rule.keeps_frame_pointer(architecture) => return End::NoRule,
            (_, Err(Failure::Beyond)) => return End::Beyond,
            (_, Err(_)) => return End::NoRule,
            (_, Ok(record)) if !is_plausible(record, below, architecture) => return End::NoRule,
            (Found::Rule(_), _) => &by_frame_pointer,
            (_, Ok(record)) => match doubt::owner(record, &frame, is_return, &stack, code) {
                Owner::Unseen => &by_frame_pointer,
                Owner::Other => return End::NoRule,
                owner => {
                    basis = Basis::Stack;
                    if owner == Owner::Caller { &frameless } else { &by_frame_pointer }
                }
            },
        };
        if matches!(rule.cfa, Cfa::Switched)
            && let Some(rest) = go::callers_in_chain(&frame, rule, &stack, (first_record, chain))
        {
            let end = follow_chain(rest, basis, architecture, code, visit);
            return if end == End::Beyond { End::Elsewhere } else { end };
        }
        guessed = std::ptr::eq(rule, &by_frame_pointer);
        // On aarch64 the record may be anywhere in its frame, so it does not tell where the caller's starts.
        stack_is_known = !guessed || architecture != Architecture::Aarch64;
        let mut stepped = frame.step(rule, &stack);
        if let Some(outer) = &mut outer {
            stepped = outer.cross((&mut frame, below), rule, &mut stack, stepped);
        }
        let next = match stepped {
            // A wrong rule can land on any zero. The root of a stack has one for its frame pointer too.
            Ok(0) if !guessed && basis == Basis::Table && frame.get(pointer) == Ok(0) => {
                return End::Outermost;
            }
            Ok(next) => VirtAddr(next),
            Err(Failure::Beyond) => {
                let own =
                    record.ok().filter(|&record| record >= below.0 && rule.keeps_frame_pointer(architecture));
                let rest =
                    own.and_then(|own| chain.get(links_to(own, first_record, &stack, architecture)?..));
                return rest.map_or(End::Beyond, |rest| follow_chain(rest, basis, architecture, code, visit));
            }
            Err(_) if basis != Basis::Table => return End::NoRule,
            Err(_) => return End::Astray,
        };
        let (above, kind) = (frame.stack_pointer(), rule.kind);
        if basis != Basis::Table && !doubt::is_caller(next, basis, architecture, code) {
            return End::NoRule;
        }
        if kind == Kind::Signal {
            if above.0.wrapping_sub(stack.start.0) > LARGEST_FRAME {
                visit(Visited {
                    address: next,
                    is_return: false,
                    stack_pointer: None,
                    frame_pointer: None,
                    has_table: false,
                });
                return End::Elsewhere;
            }
        } else if above < below || (above == below && (is_return || next == address)) {
            return End::Astray;
        }
        (address, is_return) = (next, kind == Kind::Call);
    }
    End::Astray
}

/// Of a thread that sleeps, only the stack pointer is known until some frame has saved the frame pointer.
#[cold]
fn recover_frame_pointer(frame: &mut Frame, (address, is_return): (VirtAddr, bool), code: &mut impl Code) {
    let pointer = frame.architecture.frame_pointer();
    let is_needed = matches!(code.find(address, is_return), Found::Rule(Rule { cfa: Cfa::Offset(base, _), .. }) if *base == pointer);
    if let Some(size) = is_needed.then(|| code.frame_size(address, is_return)).flatten() {
        frame.set(pointer, Ok(frame.stack_pointer().0.wrapping_add(size)));
    }
}

fn is_plausible(record: u64, stack_pointer: VirtAddr, architecture: Architecture) -> bool {
    record.wrapping_sub(stack_pointer.0) < LARGEST_FRAME && record.is_multiple_of(architecture.word().into())
}

/// How many frame records the kernel's walk, which began at `first`, passed before it came to `wanted`.
fn links_to(wanted: u64, first: u64, stack: &Stack<'_>, architecture: Architecture) -> Option<usize> {
    let next = |&record: &u64| stack.read(record, architecture.word()).ok().filter(|&next| next > record);
    std::iter::successors(Some(first), next).position(|record| record == wanted)
}

/// Past a function that keeps no frame pointer, the chain would skip that function's caller. `basis` is that of
/// the frame before the chain.
fn follow_chain(
    chain: &[VirtAddr],
    mut basis: Basis,
    architecture: Architecture,
    code: &mut impl Code,
    mut visit: impl FnMut(Visited) -> bool,
) -> End {
    for &address in chain {
        if basis != Basis::Table && !doubt::is_caller(address, basis, architecture, code) {
            return End::Beyond;
        }
        let found = code.find(address, true);
        basis = found.basis();
        let end = match found {
            Found::Unmapped => return End::Beyond,
            Found::Rule(rule) if rule.kind == Kind::Outermost => Some(End::Outermost),
            Found::Rule(rule) if !rule.keeps_frame_pointer(architecture) => Some(End::Beyond),
            Found::Rule(_) | Found::NoRule => None,
        };
        if !visit(Visited {
            address,
            is_return: true,
            stack_pointer: None,
            frame_pointer: None,
            has_table: basis == Basis::Table,
        }) {
            return End::Enough;
        }
        if let Some(end) = end {
            return end;
        }
    }
    if chain.is_empty() { End::Beyond } else { End::ChainEnded }
}

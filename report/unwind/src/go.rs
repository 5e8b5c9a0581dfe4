//! Rules for Go code, from the frame sizes in its own tables, and the way across its switches of stack.
//!
//! A goroutine has a stack of its own, and moves to its thread's stack for the runtime's work and for C. A
//! sample copies only the stack in use, so the other one can be had only from the kernel's chain.

use perfpipe_common::VirtAddr;
use perfpipe_symbols::{GoFunction, Image, LinkAddr};
use smallvec::smallvec;

use crate::architecture::Register;
use crate::rule::{Basis, Cfa, Kind, Recovery};
use crate::{Architecture, Frame, Rule, Stack, stubs};

/// What these call on the thread's stack never returns: the goroutine is resumed later, maybe elsewhere.
const NEVER_RETURN: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];
/// A signal handler makes it look as if the interrupted instruction had called these.
const INJECTED: [&[u8]; 3] = [b"runtime.asyncPreempt", b"runtime.sigpanic", b"runtime.sigpanic0"];
/// Go's own tracebacks end here, but the kernel's frame above it says what was interrupted.
const SIGNAL_HANDLER: &[u8] = b"runtime.sigtramp";
/// A function has set the frame pointer this soon, if it ever does.
const LONGEST_PROLOGUE: usize = 80;

/// `None` if the code is not Go's. Its DWARF is no match for this, as it is silent on switches of stack.
pub fn rule(image: &Image, address: LinkAddr, is_return: bool, architecture: Architecture) -> Option<Rule> {
    let instruction = LinkAddr(address.0.checked_sub(is_return.into())?);
    let function = image.go_function(instruction)?;
    if let Some(rule) = stubs::signal_return(image, address, architecture) {
        return Some(rule);
    }
    let (size, code) = (function.frame_size(instruction)?, image.bytes_at(function.start)?);
    let (before, after) = code.split_at_checked((address.0 - function.start.0).try_into().ok()?)?;
    let site = Site { architecture, size, is_return, before, after };
    Some(match role(&function) {
        Role::Root => Rule::outermost(architecture),
        _ if size < 0 => site.on_other_stack(false),
        Role::Switch if !site.is_on_first_stack() => site.on_other_stack(site.has_record()),
        Role::Injected => site.injected(),
        Role::Switch | Role::Plain => site.plain(),
    })
}

enum Role {
    Root,
    Switch,
    Injected,
    Plain,
}

fn role(function: &GoFunction<'_>) -> Role {
    match function.name() {
        SIGNAL_HANDLER => Role::Plain,
        _ if function.is_outermost() => Role::Root,
        name if INJECTED.contains(&name) => Role::Injected,
        _ if !function.writes_stack_pointer() => Role::Plain,
        name if NEVER_RETURN.contains(&name) => Role::Root,
        _ => Role::Switch,
    }
}

/// A place in a function.
struct Site<'a> {
    architecture: Architecture,
    size: i32,
    is_return: bool,
    /// The code from the function's start up to here, and from here on.
    before: &'a [u8],
    after: &'a [u8],
}

impl Site<'_> {
    fn plain(&self) -> Rule {
        let (architecture, pointer) = (self.architecture, self.architecture.frame_pointer());
        let mut rule = Rule::at_entry(architecture, 0);
        if architecture == Architecture::Aarch64 {
            rule.cfa = Cfa::Offset(architecture.stack_pointer(), self.size);
            if self.size > 0 {
                store(&mut rule, architecture.return_address(), -i64::from(self.size));
                // The caller's frame pointer lies just below the frame, where a copy does not reach.
                if self.is_return {
                    store(&mut rule, pointer, -i64::from(self.size) - 8);
                } else {
                    rule.others.push((pointer, Recovery::Undefined));
                }
            }
            return rule;
        }
        let distance = self.size.saturating_add(8);
        rule.cfa = Cfa::Offset(architecture.stack_pointer(), distance);
        if self.has_record() {
            store(&mut rule, pointer, -16);
            // Between calls, assembly code may put the register to other uses.
            if self.is_return {
                rule.cfa = Cfa::Framed(distance);
            }
        }
        rule
    }

    fn injected(&self) -> Rule {
        if self.architecture != Architecture::Aarch64 {
            return Rule { kind: Kind::Signal, ..self.plain() };
        }
        // The handler has put the interrupted link register on the stack, to make room for that address.
        let (link, counter) = (self.architecture.return_address(), self.architecture.program_counter());
        let mut rule = Rule {
            kind: Kind::Signal,
            basis: Basis::Table,
            cfa: Cfa::Offset(self.architecture.stack_pointer(), self.size.saturating_add(16)),
            return_address: counter,
            stored: smallvec![(link, -16)],
            others: vec![(self.architecture.frame_pointer(), Recovery::Undefined)],
        };
        match self.size {
            0 => rule.others.push((counter, Recovery::Register(link))),
            size => store(&mut rule, counter, -i64::from(size) - 16),
        }
        rule
    }

    /// Without a record of its own, the chain would skip the function's caller. Then the stack is cut here.
    fn on_other_stack(&self, has_record: bool) -> Rule {
        let mut rule = Rule { cfa: Cfa::Switched, ..Rule::by_frame_pointer(self.architecture) };
        rule.stored.retain(|_| has_record);
        rule
    }

    /// Whether a function that switches is sure not to have done so yet, or to be back.
    fn is_on_first_stack(&self) -> bool {
        let is_x86 = self.architecture == Architecture::X86_64;
        self.before.is_empty() || (is_x86 && self.after.starts_with(&[RETURN]) && !self.is_return)
    }

    /// Whether the frame pointer points at this function's record of its caller.
    fn has_record(&self) -> bool {
        self.size > 0
            && match self.architecture {
                Architecture::Aarch64 => has_own_frame_pointer_on_arm(self.before),
                _ => sets_frame_pointer_on_x86(self.before) && !frees_frame_on_x86(self.after),
            }
    }
}

fn store(rule: &mut Rule, register: Register, distance: i64) {
    match distance.try_into() {
        Ok(near) => rule.stored.push((register, near)),
        Err(_) => rule.others.push((register, Recovery::At(distance))),
    }
}

const RETURN: u8 = 0xc3;

/// `push %rbp; mov %rsp, %rbp`, or before Go 1.21 `lea N(%rsp), %rbp`.
fn sets_frame_pointer_on_x86(code: &[u8]) -> bool {
    let mut windows = code[..code.len().min(LONGEST_PROLOGUE)].windows(4);
    windows.any(|bytes| matches!(bytes, [0x55, 0x48, 0x89, 0xe5] | [0x48, 0x8d, 0x2c | 0x6c | 0xac, 0x24]))
}

/// `add $N, %rsp; ret`, by when the caller's frame pointer is back.
fn frees_frame_on_x86(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x83, 0xc4 | 0xec, _, RETURN, ..] | [0x48, 0x81, 0xc4, _, _, _, _, RETURN, ..])
}

/// Whether `code` has set the frame pointer and not loaded another: in an epilogue, or in those switches that
/// take up the chain of the thread's stack.
fn has_own_frame_pointer_on_arm(code: &[u8]) -> bool {
    /// `sub x29, sp, #8`
    const SET: u32 = 0xd100_23fd;
    /// `ldr`, `ldur` and `ldp` into `x29`, without their addresses.
    const LOADS: [u32; 3] = [0xf940_001d, 0xf840_001d, 0xa940_001d];
    let mut words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.any(|word| word == SET) && !words.any(|word| LOADS.contains(&(word & 0xffc0_001f)))
}

/// For a frame that has switched stacks: the part of the kernel's `chain` that holds its callers, which is
/// empty if none is sure to. `None` if the copy happens to hold them, so that `rule` can be followed.
#[cold]
pub fn callers_in_chain<'a>(
    frame: &Frame,
    rule: &Rule,
    stack: &Stack<'_>,
    (first_record, chain): (u64, &'a [VirtAddr]),
) -> Option<&'a [VirtAddr]> {
    let architecture = frame.architecture;
    if !rule.keeps_frame_pointer(architecture) {
        return Some(&[]);
    }
    let own = frame.get(architecture.frame_pointer());
    let is_copied =
        |record: u64| record >= frame.stack_pointer().0 && stack.read(record.wrapping_add(8), 8).is_ok();
    if architecture == Architecture::X86_64 && own.is_ok_and(is_copied) {
        return None;
    }
    let records = std::iter::successors(Some(first_record), |&record| stack.read(record, 8).ok());
    let by_record = records.take(chain.len()).position(|record| Ok(record) == own);
    // On aarch64 a Go function's record starts below its stack pointer, so the first link may not be copied.
    let by_address = || {
        let is_just_below = first_record.wrapping_add(8) == stack.start.0;
        let found = chain.iter().position(|&address| address == frame.program_counter());
        found.filter(|_| architecture == Architecture::Aarch64 && is_just_below).map(|at| at + 1)
    };
    Some(by_record.or_else(by_address).map_or(&[], |position| &chain[position..]))
}

#[cfg(test)]
mod tests {
    use perfpipe_common::records::Registers;
    use perfpipe_common::{ByteOrder, Words};

    use super::*;

    const START: u64 = 0x9000;
    /// A record on the goroutine's stack, which lies below the thread's.
    const OWN: u64 = 0x1000;
    const SWITCH: u64 = 0x500;
    const CHAIN: [u64; 4] = [0x400, SWITCH, 0x600, 0x700];

    fn callers(architecture: Architecture, prologue: &[u8], first_record: u64) -> Option<Vec<u64>> {
        let mask = if architecture == Architecture::Aarch64 { 0xd << 29 } else { 0x7 << 6 };
        let values = [OWN, START + 32, SWITCH].map(u64::to_le_bytes);
        let registers = Registers { abi: 2, values: Words::new(values.as_flattened(), ByteOrder::Little) };
        let frame = Frame::sampled(architecture, &registers, mask)?;
        let site = Site { architecture, size: 16, is_return: true, before: prologue, after: &[] };
        let words = [START + 16, 0x400, OWN, SWITCH].map(u64::to_le_bytes);
        let stack = Stack { start: VirtAddr(START), bytes: words.as_flattened() };
        let (rule, chain) = (site.on_other_stack(site.has_record()), CHAIN.map(VirtAddr));
        let callers = callers_in_chain(&frame, &rule, &stack, (first_record, &chain))?;
        Some(callers.iter().map(|address| address.0).collect())
    }

    #[test]
    fn the_chain_goes_on_only_from_a_switch_that_has_its_own_record() {
        let (whole, cut) = (Some(CHAIN[2..].to_vec()), Some(Vec::new()));
        let framed = [0x55, 0x48, 0x89, 0xe5];
        assert_eq!(callers(Architecture::X86_64, &framed, START), whole);
        assert_eq!(callers(Architecture::X86_64, &[0x90; 4], START), cut);
        // C code has put the register to another use, so the kernel's chain is noise.
        assert_eq!(callers(Architecture::X86_64, &framed, 42), cut);

        let [set, load] = [0xd100_23fd, 0xf940_379d].map(u32::to_le_bytes);
        assert_eq!(callers(Architecture::Aarch64, &set, START - 8), whole);
        assert_eq!(callers(Architecture::Aarch64, &[set, load].concat(), START - 8), cut);
    }
}

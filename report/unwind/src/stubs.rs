//! Rules for the code that comes without any: PLT stubs, the return from a signal, and a program's start.

use perfpipe_symbols::{Image, LinkAddr};

use crate::architecture::Register;
use crate::instruction::{Flow, Instruction};
use crate::rule::{Basis, Cfa, Kind};
use crate::{Architecture, Frame, Rule, Stack};

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
/// The dynamic loader has the longest start, with two calls.
const START_SIZE: u64 = 128;
/// Where a 32-bit `sigcontext` lies on the stack once the handler has returned.
const PLAIN_CONTEXT: i16 = 4;
const CONTEXT_AFTER_INFO: i16 = 160;

/// For the code that a signal handler returns to, which starts at `address`. musl and the vDSO of aarch64
/// have no rules for it. It is known by its call of `rt_sigreturn`, and the kernel's frame is on the stack.
pub fn signal_return(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<Rule> {
    let (code, first, registers): (&[u8], i16, Vec<u8>) = match architecture {
        // `mov $15, %rax; syscall`, and the `gregs` of a `ucontext_t`.
        Architecture::X86_64 => (
            &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
            40,
            (8..=15).chain([5, 4, 6, 3, 1, 0, 2, 7, 16]).collect(),
        ),
        // `mov x8, #139; svc #0`, and after a `siginfo_t` the `regs`, `sp` and `pc` of a `ucontext_t`.
        Architecture::Aarch64 => (&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4], 128 + 184, (0..=32).collect()),
        // `pop %eax; mov $119, %eax; int $0x80` for `sigreturn`, and the same with 173 and no `pop`.
        Architecture::X86 => {
            let ways: [(&[u8], i16); 2] = [
                (b"\x58\xb8\x77\0\0\0\xcd\x80", PLAIN_CONTEXT),
                (b"\xb8\xad\0\0\0\xcd\x80", CONTEXT_AFTER_INFO),
            ];
            let code = image.bytes_at(address)?;
            return ways.iter().find(|way| code.starts_with(way.0)).map(|way| from_32_bit_context(way.1));
        }
    };
    image.bytes_at(address)?.starts_with(code).then(|| Rule {
        kind: Kind::Signal,
        basis: Basis::Table,
        cfa: Cfa::Offset(architecture.stack_pointer(), 0),
        return_address: architecture.program_counter(),
        stored: registers.into_iter().map(Register).zip((first..).step_by(8)).collect(),
        others: Vec::new(),
    })
}

/// For the code that the function of a `makecontext` coroutine returns to in glibc, which is the root of its stack.
pub fn coroutine_root(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<Rule> {
    /// `mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi`
    const START: [u8; 10] = [0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff];
    let code = image.bytes_at(address).filter(|_| architecture == Architecture::X86_64)?;
    let code = code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(&code);
    code.starts_with(&START).then(|| Rule::outermost(architecture))
}

/// For the vDSO of a 32-bit program, where the reader lacks it. Its ways into a system call and
/// back from a signal handler are known by what lies on the stack.
#[cold]
pub fn in_32_bit_vdso(frame: &Frame, stack: &Stack<'_>, is_return: bool) -> Option<Rule> {
    let word = |offset: i16| stack.read(frame.stack_pointer().0.wrapping_add_signed(offset.into()), 4).ok();
    if !is_return {
        // `ebp`, `edx` and `ecx` were pushed, and still have those values.
        let is_pushed =
            |(register, at)| word(at).is_some_and(|word| frame.get(Register(register)) == Ok(word));
        return [(5, 0), (2, 4), (1, 8)]
            .into_iter()
            .all(is_pushed)
            .then(|| Rule::at_entry(Architecture::X86, 3));
    }
    // The signal's number, and then a `sigcontext`, with or without a `siginfo_t` before it. That holds the
    // interrupted stack pointer twice.
    word(0).filter(|number| (1..=64).contains(number))?;
    let is_context =
        |&at: &i16| word(at + 28).is_some_and(|saved| saved != 0 && word(at + 68) == Some(saved));
    [PLAIN_CONTEXT, CONTEXT_AFTER_INFO].into_iter().find(is_context).map(from_32_bit_context)
}

fn from_32_bit_context(context: i16) -> Rule {
    let general = (0..8).rev().map(Register).zip((context + 16..).step_by(4));
    let program_counter = Architecture::X86.program_counter();
    Rule {
        kind: Kind::Signal,
        basis: Basis::Table,
        stored: general.chain([(program_counter, context + 56)]).collect(),
        cfa: Cfa::Offset(Architecture::X86.stack_pointer(), 0),
        return_address: program_counter,
        others: Vec::new(),
    }
}

/// For a call in generated code after which that only drops its frame and returns, as Python's trampolines do.
pub fn trampoline(after_call: [u8; 5], architecture: Architecture) -> Option<Rule> {
    // `add $SIZE, %rsp; ret`
    let [0x48, 0x83, 0xc4, size @ 0..0x80, 0xc3] = after_call else { return None };
    (architecture == Architecture::X86_64 && size % 8 == 0)
        .then(|| Rule { basis: Basis::Code, ..Rule::at_entry(architecture, i32::from(size / 8)) })
}

/// Only bfd writes rules for stubs, and only for x86.
pub fn plt_stub(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<Rule> {
    let mut sections = PLT_SECTIONS.iter().filter_map(|name| image.section_range(name));
    let section = sections.find(|section| section.contains(&address))?;
    let (code, at) = (image.bytes_at(section.start)?, (address.0 - section.start.0) as usize);
    let pushed = if architecture == Architecture::Aarch64 {
        pushed_on_arm(&code, at)
    } else {
        pushed_on_x86(&code, at)
    };
    Some(Rule::at_entry(architecture, pushed?))
}

/// Stubs push only on the way to lazy binding: the number of the symbol, and in the header one more word.
fn pushed_on_x86(code: &[u8], at: usize) -> Option<i32> {
    const END_BRANCH: [u8; 3] = [0xf3, 0x0f, 0x1e];
    let start = if code.starts_with(&END_BRANCH) { 4 } else { 0 };
    match code.get(start..)? {
        // mold passes the number in a register, and its header pushes both words.
        [0x41, 0x53, ..] if at < 32 => return Some(i32::from(at >= start + 2) + i32::from(at >= start + 8)),
        [0xff, 0x35 | 0xb3, ..] if at < 16 => return Some(1 + i32::from(at >= start + 6)),
        _ => {}
    }
    let follows_push = at % 16 >= 5 && code.get(at - 5) == Some(&0x68);
    Some((follows_push && matches!(code.get(at..)?, [0xe9, ..] | [0xf2, 0xe9, ..])).into())
}

fn pushed_on_arm(code: &[u8], at: usize) -> Option<i32> {
    /// `stp x16, x30, [sp, #-16]!`
    const PUSH: [u8; 4] = [0xf0, 0x7b, 0xbf, 0xa9];
    Some(if at < 32 && code.get(..at)?.as_chunks().0.contains(&PUSH) { 2 } else { 0 })
}

/// Whether the code runs from the entry point to `address` without a jump.
pub fn is_program_start(
    image: &Image,
    address: LinkAddr,
    is_return: bool,
    architecture: Architecture,
) -> bool {
    let entry = image.entry();
    let after = |at: &LinkAddr| {
        let instruction = Instruction::decode(&image.bytes_at(*at)?, *at, architecture)?;
        let goes_on = matches!(instruction.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_));
        goes_on.then(|| LinkAddr(at.0.wrapping_add(instruction.length)))
    };
    entry.0 != 0
        && address.0.wrapping_sub(entry.0).wrapping_sub(is_return.into()) < START_SIZE
        && std::iter::successors(Some(entry), after).take(START_SIZE as usize).any(|at| at == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pushes_are_counted_at_each_instruction_of_lazy_stubs() {
        let header = [0xff, 0x35, 0, 0, 0, 0, 0xff, 0x25, 0, 0, 0, 0, 0x0f, 0x1f, 0x40, 0];
        let stub = [0xff, 0x25, 0, 0, 0, 0, 0x68, 0, 0, 0, 0, 0xe9, 0, 0, 0, 0];
        let lld = [header, stub].concat();
        assert_eq!([0, 6, 16, 22, 27].map(|at| pushed_on_x86(&lld, at).unwrap()), [1, 2, 0, 0, 1]);
        assert_eq!(pushed_on_x86(&stub, 0), Some(0));

        let mut mold = vec![0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, 0xff, 0x35, 0, 0, 0, 0, 0xff, 0x25];
        mold.resize(48, 0xcc);
        assert_eq!([0, 4, 6, 12, 32, 42].map(|at| pushed_on_x86(&mold, at).unwrap()), [0, 0, 1, 2, 0, 0]);
    }
}

//! The names that perf gives to sampled registers, to kinds of branch and to sizes of memory.

use perfpipe_common::records::{Branch, Registers};

const X86: &[&str] = &[
    "AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS", "GS", "R8",
    "R9", "R10", "R11", "R12", "R13", "R14", "R15",
];
const POWERPC: RegisterNames = RegisterNames {
    prefix: "r",
    numbered: 32,
    named: &["nip", "msr", "orig_r3", "ctr", "link", "xer", "ccr"],
};
const RISCV: &str =
    "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";

/// An architecture's registers, in the kernel's order.
#[derive(Clone, Copy, Debug)]
pub struct RegisterNames {
    /// Registers that `named` does not cover are this and their number.
    pub prefix: &'static str,
    /// So many come before the named ones.
    numbered: usize,
    named: &'static [&'static str],
}

impl RegisterNames {
    /// `architecture` is as `uname -m` gives it.
    pub fn of(architecture: &[u8]) -> RegisterNames {
        let (prefix, numbered, named): (_, _, &[_]) = match architecture {
            b"x86_64" | b"x86" | [b'i', _, b'8', b'6'] => ("r", 0, X86),
            b"aarch64" | b"arm64" => ("x", 30, &["lr", "sp", "pc"]),
            [b'a', b'r', b'm', ..] => ("r", 11, &["fp", "ip", "sp", "lr", "pc"]),
            _ => ("r", 0, &[]),
        };
        RegisterNames { prefix, numbered, named }
    }

    pub fn own_name(&self, number: usize) -> Option<&'static str> {
        self.named.get(number.checked_sub(self.numbered)?).copied()
    }
}

/// A dump knows more registers than `script` does, and marks those that it does not know.
pub fn register_in_dump(architecture: &[u8], number: usize) -> String {
    let names = if architecture.starts_with(b"ppc") { POWERPC } else { RegisterNames::of(architecture) };
    let riscv = || RISCV.split(' ').nth(number).filter(|_| architecture == b"riscv64");
    match names.own_name(number).or_else(riscv) {
        Some(name) => name.to_owned(),
        None if number < names.numbered => format!("{}{number}", names.prefix),
        None if number >= 32 && names.named == X86 => format!("XMM{}", (number - 32) / 2),
        None => format!("reg{number}"),
    }
}

/// The number and the value of each register. `mask` says which were sampled.
pub fn numbered(registers: &Registers<'_>, mask: u64) -> impl Iterator<Item = (usize, u64)> {
    (0..64).filter(move |bit| mask >> bit & 1 != 0).zip(registers.values.iter())
}

pub fn branch_kind(branch: &Branch) -> &'static str {
    /// The kernel's `PERF_BR_*` values.
    const KINDS: [&str; 15] = [
        "",
        "COND",
        "UNCOND",
        "IND",
        "CALL",
        "IND_CALL",
        "RET",
        "SYSCALL",
        "SYSRET",
        "COND_CALL",
        "COND_RET",
        "ERET",
        "IRQ",
        "SERROR",
        "NO_TX",
    ];
    KINDS.get(usize::from(branch.kind)).unwrap_or(&"")
}

/// In the largest unit that it has at least `least` of. `None` if that is not even a kilobyte.
pub fn with_unit(bytes: u64, least: u64) -> Option<String> {
    let (shift, unit) =
        [(30, 'G'), (20, 'M'), (10, 'K')].into_iter().find(|(shift, _)| bytes >> shift >= least)?;
    Some(format!("{}{unit}", bytes >> shift))
}

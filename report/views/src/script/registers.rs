//! Sampled registers, by the names that perf gives them on each architecture.

use perfpipe_common::records::Registers;
use perfpipe_engine::writing::Append;

#[derive(Clone, Copy, Debug)]
pub struct RegisterNames {
    /// Registers that `named` does not cover are this and their number.
    prefix: &'static str,
    first_named: usize,
    named: &'static [&'static str],
}

impl RegisterNames {
    /// `architecture` is as `uname -m` gives it.
    pub fn of(architecture: &[u8]) -> RegisterNames {
        const X86: [&str; 24] = [
            "AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS",
            "GS", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15",
        ];
        let (prefix, first_named, named): (_, _, &[_]) = match architecture {
            b"x86_64" | b"x86" | [b'i', _, b'8', b'6'] => ("r", 0, &X86),
            b"aarch64" | b"arm64" => ("x", 30, &["lr", "sp", "pc"]),
            [b'a', b'r', b'm', ..] => ("r", 11, &["fp", "ip", "sp", "lr", "pc"]),
            _ => ("r", 0, &[]),
        };
        RegisterNames { prefix, first_named, named }
    }

    /// `mask` says which registers were sampled.
    pub fn write(&self, registers: &Registers<'_>, mask: u64, out: &mut Vec<u8>) {
        if registers.values.is_empty() {
            return;
        }
        out.put(" ABI:").decimal(registers.abi, 0).put(" ");
        for (number, value) in (0..64_usize).filter(|bit| mask >> bit & 1 != 0).zip(registers.values.iter()) {
            match number.checked_sub(self.first_named).and_then(|position| self.named.get(position)) {
                Some(name) => out.padded(name, 5),
                None => out.padded(&format!("{}{number}", self.prefix), 5),
            };
            out.put(":0x").hex(value, 0).put(" ");
        }
    }
}

//! Turns machine code into text. It knows only bytes and addresses: naming is left to the caller.

mod aarch64;
#[cfg(test)]
mod tests;
mod x86;

/// The kinds of code that can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    /// x86 in 64-bit mode.
    X86_64,
    /// x86 in 32-bit mode.
    X86,
    /// Arm's A64.
    Aarch64,
}

/// How x86 is written. aarch64 has only one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// As objdump and perf do: the source comes first.
    #[default]
    Att,
    /// As the manuals do: the destination comes first.
    Intel,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It may go on there.
    Jump,
    /// It calls the function there.
    Call,
    /// It reads it, writes it or takes it. A call through a pointer reads that pointer.
    Data,
}

/// An instruction, or bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// Where it starts.
    pub address: u64,
    /// In bytes.
    pub length: usize,
    /// That of a jump or a call stops just where its target is to be written.
    pub text: String,
    /// The address that it names, if any.
    pub reference: Option<(Use, u64)>,
}

/// Where operands start, after a short mnemonic.
const OPERAND_COLUMN: usize = 7;

/// Decodes `code`, which lies at `address`. Each byte is in exactly one item.
pub fn disassemble(
    code: &[u8],
    address: u64,
    set: InstructionSet,
    syntax: Syntax,
) -> Box<dyn Iterator<Item = Decoded> + '_> {
    match set {
        InstructionSet::X86_64 => Box::new(x86::disassemble(code, address, 64, syntax)),
        InstructionSet::X86 => Box::new(x86::disassemble(code, address, 32, syntax)),
        InstructionSet::Aarch64 => Box::new(aarch64::disassemble(code, address)),
    }
}

impl Decoded {
    fn raw(address: u64, bytes: &[u8]) -> Decoded {
        let values: Vec<String> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
        Decoded { address, length: bytes.len(), text: spaced(".byte", &values.join(",")), reference: None }
    }
}

fn spaced(mnemonic: &str, operands: &str) -> String {
    format!("{mnemonic:0$} {operands}", OPERAND_COLUMN - 1)
}

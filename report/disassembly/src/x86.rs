//! x86 of 32 and 64 bits, spelled as objdump does where that can be chosen.

use iced_x86::{
    Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, IntelFormatter, MemorySizeOptions,
    Mnemonic, OpKind, Register,
};

use crate::{Decoded, OPERAND_COLUMN, Syntax, Use, spaced};

pub fn disassemble(code: &[u8], start: u64, bits: u32, syntax: Syntax) -> impl Iterator<Item = Decoded> {
    let (mut formatter, mut done) = (formatter(syntax), 0);
    std::iter::from_fn(move || {
        let rest = code.get(done..).filter(|rest| !rest.is_empty())?;
        let address = start.wrapping_add(done as u64);
        let instruction = Decoder::with_ip(bits, rest, address, DecoderOptions::NONE).decode();
        let decoded = if instruction.is_invalid() {
            Decoded::raw(address, &rest[..1])
        } else {
            describe(&instruction, &mut *formatter)
        };
        done += decoded.length;
        Some(decoded)
    })
}

fn formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Att => Box::new(GasFormatter::new()),
        Syntax::Intel => Box::new(IntelFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    options.set_first_operand_char_index(OPERAND_COLUMN as u32);
    if syntax == Syntax::Intel {
        options.set_memory_size_options(MemorySizeOptions::Always);
    }
    formatter
}

fn describe(instruction: &Instruction, formatter: &mut dyn Formatter) -> Decoded {
    let mut text = String::new();
    let reference = match instruction.op0_kind() {
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
            formatter.format_mnemonic(instruction, &mut text);
            text = spaced(&text, "");
            let usage = if instruction.mnemonic() == Mnemonic::Call { Use::Call } else { Use::Jump };
            Some((usage, instruction.near_branch_target()))
        }
        _ => {
            formatter.format(instruction, &mut text);
            // Through memory they get a suffix for the only size that they can have.
            text = text.replacen("callq ", "call  ", 1).replacen("jmpq ", "jmp  ", 1);
            fixed_address(instruction).map(|address| (Use::Data, address))
        }
    };
    Decoded { address: instruction.ip(), length: instruction.len(), text, reference }
}

fn fixed_address(instruction: &Instruction) -> Option<u64> {
    let is_in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_per_thread = matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    let is_fixed = match instruction.memory_base() {
        Register::RIP | Register::EIP => true,
        // With an index, `lea` is arithmetic and anything else reads a table.
        Register::None => instruction.mnemonic() != Mnemonic::Lea,
        _ => false,
    };
    (is_in_memory && is_fixed && !is_per_thread).then(|| instruction.memory_displacement64())
}

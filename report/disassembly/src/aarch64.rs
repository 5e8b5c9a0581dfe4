//! aarch64. An address of data takes two instructions there: `adrp` gives its page, and a later one the rest.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand};

use crate::{Decoded, Use, spaced};

pub fn disassemble(code: &[u8], start: u64) -> impl Iterator<Item = Decoded> {
    let mut pages = Pages::default();
    code.chunks(4).zip(0..).map(move |(bytes, number)| {
        let address = start.wrapping_add(4 * number);
        let Ok(word) = bytes.try_into().map(u32::from_le_bytes) else { return Decoded::raw(address, bytes) };
        let completed = pages.complete(word).map(|address| (Use::Data, address));
        pages.forget_changed(word);
        let (text, reference) = match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
            Ok(instruction) => describe(&instruction, word, address, &mut pages),
            Err(_) => (spaced(".inst", &format!("{word:#010x}")), None),
        };
        Decoded { address, length: 4, text, reference: reference.or(completed) }
    })
}

fn describe(
    instruction: &Instruction,
    word: u32,
    address: u64,
    pages: &mut Pages,
) -> (String, Option<(Use, u64)>) {
    let text = mended(instruction.to_string(), word);
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
    let distance = instruction.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    // The decoder writes a distance as `$+0x10`, and always last.
    let Some((distance, (others, _))) = distance.zip(operands.split_once('$')) else {
        return (spaced(mnemonic, operands).trim_end().to_owned(), None);
    };
    let (text, target) = (spaced(mnemonic, others), address.wrapping_add_signed(distance));
    let is_branch = word >> 26 & 7 == 0b101;
    match instruction.opcode {
        Opcode::ADRP => {
            let page = target & !0xfff;
            pages.0[register(word, 0)] = Some(page);
            (format!("{text}{page:#x}"), None)
        }
        Opcode::BL => (text, Some((Use::Call, target))),
        _ if is_branch => (text, Some((Use::Jump, target))),
        _ => (format!("{text}{target:#x}"), Some((Use::Data, target))),
    }
}

/// The decoder has no name for `bti`, drops a `uxtw` with no shift, and takes only four bits of `msr`'s register.
fn mended(text: String, word: u32) -> String {
    let is_msr = word >> 20 == 0xd51;
    let extends_word = word & 0x9fe0_fc00 == 0x8b20_4000;
    match text.rsplit_once(", ") {
        _ if word & !0xc0 == 0xd503_241f => {
            ["bti", "bti c", "bti j", "bti jc"][word as usize >> 6 & 3].to_owned()
        }
        Some((start, _)) if is_msr && register(word, 0) == 31 => format!("{start}, xzr"),
        Some((start, _)) if is_msr => format!("{start}, x{}", register(word, 0)),
        Some((_, last)) if extends_word && last.starts_with('w') => text + ", uxtw",
        _ => text,
    }
}

/// For each register, the page that it is known to hold.
#[derive(Default)]
struct Pages([Option<u64>; 32]);

impl Pages {
    /// The address that an `add`, a load or a store makes of a page.
    fn complete(&self, word: u32) -> Option<u64> {
        let is_add = word & 0xffc0_0000 == 0x9100_0000;
        let is_access = word & 0x3b00_0000 == 0x3900_0000;
        let is_128_bits = word & 0x0480_0000 == 0x0480_0000;
        let scale = match (is_add, is_access) {
            (true, _) => 0,
            (_, true) if is_128_bits => 4,
            (_, true) => word >> 30,
            _ => return None,
        };
        // As a base, number 31 is the stack pointer, which `adrp` cannot set.
        let page = self.0[..31].get(register(word, 5)).copied()??;
        Some(page.wrapping_add(u64::from(word >> 10 & 0xfff) << scale))
    }

    /// It errs towards forgetting, because no name is better than a wrong one.
    fn forget_changed(&mut self, word: u32) {
        const FIRST_KEPT_BY_CALLS: usize = 19;
        let is_call = word >> 26 == 0b10_0101 || word & 0xfee0_0000 == 0xd620_0000;
        let never_falls_through = word >> 26 == 0b00_0101 || word & 0xfe00_0000 == 0xd600_0000;
        let is_pair = word & 0x3a00_0000 == 0x2800_0000;
        if is_call {
            self.0[..FIRST_KEPT_BY_CALLS].fill(None);
        } else if never_falls_through {
            self.0.fill(None);
        } else {
            self.0[register(word, 0)] = None;
            if is_pair {
                self.0[register(word, 10)] = None;
            }
        }
    }
}

fn register(word: u32, lowest_bit: u32) -> usize {
    (word >> lowest_bit & 31) as usize
}

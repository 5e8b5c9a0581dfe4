//! Prints the pieces of a template for one sample.

use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::Field;

use crate::Kernel;
use crate::expression::{Expression, Node};
use crate::pointers::{self, Pointer};
use crate::template::{Conversion, Flags, Piece, Radix, Style};
use crate::types::{Integer, digits};

/// A damaged width must not fill the memory.
const WIDEST: usize = 256;

pub struct Sample<'a> {
    pub raw: &'a [u8],
    pub kernel: &'a mut dyn Kernel,
    pub out: &'a mut Vec<u8>,
}

impl Sample<'_> {
    /// Writes all of them or nothing.
    pub fn write_all(&mut self, pieces: &[Piece]) -> bool {
        let start = self.out.len();
        let written = pieces.iter().try_for_each(|piece| match piece {
            Piece::Literal(text) => {
                self.put(text);
                Some(())
            }
            Piece::Conversion(conversion) => self.convert(conversion),
        });
        if written.is_none() {
            self.out.truncate(start);
        }
        written.is_some()
    }

    fn convert(&mut self, conversion: &Conversion) -> Option<()> {
        let Conversion { mut flags, style, ref argument, .. } = *conversion;
        let raw = self.raw;
        let amount = |given: &Option<Expression>| match given {
            Some(given) => given.number(raw).map(|amount| Some(amount as i32)),
            None => Some(None),
        };
        let (width, start) = (amount(&conversion.width)?, self.out.len());
        let precision = amount(&conversion.precision)?.and_then(|precision| usize::try_from(precision).ok());
        flags.left |= width.is_some_and(|width| width < 0);
        let width = width.map(|width| width.unsigned_abs() as usize);
        let padded_width = width.unwrap_or(0).min(WIDEST);
        match style {
            Style::Number(kind, radix) => {
                self.number(kind.convert(argument.number(raw)?), kind, radix, flags, padded_width, precision)
            }
            Style::Character => self.text(&[argument.number(raw)? as u8]),
            Style::Text => self.string(argument.chosen(raw)?, precision.unwrap_or(usize::MAX))?,
            Style::Pointer(Pointer::Address, kind) => match kind.convert(argument.number(raw)?) {
                0 => self.put("(nil)"),
                address => self.hex(address),
            },
            Style::Pointer(Pointer::Function { with_offset }, kind) => {
                self.function(kind.convert(argument.number(raw)?), with_offset)
            }
            // Their width is the length of what they point to.
            Style::Pointer(Pointer::Content(content), word) => {
                let (field, bytes) = argument.bytes(raw)?;
                return content.write(bytes, field, word, width, self.out);
            }
        }
        let missing = padded_width.saturating_sub(self.out.len() - start);
        self.out.resize(self.out.len() + missing, b' ');
        if missing > 0 && !flags.left {
            self.out[start..].rotate_right(missing);
        }
        Some(())
    }

    fn number(
        &mut self,
        value: u64,
        kind: Integer,
        radix: Radix,
        flags: Flags,
        width: usize,
        precision: Option<usize>,
    ) {
        let is_negative = kind.is_signed && (value as i64) < 0;
        let (start, value) = (self.out.len(), if is_negative { value.wrapping_neg() } else { value });
        self.out.extend(if is_negative { Some(b'-') } else { flags.plus.filter(|_| kind.is_signed) });
        let (prefix, bits) = match radix {
            Radix::Decimal => ("", 0),
            Radix::Octal => ("0", 3),
            Radix::Hex => ("0x", 4),
            Radix::UpperHex => ("0X", 4),
        };
        self.put(if flags.alternate && value != 0 { prefix } else { "" });
        let first = self.out.len();
        if bits == 0 {
            self.put(itoa::Buffer::new().format(value))
        } else {
            digits(value, bits, 1, self.out)
        }
        if radix == Radix::UpperHex {
            self.out[first..].make_ascii_uppercase();
        }
        let missing = match precision {
            Some(precision) => precision.min(WIDEST).saturating_sub(self.out.len() - first),
            None if flags.zeros && !flags.left => width.saturating_sub(self.out.len() - start),
            None => 0,
        };
        if missing > 0 {
            self.out.resize(self.out.len() + missing, b'0');
            self.out[first..].rotate_right(missing);
        }
    }

    /// The argument of a `%s`, of which `most` bytes are shown.
    fn string(&mut self, argument: &Expression, most: usize) -> Option<()> {
        let (raw, start) = (self.raw, self.out.len());
        let cut = |text: &[u8]| text.len().min(most);
        match &argument.node {
            Node::Text(text) => self.text(&text[..cut(text)]),
            Node::Array(field) => field.bytes(raw).map(|text| self.text(&text[..cut(text)]))?,
            Node::Flags { value, separator, names } => self.flags(value, separator, names)?,
            Node::Symbolic { value, names } => {
                let (number, kind) = (value.number(raw)?, Integer::unsigned(value.kind.promoted().size));
                // A negative constant may be written for a field that the format calls unsigned.
                let is_it = |named: u64| {
                    named == number
                        || named == kind.convert(number)
                        || (named as i64) < 0 && kind.convert(named) == number
                };
                match names.iter().find(|(named, _)| is_it(*named)) {
                    Some((_, name)) => self.text(name),
                    None => self.hex(kind.convert(number)),
                }
            }
            Node::Hex { bytes, length, is_spaced } => {
                let length = usize::try_from(length.number(raw)? as i32).unwrap_or(0);
                let bytes = bytes.bytes(raw)?.1;
                pointers::hex_bytes(
                    &bytes[..length.min(bytes.len())],
                    if *is_spaced { " " } else { "" },
                    self.out,
                );
            }
            Node::List { bytes, count, size } => {
                let count = count.as_ref().map_or(Some(u64::MAX), |count| count.number(raw))?;
                let ((field, bytes), kind) =
                    (bytes.bytes(raw)?, Integer::sized(size.number(raw)? as usize, false)?);
                self.list(elements(field, bytes, kind).take(count as usize));
            }
            Node::Mask { field, word, as_ranges } => {
                pointers::bitmap(field.bytes(raw)?, field, *word, None, *as_ranges, self.out)
            }
            _ => match (argument.number(raw)?, &*self.kernel) {
                (address, kernel) if kernel.string(address).is_some() => {
                    kernel.string(address).map(|text| write_text(&text[..cut(text)], self.out))?
                }
                (address, _) => digits(address, 4, 1, self.out),
            },
        }
        if !matches!(argument.node, Node::Text(_) | Node::Array(_)) && self.out[start..].is_ascii() {
            self.out.truncate(start.saturating_add(most));
        }
        Some(())
    }

    fn flags(&mut self, value: &Expression, separator: &[u8], names: &[(u64, Vec<u8>)]) -> Option<()> {
        let kind = Integer::unsigned(value.kind.promoted().size);
        let (mut left, mut before) = (kind.convert(value.number(self.raw)?), &[][..]);
        for (mask, name) in names {
            // `1 << 31` is negative, and still a flag of an `int`.
            let mask =
                if (*mask as i64) < 0 && *mask as i32 as u64 == *mask { kind.convert(*mask) } else { *mask };
            if mask != 0 && left & mask == mask {
                self.text(std::mem::replace(&mut before, separator));
                self.text(name);
                left &= !mask;
            }
        }
        if left != 0 {
            self.text(before);
            self.hex(left);
        }
        Some(())
    }

    fn function(&mut self, address: u64, with_offset: bool) {
        let Some((name, offset)) = self.kernel.function(address) else { return self.hex(address) };
        self.out.extend_from_slice(name.as_bytes());
        if with_offset {
            self.put("+");
            self.hex(offset);
        }
    }

    pub fn list(&mut self, numbers: impl Iterator<Item = u64>) {
        self.put("{");
        for number in numbers {
            self.hex(number);
            self.put(",");
        }
        self.out.pop_if(|last| *last == b',');
        self.put("}");
    }

    #[inline]
    pub fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn text(&mut self, text: &[u8]) {
        write_text(text, self.out);
    }

    #[inline]
    pub fn hex(&mut self, value: u64) {
        self.put("0x");
        digits(value, 4, 1, self.out);
    }
}

#[inline]
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..text.iter().position(|&byte| byte == 0).unwrap_or(text.len())]
}

pub fn write_text(text: &[u8], out: &mut Vec<u8>) {
    let text = until_nul(text);
    if text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        out.extend_from_slice(text);
    } else {
        out.extend_from_slice(printable(text).as_bytes());
    }
}

pub fn elements<'a>(field: &'a Field, bytes: &'a [u8], kind: Integer) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(kind.size).filter_map(move |element| Some(kind.convert(field.number_in(element)?)))
}

//! The kernel's extensions of `%p`.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use perfpipe_common::ByteOrder;
use perfpipe_common::tracepoints::Field;

use crate::types::{Integer, digits};

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Address,
    Function { with_offset: bool },
    Content(Content),
}

/// How to show what a pointer into the sample points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Ip4(IpStyle),
    Ip6(IpStyle),
    Socket(IpStyle),
    Mac { separator: &'static str, is_reversed: bool },
    Uuid { is_little_endian: bool, is_upper: bool },
    Hex { separator: &'static str },
    Bitmap { as_ranges: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpStyle {
    /// `%pi`: all digits, and no colons.
    is_contiguous: bool,
    is_compressed: bool,
    with_port: bool,
    /// Of an address of version 4. `None` for that of the recorded machine.
    order: Option<ByteOrder>,
}

impl Pointer {
    /// `letters` follow the `%p`.
    pub fn parse(letters: &str) -> Option<Pointer> {
        let has = |letter| letters.get(1..).is_some_and(|rest| rest.contains(letter));
        let style = IpStyle {
            is_contiguous: letters.starts_with('i'),
            is_compressed: has('c'),
            with_port: has('p'),
            order: (!has('h')).then_some(if has('l') { ByteOrder::Little } else { ByteOrder::Big }),
        };
        Some(Pointer::Content(match letters.as_bytes() {
            [] | [b'x' | b'K'] => return Some(Pointer::Address),
            [b's' | b'f', ..] => return Some(Pointer::Function { with_offset: false }),
            [b'S' | b'F' | b'B', ..] => return Some(Pointer::Function { with_offset: true }),
            [b'I' | b'i', b'4', ..] => Content::Ip4(style),
            [b'I' | b'i', b'6', ..] => Content::Ip6(style),
            [b'I' | b'i', b'S', ..] if !has('f') && !has('s') => Content::Socket(style),
            [b'm', ..] => Content::Mac { separator: "", is_reversed: has('R') },
            [b'M', ..] => Content::Mac { separator: if has('F') { "-" } else { ":" }, is_reversed: has('R') },
            [b'U', ..] => {
                Content::Uuid { is_little_endian: has('l') || has('L'), is_upper: has('B') || has('L') }
            }
            b"h" => Content::Hex { separator: " " },
            b"hC" => Content::Hex { separator: ":" },
            b"hD" => Content::Hex { separator: "-" },
            b"hN" => Content::Hex { separator: "" },
            b"b" | b"bl" => Content::Bitmap { as_ranges: has('l') },
            _ => return None,
        }))
    }
}

impl Content {
    pub fn write(
        self,
        bytes: &[u8],
        field: &Field,
        word: Integer,
        width: Option<usize>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        match self {
            Content::Ip4(style) => style.write_v4(*bytes.first_chunk()?, field, out),
            Content::Ip6(style) => style.write_v6(*bytes.first_chunk()?, out),
            Content::Socket(style) => style.write_socket(bytes, field, out)?,
            Content::Mac { separator, is_reversed } => {
                let mut address: [u8; 6] = *bytes.first_chunk()?;
                if is_reversed {
                    address.reverse();
                }
                hex_bytes(&address, separator, out);
            }
            Content::Uuid { is_little_endian, is_upper } => {
                let (mut uuid, start): ([u8; 16], _) = (*bytes.first_chunk()?, out.len());
                for part in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    if is_little_endian && part.end <= 8 {
                        uuid[part.clone()].reverse();
                    }
                    out.extend((part.start > 0).then_some(b'-'));
                    hex_bytes(&uuid[part], "", out);
                }
                if is_upper {
                    out[start..].make_ascii_uppercase();
                }
            }
            Content::Hex { separator } => {
                hex_bytes(&bytes[..width.unwrap_or(1).min(bytes.len())], separator, out)
            }
            Content::Bitmap { as_ranges } => bitmap(bytes, field, word, width, as_ranges, out),
        }
        Some(())
    }
}

impl IpStyle {
    fn write_v4(self, mut address: [u8; 4], field: &Field, out: &mut Vec<u8>) {
        if self.order.unwrap_or(field.order) == ByteOrder::Little {
            address.reverse();
        }
        let [a, b, c, d] = address;
        _ = if self.is_contiguous {
            write!(out, "{a:03}.{b:03}.{c:03}.{d:03}")
        } else {
            write!(out, "{}", Ipv4Addr::from(address))
        };
    }

    fn write_v6(self, address: [u8; 16], out: &mut Vec<u8>) {
        if self.is_compressed && !self.is_contiguous {
            _ = write!(out, "{}", Ipv6Addr::from(address));
            return;
        }
        for (position, group) in address.chunks(2).enumerate() {
            out.extend((position > 0 && !self.is_contiguous).then_some(b':'));
            hex_bytes(group, "", out);
        }
    }

    fn write_socket(self, bytes: &[u8], field: &Field, out: &mut Vec<u8>) -> Option<()> {
        match field.number_in(bytes.get(..2)?)? {
            AF_INET => self.write_v4(*bytes.get(4..)?.first_chunk()?, field, out),
            AF_INET6 => {
                out.extend(self.with_port.then_some(b'['));
                self.write_v6(*bytes.get(8..)?.first_chunk()?, out);
                out.extend(self.with_port.then_some(b']'));
            }
            _ => return None,
        }
        if self.with_port {
            _ = write!(out, ":{}", u16::from_be_bytes(*bytes[2..].first_chunk()?));
        }
        Some(())
    }
}

pub fn hex_bytes(bytes: &[u8], separator: &str, out: &mut Vec<u8>) {
    for (position, &byte) in bytes.iter().enumerate() {
        out.extend_from_slice(if position > 0 { separator.as_bytes() } else { b"" });
        digits(byte.into(), 4, 2, out);
    }
}

/// The first `bits` of an array of `word`s, as `0-2,5` or as `00000000,00000027`.
pub fn bitmap(
    bytes: &[u8],
    field: &Field,
    word: Integer,
    bits: Option<usize>,
    as_ranges: bool,
    out: &mut Vec<u8>,
) {
    let bits = bits.unwrap_or(usize::MAX).min(8 * bytes.len());
    let flip = if field.order == ByteOrder::Big { word.size - 1 } else { 0 };
    let is_set =
        |bit: usize| bit < bits && bytes.get((bit / 8) ^ flip).is_some_and(|byte| byte >> (bit % 8) & 1 == 1);
    let start = out.len();
    if as_ranges {
        for first in (0..bits).filter(|&bit| is_set(bit) && (bit == 0 || !is_set(bit - 1))) {
            out.extend((out.len() > start).then_some(b','));
            let last = (first..bits).take_while(|&bit| is_set(bit)).last().unwrap_or(first);
            _ = if last == first { write!(out, "{first}") } else { write!(out, "{first}-{last}") };
        }
        return;
    }
    for digit in (0..bits.div_ceil(4)).rev() {
        digits((0..4).map(|bit| u64::from(is_set(4 * digit + bit)) << bit).sum(), 4, 1, out);
        out.extend((digit > 0 && digit % 8 == 0).then_some(b','));
    }
}

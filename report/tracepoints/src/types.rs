//! C's integer types, as the recorded kernel had them.

use perfpipe_common::tracepoints::{Field, Storage, Tracepoint};

/// A value of any of them is held in a `u64`, sign-extended if the type is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    /// 1, 2, 4 or 8.
    pub size: usize,
    pub is_signed: bool,
}

impl Integer {
    pub const INT: Integer = Integer { size: 4, is_signed: true };
    pub const BYTE: Integer = Integer::unsigned(1);

    pub const fn unsigned(size: usize) -> Integer {
        Integer { size, is_signed: false }
    }

    pub fn sized(size: usize, is_signed: bool) -> Option<Integer> {
        matches!(size, 1 | 2 | 4 | 8).then_some(Integer { size, is_signed })
    }

    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        let unused = 64 - 8 * self.size;
        if self.is_signed { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused }
    }

    pub fn promoted(self) -> Integer {
        if self.size < 4 { Integer::INT } else { self }
    }

    /// The type in which an operator joins the two.
    pub fn common(self, other: Integer) -> Integer {
        std::cmp::max_by_key(self.promoted(), other.promoted(), |kind| (kind.size, !kind.is_signed))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Types {
    /// Also the type of a pointer.
    pub unsigned_long: Integer,
}

impl Types {
    /// A recorder of 32 bits may run on a kernel of 64, so the fields know better than `long_size`.
    pub fn of(tracepoint: &Tracepoint, long_size: usize) -> Types {
        // The arguments of system calls take a `long` each, whatever their type, so they agree.
        let is_long = |field: &&Field| {
            field.storage == Storage::Scalar
                && (field.type_name.ends_with('*') || matches!(&*field.type_name, "long" | "unsigned long"))
        };
        let size = tracepoint.fields.iter().find(is_long).map_or(long_size, |field| field.size);
        Types { unsigned_long: Integer::unsigned(if size == 4 { 4 } else { 8 }) }
    }

    pub fn named(self, name: &str) -> Option<Integer> {
        if name.contains('*') {
            return Some(self.unsigned_long);
        }
        let words = || name.split_whitespace().filter(|word| !matches!(*word, "const" | "volatile"));
        let count = |wanted| words().filter(|word| *word == wanted).count();
        let (long, is_signed) = (self.unsigned_long.size, count("unsigned") == 0);
        let (size, is_signed) = match words().next()?.trim_start_matches("__") {
            "unsigned" | "signed" | "char" | "short" | "int" | "long" => match count("long") {
                0 if count("char") > 0 => (1, is_signed),
                0 if count("short") > 0 => (2, is_signed),
                0 => (4, is_signed),
                1 => (long, is_signed),
                _ => (8, is_signed),
            },
            "bool" | "_Bool" => (1, false),
            "ushort" | "umode_t" => (2, false),
            "enum" | "pid_t" => (4, true),
            "uint" | "gfp_t" | "dev_t" | "uid_t" | "gid_t" => (4, false),
            "ssize_t" => (long, true),
            "ulong" | "size_t" | "uintptr_t" | "cpumask_t" => (long, false),
            "loff_t" | "ktime_t" | "time64_t" => (8, true),
            "sector_t" => (8, false),
            other => {
                let (kind, bits) = other.split_at(other.find(|digit: char| digit.is_ascii_digit())?);
                let bits: usize = bits.trim_end_matches("_t").parse().ok()?;
                let is_known = matches!(kind, "s" | "int" | "u" | "uint" | "le" | "be");
                (is_known.then_some(bits / 8)?, matches!(kind, "s" | "int"))
            }
        };
        Integer::sized(size, is_signed)
    }

    /// The type of a scalar, or of each element of an array. What is not understood consists of bytes.
    pub fn element(self, field: &Field) -> Integer {
        let stated = match field.storage {
            Storage::Scalar => Integer::sized(field.size, field.is_signed),
            Storage::Array(Some(count)) if count > 0 && field.size.is_multiple_of(count) => {
                Integer::sized(field.size / count, field.is_signed)
            }
            _ => self.named(&field.type_name),
        };
        stated.unwrap_or(Integer::BYTE)
    }

    /// The value and type of a literal such as `0x10UL`.
    pub fn literal(self, text: &str) -> Option<(u64, Integer)> {
        let text = text.to_ascii_lowercase();
        let (digits, suffix) = text.split_at(text.trim_end_matches(['u', 'l']).len());
        let (digits, radix) = match digits.split_at_checked(2) {
            Some(("0x", digits)) => (digits, 16),
            Some(("0b", digits)) => (digits, 2),
            _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let value = u64::from_str_radix(digits, radix).ok()?;
        let least = [4, self.unsigned_long.size, 8][suffix.matches('l').count().min(2)];
        let is_unsigned = suffix.contains('u');
        let fits = |kind: &Integer| {
            let is_allowed = if kind.is_signed { !is_unsigned } else { is_unsigned || radix != 10 };
            is_allowed
                && kind.size >= least
                && u128::from(value) >> (8 * kind.size - usize::from(kind.is_signed)) == 0
        };
        let kinds = [(4, true), (4, false), (8, true)].map(|(size, is_signed)| Integer { size, is_signed });
        Some((value, kinds.into_iter().find(fits).unwrap_or(Integer::unsigned(8))))
    }
}

/// At least `least` digits of so many `bits` each.
#[inline]
pub fn digits(value: u64, bits: u32, least: u32, out: &mut Vec<u8>) {
    let count = (u64::BITS - value.leading_zeros()).div_ceil(bits).max(least);
    out.extend(
        (0..count).rev().map(|at| b"0123456789abcdef"[(value >> (bits * at)) as usize & ((1 << bits) - 1)]),
    );
}

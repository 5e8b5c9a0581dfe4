//! One field of a tracepoint, and how to find it in a sample.

use crate::wire::until_nul;
use crate::{ByteOrder, Cursor};

/// One field of a tracepoint, as its format declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Without any brackets.
    pub name: String,
    /// The C type of the field, or of each element.
    pub type_name: String,
    /// Where the value is, relative to `offset`.
    pub storage: Storage,
    /// In bytes, from the start of the sample's raw field.
    pub offset: usize,
    /// The bytes at `offset`: for dynamic data, those of the word that points to it.
    pub size: usize,
    /// Whether its numbers are sign-extended.
    pub is_signed: bool,
    /// That of the recording.
    pub order: ByteOrder,
}

/// How a field holds its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// One number, in place.
    Scalar,
    /// So many elements, if the format gives a number. With a size of zero, it takes the rest of the sample.
    Array(Option<usize>),
    /// `__data_loc`: a word with the length above the offset, which counts from the start of the sample.
    Dynamic,
    /// `__rel_loc`: the same, but the offset counts from the end of the word.
    Relative,
}

impl Field {
    /// Reads a line such as `char comm[16]; offset:8; size:16; signed:1;`.
    pub(super) fn parse(line: &str, order: ByteOrder) -> Option<Field> {
        let (declaration, rest) = line.split_once(';')?;
        let number =
            |key| rest.split(';').find_map(|part| part.trim().strip_prefix(key)?.trim().parse::<u32>().ok());
        let (declaration, length) =
            match declaration.trim().strip_suffix(']').and_then(|open| open.split_once('[')) {
                Some((declaration, length)) => (declaration.trim_end(), Some(length.parse().ok())),
                None => (declaration.trim(), None),
            };
        let (type_name, name) = declaration.split_at(declaration.rfind([' ', '*', ']'])? + 1);
        let (storage, type_name) = match type_name.split_once(' ') {
            Some(("__data_loc", element)) => (Storage::Dynamic, element),
            Some(("__rel_loc", element)) => (Storage::Relative, element),
            _ => (length.map_or(Storage::Scalar, Storage::Array), type_name),
        };
        Some(Field {
            name: name.to_owned(),
            type_name: type_name.trim().trim_end_matches("[]").trim_end().to_owned(),
            storage,
            offset: number("offset:")? as usize,
            size: number("size:")? as usize,
            // Kernels before 2.6.32 do not say.
            is_signed: number("signed:") == Some(1),
            order,
        })
    }

    /// The field's content in a sample's raw data. `None` if the sample is too short for it.
    #[inline(always)]
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let rest = raw.get(self.offset..)?;
        let base = match self.storage {
            Storage::Array(_) if self.size == 0 => return Some(rest),
            Storage::Scalar | Storage::Array(_) => return rest.get(..self.size),
            Storage::Dynamic => 0,
            Storage::Relative => self.offset + self.size,
        };
        let word = Cursor::new(rest, self.order).u32()? as usize;
        raw.get(base + (word & 0xffff)..)?.get(..word >> 16)
    }

    /// The content up to its first NUL.
    #[inline(always)]
    pub fn text<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes(raw).map(until_nul)
    }

    /// The value of a field of 1, 2, 4 or 8 bytes. A signed one is sign-extended.
    #[inline(always)]
    pub fn integer(&self, raw: &[u8]) -> Option<u64> {
        let mut rest = Cursor::new(raw.get(self.offset..)?, self.order);
        match self.size {
            4 if self.is_signed => rest.i32().map(|value| value as u64),
            8 => rest.u64(),
            size => self.number_in(rest.rest().get(..size)?),
        }
    }

    /// As [`integer`](Self::integer), for the bytes of the field or of one element.
    #[inline(never)]
    pub fn number_in(&self, bytes: &[u8]) -> Option<u64> {
        let mut cursor = Cursor::new(bytes, self.order);
        let value = match bytes.len() {
            1 => cursor.u8()?.into(),
            2 => cursor.u16()?.into(),
            4 => cursor.u32()?.into(),
            8 => cursor.u64()?,
            _ => return None,
        };
        let unused = 64 - 8 * bytes.len();
        Some(if self.is_signed { ((value << unused) as i64 >> unused) as u64 } else { value })
    }
}

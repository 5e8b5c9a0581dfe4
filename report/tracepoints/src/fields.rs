//! One field by itself: its typed value, and its text.

use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::{Field, Storage};

use crate::Kernel;
use crate::pointers::hex_bytes;
use crate::print::{Sample, elements, until_nul};
use crate::template::{Piece, Style, Template};
use crate::types::{Integer, Types};

/// Valid for the [`Printer`](crate::Printer) that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldId(pub(crate) usize);

/// What one field of a sample holds.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A number of a signed type.
    Signed(i64),
    /// A number of an unsigned type.
    Unsigned(u64),
    /// A `bool`.
    Bool(bool),
    /// A number that is best shown in hexadecimal, such as a pointer.
    Address(u64),
    /// It need not be printable.
    Text(&'a [u8]),
    /// Several numbers of one type.
    Array(Elements<'a>),
}

/// The numbers of an array, not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Elements<'a> {
    shape: &'a Shape,
    bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    /// Decodes each, in order.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        elements(&self.shape.field, self.bytes, self.shape.element)
            .map(move |number| self.shape.typed(number))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Number,
    Bool,
    Address,
    /// An array of characters, or the address of a constant one.
    Text,
}

#[derive(Debug)]
pub struct Shape {
    pub name: String,
    field: Field,
    element: Integer,
    is_array: bool,
    meaning: Meaning,
    /// perf shows an `unsigned long` in hexadecimal.
    is_long: bool,
    /// What the print format makes of it: after `name=`, and where it is an argument as it is.
    labelled: Option<Vec<Piece>>,
    direct: Option<Vec<Piece>>,
}

impl Shape {
    pub fn new(field: &Field, types: Types, template: Option<&Template>) -> Shape {
        let (element, direct) = (types.element(field), template.and_then(|template| template.direct(field)));
        let is_array = field.storage != Storage::Scalar || element.size != field.size;
        let style = match direct.as_deref() {
            Some([.., Piece::Conversion(conversion)]) => Some(conversion.style),
            _ => None,
        };
        let meaning = match (style, field.type_name.trim_start_matches("const ")) {
            (Some(Style::Text), _) => Meaning::Text,
            (Some(Style::Pointer(..)), _) if is_array => Meaning::Number,
            (Some(Style::Pointer(..)), _) => Meaning::Address,
            (_, name) if name.contains('*') => Meaning::Address,
            (_, "char") if is_array => Meaning::Text,
            (_, "bool") => Meaning::Bool,
            _ => Meaning::Number,
        };
        Shape {
            name: printable(field.name.as_bytes()).into_owned(),
            field: field.clone(),
            element,
            is_array,
            meaning,
            is_long: field.type_name.contains("long"),
            labelled: template.and_then(|template| template.labelled(field)),
            direct,
        }
    }

    pub fn value<'a>(&'a self, raw: &'a [u8], kernel: &'a dyn Kernel) -> Option<Value<'a>> {
        let bytes = if self.field.size == 0 { raw.get(self.field.offset..) } else { self.field.bytes(raw) }?;
        Some(match (self.is_array, self.meaning) {
            (true, Meaning::Text) => Value::Text(until_nul(bytes)),
            (true, _) => Value::Array(Elements { shape: self, bytes }),
            (false, meaning) => {
                let number = self.field.number_in(bytes)?;
                let constant = if meaning == Meaning::Text { kernel.string(number) } else { None };
                constant.map_or(self.typed(number), Value::Text)
            }
        })
    }

    fn typed(&self, number: u64) -> Value<'static> {
        match self.meaning {
            Meaning::Bool => Value::Bool(number != 0),
            Meaning::Address | Meaning::Text => {
                Value::Address(Integer::unsigned(self.element.size).convert(number))
            }
            Meaning::Number if self.element.is_signed => Value::Signed(number as i64),
            Meaning::Number => Value::Unsigned(number),
        }
    }

    pub fn write(&self, sample: &mut Sample<'_>) {
        if !self.labelled.as_ref().is_some_and(|pieces| sample.write_all(pieces)) {
            self.write_raw(sample);
        }
    }

    pub fn write_raw(&self, sample: &mut Sample<'_>) {
        if self.direct.as_ref().is_some_and(|pieces| sample.write_all(pieces)) {
            return;
        }
        match self.value(sample.raw, &NoKernel) {
            None => sample.put("?"),
            Some(Value::Signed(number)) => sample.put(itoa::Buffer::new().format(number)),
            Some(Value::Unsigned(number)) if self.is_long => sample.hex(number),
            Some(Value::Unsigned(number)) => sample.put(itoa::Buffer::new().format(number)),
            Some(Value::Bool(is_true)) => sample.put(if is_true { "1" } else { "0" }),
            Some(Value::Address(address)) => sample.hex(address),
            Some(Value::Text(text)) => sample.text(text),
            Some(Value::Array(Elements { bytes, .. })) if self.element.size == 1 => {
                sample.put("ARRAY[");
                hex_bytes(bytes, ", ", sample.out);
                sample.put("]");
            }
            Some(Value::Array(Elements { bytes, .. })) => {
                sample.list(elements(&self.field, bytes, Integer::unsigned(self.element.size)))
            }
        }
    }
}

/// Only a conversion makes a field the address of a constant, and that has been tried.
struct NoKernel;

impl Kernel for NoKernel {
    fn function(&mut self, _: u64) -> Option<(&str, u64)> {
        None
    }

    fn string(&self, _: u64) -> Option<&[u8]> {
        None
    }
}

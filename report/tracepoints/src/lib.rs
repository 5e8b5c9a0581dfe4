//! Turns the raw data of a tracepoint into text and typed values. It knows only formats and bytes.
//!
//! A print format is C: a format string and its arguments, after the preprocessor. A [`Printer`] compiles
//! it once, and evaluates it by C's rules. Where that cannot be done, a sample is shown as `field=value`.

mod expression;
mod fields;
mod parse;
mod pointers;
mod print;
mod template;
#[cfg(test)]
mod tests;
mod tokens;
mod types;

use perfpipe_common::tracepoints::Tracepoint;

use fields::Shape;
pub use fields::{Elements, FieldId, Value};
use print::Sample;
use template::Template;
use types::Types;

/// What the recorded kernel had at an address.
pub trait Kernel {
    /// The function, as printable text, and how far into it the address is.
    fn function(&mut self, address: u64) -> Option<(&str, u64)>;
    /// The constant string that a field points at.
    fn string(&self, address: u64) -> Option<&[u8]>;
}

/// A kernel of which nothing is known.
#[derive(Debug)]
pub struct Nameless;

impl Kernel for Nameless {
    fn function(&mut self, _: u64) -> Option<(&str, u64)> {
        None
    }

    fn string(&self, _: u64) -> Option<&[u8]> {
        None
    }
}

/// Its methods append UTF-8 that has no control character, except for the tabs of the print format.
#[derive(Debug)]
pub struct Printer {
    shapes: Vec<Shape>,
    template: Option<Template>,
}

impl Printer {
    /// `long_size` counts only if no field tells the size of a `long`.
    pub fn new(tracepoint: &Tracepoint, long_size: usize) -> Printer {
        let types = Types::of(tracepoint, long_size);
        let template = Template::compile(tracepoint, types);
        let own = tracepoint.fields.iter().filter(|field| !field.name.starts_with("common_"));
        let shapes = own.map(|field| Shape::new(field, types, template.as_ref())).collect();
        Printer { shapes, template }
    }

    /// By the print format, or else as [`write_fields`](Self::write_fields) does.
    pub fn write(&self, raw: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        if !self.try_write(raw, kernel, out) {
            self.write_fields(raw, kernel, out);
        }
    }

    /// Whether the print format could be evaluated for this sample. If not, nothing is written.
    pub fn try_write(&self, raw: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) -> bool {
        self.template.as_ref().is_some_and(|template| Sample { raw, kernel, out }.write_all(&template.pieces))
    }

    /// `field=value` for each field.
    pub fn write_fields(&self, raw: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        for (id, name) in self.fields() {
            out.extend((id.0 > 0).then_some(b' '));
            out.extend_from_slice(name.as_bytes());
            out.push(b'=');
            self.write_raw_field(id, raw, kernel, out);
        }
    }

    /// The fields and their printable names, without those that all tracepoints have.
    pub fn fields(&self) -> impl Iterator<Item = (FieldId, &str)> {
        self.shapes.iter().enumerate().map(|(position, shape)| (FieldId(position), shape.name.as_str()))
    }

    /// Whether the tracepoint has a field at this position.
    pub fn has(&self, id: FieldId) -> bool {
        id.0 < self.shapes.len()
    }

    /// What the print format shows after `field=`, or else the raw field.
    pub fn write_field(&self, id: FieldId, raw: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        self.shapes[id.0].write(&mut Sample { raw, kernel, out });
    }

    /// The value, without the names of flags and constants. `?` if the sample is too short for it.
    pub fn write_raw_field(&self, id: FieldId, raw: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        self.shapes[id.0].write_raw(&mut Sample { raw, kernel, out });
    }

    /// `None` if the sample is too short for it.
    pub fn value<'a>(&'a self, id: FieldId, raw: &'a [u8], kernel: &'a dyn Kernel) -> Option<Value<'a>> {
        self.shapes[id.0].value(raw, kernel)
    }
}

//! The objects of V8's heap that name a function. Its `v8dbg_` symbols say how they are laid out.

use crate::binary::Binary;
use crate::memory::{Pointer, View};

/// A type below this is a string's, and has the bits below.
const FIRST_OTHER_TYPE: u16 = 128;
const FORM_BITS: u16 = 7;
const HAS_ONE_BYTE_LETTERS: u16 = 8;
const IS_UNCACHED: u16 = 16;
const STRING_LENGTH: u64 = 12;
const STRING_DATA: u64 = 16;
const MOST_PIECES: usize = 256;

/// A word of the heap: a small integer, or one more than the address of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Value(pub Pointer);

impl Value {
    pub fn object(self) -> Option<Pointer> {
        (self.0.0 & 7 == 1 && self.0.0 > 1 << 16).then(|| self.0 - 1)
    }

    pub fn integer(self) -> Option<i32> {
        (self.0.0 as u32 == 0).then_some((self.0.0 >> 32) as i32)
    }
}

/// The offsets of fields, and the numbers of types.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    map_type: u64,
    pub function_shared: u64,
    pub shared_scope: u64,
    pub shared_script: u64,
    pub script_name: u64,
    pub script_source: u64,
    pub shared_type: u16,
    pub scope_type: u16,
    pub script_type: u16,
}

impl Heap {
    /// `None` if a symbol is missing, or pointers are compressed, as in Electron.
    pub fn read(binary: &Binary, bias: u64, memory: &mut View<'_>) -> Option<Heap> {
        let mut number = |name: &str| {
            let place = binary.symbols(&format!("v8dbg_{name}")).map(|symbol| symbol.start).min()?;
            memory.u32(place + bias).map(u64::from).filter(|&number| number < 4096)
        };
        number("TaggedSizeLog2").filter(|&bits| bits == 3)?;
        Some(Heap {
            map_type: number("class_Map__instance_type__")?,
            function_shared: number("class_JSFunction__shared__")?,
            shared_scope: number("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: number("class_SharedFunctionInfo__script_")?,
            script_name: number("class_Script__name__")?,
            script_source: number("class_Script__source__")?,
            shared_type: number("type_SharedFunctionInfo__")? as u16,
            scope_type: number("type_ScopeInfo__")? as u16,
            script_type: number("type_Script__")? as u16,
        })
    }

    pub fn type_of(&self, value: Value, memory: &mut View<'_>) -> Option<u16> {
        let map = field(value, 0, memory)?.object()?;
        memory.u16(map + self.map_type)
    }

    /// The first `most` units of UTF-16 in a string.
    pub fn text(&self, string: Value, most: u64, memory: &mut View<'_>) -> Option<Vec<u16>> {
        let (mut text, mut waiting) = (Vec::new(), vec![(string, 0, most)]);
        for _ in 0..MOST_PIECES {
            let Some((string, skipped, most_here)) = waiting.pop() else { return Some(text) };
            let (kind, object) =
                (self.type_of(string, memory).filter(|&kind| kind < FIRST_OTHER_TYPE)?, string.object()?);
            let length = u64::from(memory.u32(object + STRING_LENGTH)?)
                .saturating_sub(skipped)
                .min(most_here)
                .min(most - text.len() as u64);
            let (first, second) =
                (field(string, STRING_DATA, memory), field(string, STRING_DATA + 8, memory));
            let data = match kind & FORM_BITS {
                0 => object + STRING_DATA,
                2 if kind & IS_UNCACHED == 0 => second?.0,
                // Two strings joined, a part of one, and one that stands for another.
                form @ (1 | 3 | 5) => {
                    waiting.extend((form == 1).then_some((second?, 0, length)));
                    waiting.push((
                        first?,
                        skipped + if form == 3 { u64::try_from(second?.integer()?).ok()? } else { 0 },
                        length,
                    ));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & HAS_ONE_BYTE_LETTERS != 0 { 1 } else { 2 };
            let bytes = memory.bytes(data + skipped * width, length * width)?;
            text.extend(
                bytes
                    .chunks(width as usize)
                    .map(|unit| unit.iter().rev().fold(0, |number, &byte| number << 8 | u16::from(byte))),
            );
        }
        None
    }
}

pub fn field(value: Value, offset: u64, memory: &mut View<'_>) -> Option<Value> {
    memory.pointer(value.object()? + offset).map(Value)
}

#[cfg(test)]
mod tests {
    use perfpipe_common::{Encoder, VirtAddr};

    use super::*;
    use crate::memory::{Blocks, Memory};

    const START: u64 = 1 << 20;

    /// The memory from `START` on, which ends in zeros.
    struct Objects(Vec<u8>);

    impl Memory for Objects {
        fn read(&self, pieces: &[(VirtAddr, usize)], bytes: &mut [u8]) -> usize {
            let known = &self.0[(pieces[0].0.0 - START) as usize..];
            bytes.iter_mut().zip(known.iter().chain(&[0; 4096])).for_each(|(to, from)| *to = *from);
            bytes.len()
        }
    }

    impl Objects {
        /// Adds a map that has only a type, and then a string of that type.
        fn string(&mut self, form: u16, length: u32, fields: [u64; 2]) -> u64 {
            let map = START + self.0.len() as u64 + 1;
            let mut out = Encoder::native(&mut self.0);
            out.u16(form | HAS_ONE_BYTE_LETTERS).zeros(6);
            out.u64(map).u32(0).u32(length).u64(fields[0]).u64(fields[1]);
            map + 8
        }
    }

    /// A slice's parent turns into such a stand-in when V8 finds that it has the same text already.
    #[test]
    fn a_slice_keeps_its_offset_through_a_string_that_stands_for_another() {
        let mut objects = Objects(Vec::new());
        let plain = objects.string(0, 16, [*b"let a; f", *b"unction;"].map(u64::from_ne_bytes));
        let thin = objects.string(5, 16, [plain, 0]);
        let slices = [plain, thin].map(|parent| objects.string(3, 8, [parent, 7 << 32]));
        let heap = Heap {
            map_type: 0,
            function_shared: 0,
            shared_scope: 0,
            shared_script: 0,
            script_name: 0,
            script_source: 0,
            shared_type: 0,
            scope_type: 0,
            script_type: 0,
        };
        for slice in slices {
            let text =
                heap.text(Value(Pointer(slice)), 100, &mut View::new(&objects, &mut Blocks::default()));
            assert_eq!(String::from_utf16_lossy(&text.unwrap()), "function");
        }
    }
}

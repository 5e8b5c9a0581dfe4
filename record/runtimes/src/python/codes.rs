//! What code objects are called, and which lines their instructions are on.

use std::io::Read;

use foldhash::HashMap;
use perfpipe_common::VirtAddr;
use perfpipe_common::records::RuntimeFrameId;

use super::layout::Layout;
use super::{lines, qualify};
use crate::memory::{Pointer, View};
use crate::names::{Function, LONGEST_NAME, Names};
use crate::process;

const MOST_CODES: usize = 1 << 16;
const LARGEST_LINE_TABLE: u64 = 4 << 20;
const LARGEST_SOURCE: u64 = 4 << 20;
/// The file of the stand-in that CPython puts beneath a call of `__init__`.
const STAND_IN: &str = "__init__";

/// A frame as the interpreter has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    pub code: Pointer,
    /// As [`Layout::frame_instruction`] says.
    pub instruction: u64,
}

#[derive(Debug, Default)]
pub struct Codes(HashMap<Pointer, Code>);

#[derive(Debug)]
struct Code {
    /// The fields that never change.
    header: [u64; 6],
    /// Without a version in the header, a successor at its address can have the same one, and other texts.
    texts: Vec<(Pointer, Vec<u8>)>,
    function: Function,
    lines: Vec<u8>,
    frames: HashMap<u64, RuntimeFrameId>,
}

impl Codes {
    /// Makes sure that it knows the code objects that are now at these addresses. Says whether any was new.
    pub fn learn(
        &mut self,
        mut addresses: Vec<Pointer>,
        (layout, code_type): (&Layout, Pointer),
        memory: &mut View<'_>,
    ) -> Option<bool> {
        addresses.sort_unstable();
        addresses.dedup();
        if self.0.len() > MOST_CODES {
            self.0.clear();
        }
        let size = layout.code_lines as usize + 8;
        let mut texts = Vec::from_iter(
            addresses.iter().filter_map(|address| self.0.get(address)).flat_map(|code| &code.texts),
        );
        texts.sort_unstable();
        texts.dedup();
        let headers = addresses.iter().map(|&address| (VirtAddr::from(address), size));
        let bytes = memory.gather(&Vec::from_iter(
            headers.chain(texts.iter().map(|(at, text)| ((*at).into(), text.len()))),
        ))?;
        let (headers, mut rest) = bytes.split_at(size * addresses.len());
        texts.retain(|(_, text)| rest.split_off(..text.len()) != Some(text));
        let changed = Vec::from_iter(texts.into_iter().map(|(at, _)| *at));
        let mut has_new = false;
        for (address, header) in addresses.into_iter().zip(headers.chunks(size)) {
            let field = |offset| Pointer::within(header, offset).0;
            let half = |offset| u64::from(field(offset) as u32);
            let header = [
                field(layout.object_type),
                field(layout.code_name),
                field(layout.code_file),
                field(layout.code_lines),
                half(layout.code_first_line),
                layout.code_version().map_or(0, half),
            ];
            let is_same =
                |code: &Code| code.header == header && !code.texts.iter().any(|(at, _)| changed.contains(at));
            if !self.0.get(&address).is_some_and(is_same) {
                self.0.remove(&address);
                (header[0] == code_type.0).then_some(())?;
                self.0.insert(address, Code::read(header, layout, memory)?);
                has_new = true;
            }
        }
        Some(has_new)
    }

    /// `None` for a frame that stands for no source.
    pub fn frame(
        &mut self,
        RawFrame { code: address, instruction }: RawFrame,
        layout: &Layout,
        names: &mut Names<'_>,
    ) -> Option<RuntimeFrameId> {
        let Code { function, lines, frames, .. } =
            self.0.get_mut(&address).filter(|code| code.function.file != STAND_IN)?;
        if frames.is_empty() {
            complete(function, layout, names);
        }
        let offset = match layout.minor {
            9 => u64::try_from(instruction as i32).ok(),
            10 => u64::try_from(instruction as i32).ok().map(|index| 2 * index),
            _ => Pointer(instruction).beyond(address + layout.code_bytecode),
        };
        // A frame that has not started yet, or a thread's own copy of the bytecode.
        let offset = offset
            .filter(|&offset| offset <= 16 * lines.len() as u64 || layout.minor <= 10 && offset < 1 << 24);
        Some(*frames.entry(offset.unwrap_or(u64::MAX)).or_insert_with(|| {
            let line = offset.map(|offset| lines::line_at(layout.minor, lines, function.first_line, offset));
            names.frame(function, line.unwrap_or(function.first_line))
        }))
    }
}

impl Code {
    fn read(header: [u64; 6], layout: &Layout, memory: &mut View<'_>) -> Option<Code> {
        let [_, name, file, lines, first_line, version] = header;
        let ((name, raw_name), (file, raw_file)) =
            (text(Pointer(name), layout, memory)?, text(Pointer(file), layout, memory)?);
        let length = memory.u64(Pointer(lines) + layout.bytes_length)?.min(LARGEST_LINE_TABLE);
        let lines = memory.bytes(Pointer(lines) + layout.bytes_data, length)?;
        let function = Function { name, file, first_line: first_line as u32, module: String::new() };
        let texts = if version == 0 { vec![raw_name, raw_file] } else { Vec::new() };
        Some(Code { header, texts, function, lines, frames: HashMap::default() })
    }
}

/// Adds what takes files to find out, and so must not keep the reading of memory waiting.
fn complete(function: &mut Function, layout: &Layout, names: &Names<'_>) {
    let qualified = || {
        let mut source = Vec::new();
        process::open(names.pid, &function.file)?.take(LARGEST_SOURCE).read_to_end(&mut source).ok()?;
        qualify::qualified(&function.name, &String::from_utf8_lossy(&source), function.first_line)
    };
    if let Some(name) = (layout.minor <= 10 && function.name != "<module>").then(qualified).flatten() {
        function.name = name;
    }
    function.module = names.module_of(&function.file);
}

/// A `str`, and where it has which bytes, up to its NUL.
fn text(object: Pointer, layout: &Layout, memory: &mut View<'_>) -> Option<(String, (Pointer, Vec<u8>))> {
    let state = memory.u32(object + layout.text_state)? >> layout.text_kind_bit;
    let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
    (is_compact && [1, 2, 4].contains(&width)).then_some(())?;
    let length = memory.u64(object + layout.text_length)?.min(LONGEST_NAME as u64);
    let data = object + if is_ascii { layout.ascii_data } else { layout.other_text_data };
    let bytes = memory.bytes(data, (length + 1) * width)?;
    let letter = |unit: &[u8]| {
        let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some((bytes.chunks(width as usize).take(length as usize).map(letter).collect(), (data, bytes)))
}

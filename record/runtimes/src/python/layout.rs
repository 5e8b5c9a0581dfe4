//! Where each version of CPython keeps the fields that are read, on a 64-bit machine.

use crate::memory::{Pointer, View};

/// How `_PyRuntime` starts from 3.13 on. A table of offsets follows.
const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");

/// Each number is an offset in its structure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The 9 of 3.9.
    pub minor: u8,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub thread_id: u64,
    /// In a thread's state: its innermost frame, or in 3.11 and 3.12 its innermost `cframe`.
    pub thread_frame: u64,
    pub previous_frame: u64,
    pub frame_code: u64,
    /// Before 3.11 an index into the bytecode, and from then on a pointer.
    pub frame_instruction: u64,
    /// In 3.11 `is_entry`, and from 3.12 on `owner`.
    pub frame_role: u64,
    pub object_type: u64,
    pub code_file: u64,
    pub code_name: u64,
    pub code_lines: u64,
    pub code_first_line: u64,
    pub code_bytecode: u64,
    pub bytes_length: u64,
    pub bytes_data: u64,
    pub text_length: u64,
    pub text_state: u64,
    /// The bit of the state at which its kind starts.
    pub text_kind_bit: u32,
    pub ascii_data: u64,
    pub other_text_data: u64,
}

const V3_9: Layout = Layout {
    minor: 9,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    thread_id: 176,
    thread_frame: 24,
    previous_frame: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_role: 0,
    object_type: 8,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_first_line: 40,
    code_bytecode: 0,
    bytes_length: 16,
    bytes_data: 32,
    text_length: 16,
    text_state: 32,
    text_kind_bit: 2,
    ascii_data: 48,
    other_text_data: 72,
};
const V3_10: Layout = Layout { minor: 10, frame_instruction: 96, ..V3_9 };
const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    thread_id: 152,
    thread_frame: 56,
    previous_frame: 48,
    frame_instruction: 56,
    frame_role: 68,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_first_line: 72,
    code_bytecode: 184,
    ..V3_9
};
const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    thread_id: 136,
    previous_frame: 8,
    frame_code: 0,
    frame_role: 70,
    code_first_line: 68,
    code_bytecode: 192,
    ascii_data: 40,
    other_text_data: 56,
    ..V3_11
};

/// At which word of the table each group of offsets starts.
struct Table {
    thread: u64,
    thread_id: u64,
    frame: u64,
    code: u64,
    object: u64,
    bytes: u64,
}

impl Layout {
    pub const NEWEST: u8 = 15;

    /// `None` if the version is not known, or does not describe itself as expected.
    pub fn of(minor: u8, runtime: Pointer, memory: &mut View<'_>) -> Option<Layout> {
        let table = match minor {
            9..=12 => return Some([V3_9, V3_10, V3_11, V3_12][usize::from(minor) - 9]),
            13 => Table { thread: 21, thread_id: 24, frame: 29, code: 35, object: 45, bytes: 65 },
            14 => Table { thread: 24, thread_id: 27, frame: 32, code: 40, object: 51, bytes: 75 },
            15 => Table { thread: 24, thread_id: 30, frame: 40, code: 48, object: 59, bytes: 87 },
            _ => return None,
        };
        memory.u64(runtime).filter(|&start| start == COOKIE)?;
        let mut offset = |word: u64| memory.u64(runtime + 8 * word).filter(|&offset| offset < 1 << 20);
        let (is_free_threaded, ascii_data) = (offset(2)? != 0, offset(table.bytes + 5)?);
        Some(Layout {
            minor,
            first_interpreter: offset(5)?,
            next_interpreter: offset(8)?,
            first_thread: offset(9)?,
            next_thread: offset(table.thread)?,
            thread_id: offset(table.thread_id)?,
            thread_frame: offset(table.thread + 2)?,
            previous_frame: offset(table.frame)?,
            frame_code: offset(table.frame + 1)?,
            frame_instruction: offset(table.frame + 2)?,
            frame_role: offset(table.frame + 4)?,
            object_type: offset(table.object)?,
            code_file: offset(table.code)?,
            code_name: offset(table.code + 2)?,
            code_lines: offset(table.code + 3).filter(|&offset| offset < 1024)?,
            code_first_line: offset(table.code + 4)?,
            code_bytecode: offset(table.code + 8)?,
            bytes_length: offset(table.bytes)?,
            bytes_data: offset(table.bytes + 1)?,
            text_state: offset(table.bytes + 3)?,
            text_length: offset(table.bytes + 4)?,
            text_kind_bit: if is_free_threaded && minor >= 14 { 8 } else { 2 },
            ascii_data,
            other_text_data: ascii_data + 16,
        })
    }

    /// Of a number that tells a code object from an earlier one at its address, from 3.12 on.
    pub fn code_version(&self) -> Option<u64> {
        (self.minor >= 12).then_some(self.code_first_line + 24)
    }
}

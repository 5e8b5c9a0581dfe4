//! The table of source lines that a jitdump has before a function.

use perfpipe_common::Cursor;

use crate::SourceFrame;

/// In place of a file's name, it stands for that of the entry before.
const SAME_FILE: &[u8] = b"\xff";

/// The line of the code that lies `into` a function. Each entry's address is `bias` beyond the code that it means.
pub fn line_at(mut table: Cursor<'_>, into: u64, bias: u64) -> Option<SourceFrame> {
    let (start, count) = (table.u64()?.wrapping_add(bias), table.u64()?);
    let (mut file, mut best) = (&[][..], None::<(u64, u32, &[u8])>);
    for _ in 0..count {
        let (offset, line, _column) = (table.u64()?.wrapping_sub(start), table.u32()?, table.u32()?);
        let name = table.bytes(memchr::memchr(0, table.rest())? as u64 + 1)?.split_last()?.1;
        file = if name == SAME_FILE { file } else { name };
        if offset <= into && best.is_none_or(|(nearest, ..)| nearest <= offset) {
            best = Some((offset, line, file));
        }
    }
    let (_, line, file) = best.filter(|(.., file)| !file.is_empty())?;
    Some(SourceFrame {
        file: Some(file.to_vec()),
        line: (line > 0).then_some(line),
        ..SourceFrame::default()
    })
}

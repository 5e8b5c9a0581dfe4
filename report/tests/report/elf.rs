//! The smallest ELF file that has symbols.

use perfpipe_common::{ByteOrder, Encoder};

/// Where the first function starts in the file, and how long each is.
pub const TEXT: u64 = 0x1000;
pub const FUNCTION: u64 = 0x100;
/// How far addresses lie above file offsets.
const BASE: u64 = 0x20_0000;

pub fn with_functions(names: &[&str]) -> Vec<u8> {
    let (mut strings, mut symbols) = (b"\0.text\0.symtab\0.strtab\0".to_vec(), vec![0; 24]);
    for (number, name) in (0..).zip(names) {
        let mut symbol = Encoder::new(&mut symbols, ByteOrder::Little);
        symbol
            .u32(strings.len() as u32)
            .u8(0x12)
            .u8(0)
            .u16(1)
            .u64(BASE + TEXT + number * FUNCTION)
            .u64(FUNCTION);
        strings.extend(name.bytes().chain([0]));
    }
    let text_size = FUNCTION * (names.len() as u64 + 1);
    let symbols_at = TEXT + text_size;
    let (symbols_size, strings_size) = (symbols.len() as u64, strings.len() as u64);

    let mut file = Vec::new();
    let mut out = Encoder::new(&mut file, ByteOrder::Little);
    out.bytes(b"\x7fELF\x02\x01\x01").zeros(9).u16(3).u16(62).u32(1).u64(0).u64(64).u64(120).u32(0);
    out.u16(64).u16(56).u16(1).u16(64).u16(4).u16(3);
    out.u32(1).u32(5).u64(TEXT).u64(BASE + TEXT).u64(0).u64(text_size).u64(text_size).u64(0x1000);
    out.zeros(64);
    out.u32(1).u32(1).u64(6).u64(BASE + TEXT).u64(TEXT).u64(text_size).u32(0).u32(0).u64(16).u64(0);
    out.u32(7).u32(2).u64(0).u64(0).u64(symbols_at).u64(symbols_size).u32(3).u32(1).u64(8).u64(24);
    out.u32(15).u32(3).u64(0).u64(0).u64(symbols_at + symbols_size).u64(strings_size).zeros(24);
    file.resize(symbols_at as usize, 0);
    [file, symbols, strings].concat()
}

//! Go's encoding of a number that changes along a function's code, such as the line or the frame's size.

use crate::LinkAddr;

/// Yields where each run of code ends, and its number. Damage ends it.
pub struct Runs<'a> {
    rest: &'a [u8],
    instruction_size: u64,
    end: LinkAddr,
    value: i32,
    is_first: bool,
}

impl<'a> Runs<'a> {
    pub fn new(bytes: &'a [u8], start: LinkAddr, instruction_size: u64) -> Runs<'a> {
        Runs { rest: bytes, instruction_size, end: start, value: -1, is_first: true }
    }

    pub fn value_at(mut self, address: LinkAddr) -> Option<i32> {
        self.find(|&(end, _)| address < end).map(|(_, value)| value)
    }

    fn number(&mut self) -> Option<u32> {
        let length = 1 + self.rest.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let bytes = self.rest.split_off(..length)?;
        Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | u32::from(byte & 0x7f)))
    }
}

impl Iterator for Runs<'_> {
    type Item = (LinkAddr, i32);

    fn next(&mut self) -> Option<(LinkAddr, i32)> {
        // No change marks the end, except at the start. The lowest bit is the sign.
        let change = self.number().filter(|&change| change != 0 || self.is_first)?;
        self.value = self.value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
        self.end.0 = self.end.0.checked_add(u64::from(self.number()?) * self.instruction_size)?;
        self.is_first = false;
        Some((self.end, self.value))
    }
}

//! Where a binary's instructions lead, as far as they say so themselves.

use std::ops::Range;

use perfpipe_symbols::{Image, LinkAddr};

use crate::Architecture;
use crate::instruction::{Flow, Instruction, call_before};

/// The target of the call that ends at `address`, if it is a direct one.
pub fn direct_callee(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<LinkAddr> {
    call_before(image, address, architecture)?
}

/// The return addresses of the direct calls of `target` in a function.
pub fn returns_from(
    image: &Image,
    target: LinkAddr,
    function: Range<LinkAddr>,
    architecture: Architecture,
) -> impl Iterator<Item = LinkAddr> {
    let (code, mut next) = (image.bytes_at(function.start), function.start);
    let instructions = std::iter::from_fn(move || {
        let rest =
            code.as_ref()?.get((next.0 - function.start.0) as usize..).filter(|_| next < function.end)?;
        let instruction = Instruction::decode(rest, next, architecture)?;
        next = LinkAddr(next.0.checked_add(instruction.length)?);
        Some((instruction.flow, next))
    });
    instructions.filter(move |(flow, _)| *flow == Flow::Call(Some(target))).map(|(_, end)| end)
}

/// An instruction whose rule suits the registers that the one at `address` leaves behind.
pub fn successor(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<LinkAddr> {
    let instruction = Instruction::decode(&image.bytes_at(address)?, address, architecture)?;
    match instruction.flow {
        Flow::Next | Flow::Branch(_) => address.0.checked_add(instruction.length).map(LinkAddr),
        Flow::Call(target) => target,
        Flow::Jump(target) => Some(target),
        _ => None,
    }
}

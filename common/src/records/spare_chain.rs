//! The user's frame-pointer chain in a sample that also has a copied stack.
//!
//! It takes over where the copy runs out. But perf would show it in front of the frames that it unwinds,
//! so it is kept in the raw field, which means nothing to other readers: a tag, the addresses, a filler.

use super::Sample;
use crate::abi::{SampleFormat as F, context};
use crate::{ByteOrder, EventAttr, Record, Words};

const TAG: [u8; 4] = *b"FPch";
/// The kernel's raw field for an event that has no data: a size of 4, and zeros.
const FILLER_SIZE: usize = 8;

/// A change of one word of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    /// Where the word lies, from the start of the record.
    pub offset: usize,
    /// Its new bytes.
    pub word: [u8; 8],
}

/// The two changes that move the user's chain of a sample from this machine's kernel into the raw field.
/// That field follows the chain, so it grows backwards over it, and no other byte moves.
pub fn set_aside(record: &Record<'_>, attr: &EventAttr) -> Option<[Patch; 2]> {
    let sample = Sample::decode(record, attr).ok()?;
    let is_empty = sample.tail.starts_with(&4_u32.to_ne_bytes());
    (attr.sample_type.contains(F::RAW | F::STACK_USER) && is_empty).then_some(())?;
    let kept = sample.callchain.iter().position(|word| word == context::USER)?;
    let chain_end = record.bytes.len() - sample.tail.len();
    let chain_start = chain_end - 8 * sample.callchain.len();
    let marker = chain_start + 8 * kept;
    let mut header = [0; 8];
    header[..4].copy_from_slice(&((chain_end + FILLER_SIZE - marker - 4) as u32).to_ne_bytes());
    header[4..].copy_from_slice(&TAG);
    Some([
        Patch { offset: chain_start - 8, word: (kept as u64).to_ne_bytes() },
        Patch { offset: marker, word: header },
    ])
}

/// The addresses in a raw field, from the leaf outward, if it holds such a chain.
pub fn in_raw(raw: &[u8], order: ByteOrder) -> Option<Words<'_>> {
    let words = raw.strip_prefix(&TAG).filter(|words| words.len().is_multiple_of(8))?;
    Some(Words::new(words.get(..words.len().checked_sub(FILLER_SIZE)?)?, order))
}

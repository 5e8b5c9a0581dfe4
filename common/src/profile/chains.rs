//! A list of stacks, each stored as its difference from the one before.

use serde::{Deserialize, Serialize};

/// Of all stacks together, in full. It bounds what a small file can unfold into: 4 bytes for each.
const MOST_FRAMES: u64 = 1 << 30;

/// A chain is positions in [`Profile::frames`](super::Profile::frames): its callchain from the root on, which may
/// be empty, and then the function that the samples count for.
///
/// For each, the list has how many frames it shares with the one before, how many follow, and those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chains(Vec<u32>);

impl Chains {
    /// `before` is the chain that was pushed last, or nothing.
    pub fn push(&mut self, before: &[u32], chain: &[u32]) {
        let shared = before.iter().zip(chain).take_while(|(one, other)| one == other).count();
        self.0.extend([shared as u32, (chain.len() - shared) as u32]);
        self.0.extend_from_slice(&chain[shared..]);
    }

    #[inline]
    fn differences(&self) -> impl Iterator<Item = Option<(usize, &[u32])>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let whole = Some(std::mem::take(&mut rest)).filter(|whole| !whole.is_empty())?;
            Some(whole.split_first_chunk().and_then(|(&[shared, added], after)| {
                let frames;
                (frames, rest) = after.split_at_checked(added as usize)?;
                Some((shared as usize, frames))
            }))
        })
    }

    /// Visits each chain, with its frames as `rename` gives them.
    #[inline]
    pub fn for_each<T>(&self, rename: impl Fn(u32) -> T, mut visit: impl FnMut(&[T])) {
        let mut chain = Vec::new();
        for (shared, added) in self.differences().flatten() {
            chain.truncate(shared);
            chain.extend(added.iter().map(|&frame| rename(frame)));
            visit(&chain);
        }
    }

    /// `None` if the list is damaged, names more than so many frames, or is too large.
    pub(super) fn count(&self, frames: usize) -> Option<usize> {
        let (mut count, mut length, mut total) = (0, 0, 0);
        for difference in self.differences() {
            let (shared, added) = difference.filter(|&(shared, _)| shared <= length)?;
            (count, length) = (count + 1, shared + added.len());
            total += length as u64;
            if length == 0 || total > MOST_FRAMES || added.iter().any(|&frame| frame as usize >= frames) {
                return None;
            }
        }
        Some(count)
    }

    /// Whether any has a callchain.
    pub fn have_callers(&self) -> bool {
        self.differences().flatten().any(|(shared, added)| shared + added.len() > 1)
    }
}

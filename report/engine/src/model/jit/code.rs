//! Where the functions of one jitdump lay, at every moment.

use perfpipe_common::VirtAddr;

use crate::model::spaces::Spaces;
use crate::model::{BinaryId, Mapping, SpaceId};

/// The layout at one moment.
#[derive(Clone, Copy, Debug)]
pub struct CodeVersion {
    generation: u32,
    /// How many mappings had been made.
    mappings: u32,
}

/// Most functions go to addresses that are free. Those join the current tree in place, and older versions
/// overlook them. Only a function that replaces another starts a generation, which copies a path.
#[derive(Debug)]
pub struct Code {
    spaces: Spaces,
    generations: Vec<SpaceId>,
}

impl Default for Code {
    fn default() -> Code {
        Code { spaces: Spaces::default(), generations: vec![SpaceId::EMPTY] }
    }
}

impl Code {
    pub fn version(&self) -> CodeVersion {
        CodeVersion { generation: self.generations.len() as u32 - 1, mappings: self.spaces.mapping_count() }
    }

    pub fn find(&self, version: CodeVersion, address: VirtAddr) -> Option<&Mapping> {
        self.spaces.find_among(self.generations[version.generation as usize], address, version.mappings)
    }

    pub fn put(&mut self, function: Mapping) {
        let replaces = self.first_within(function.start, function.end).is_some();
        self.change(replaces, |spaces, root| spaces.map(root, function));
    }

    /// Frees the addresses of `function`, unless another has taken its start.
    pub fn remove(&mut self, function: Mapping) {
        if self.first_within(function.start, function.end) == Some(function) {
            self.change(true, |spaces, root| spaces.unmap(root, function.start, function.end));
        }
    }

    /// Adds a function whose time is unknown. Addresses that it shares with another go to `ambiguous`.
    pub fn put_untimed(
        &mut self,
        function: Mapping,
        ambiguous: BinaryId,
        are_alike: impl Fn(&Mapping, &Mapping) -> bool,
    ) {
        let mut pieces: Vec<Mapping> = Vec::new();
        let mut start = function.start;
        while start < function.end {
            let (end, is_shared) = match self.first_within(start, function.end) {
                Some(old) if old.start <= start && old.binary != ambiguous => {
                    let end = old.end.min(function.end);
                    if are_alike(&old.cut(start, end), &function.cut(start, end)) {
                        start = end;
                        continue;
                    }
                    (end, true)
                }
                Some(old) if old.start <= start => (old.end.min(function.end), true),
                Some(old) => (old.start, false),
                None => (function.end, false),
            };
            match pieces.last_mut() {
                // Joined, these cost the next function here one step and not many.
                Some(last) if is_shared && last.binary == ambiguous && last.end == start => last.end = end,
                _ if is_shared => pieces.push(Mapping::absolute(start, end, ambiguous)),
                _ => pieces.push(function.cut(start, end)),
            }
            start = end;
        }
        // All of them come at once, so there is no version in between to keep.
        pieces.into_iter().for_each(|piece| self.change(false, |spaces, root| spaces.map(root, piece)));
    }

    /// Keeps the versions so far as they are, whatever comes next.
    pub fn freeze(&mut self) {
        self.spaces.seal();
        self.generations.push(self.root());
    }

    fn root(&self) -> SpaceId {
        self.generations.last().copied().unwrap_or_default()
    }

    fn first_within(&self, start: VirtAddr, end: VirtAddr) -> Option<Mapping> {
        self.spaces.first_from(self.root(), start).filter(|mapping| mapping.start < end).copied()
    }

    fn change(&mut self, is_destructive: bool, change: impl FnOnce(&mut Spaces, SpaceId) -> SpaceId) {
        if is_destructive {
            self.freeze();
        }
        if let Some(root) = self.generations.last_mut() {
            *root = change(&mut self.spaces, *root);
        }
    }
}

#[cfg(test)]
mod tests {
    use perfpipe_symbols::ImageOffset;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_version_equals_a_plain_array(
            loads in prop::collection::vec((0..80_u64, 1..16_u64), 1..30),
            is_timed: bool,
        ) {
            let (mut code, mut plain, mut kept) = (Code::default(), vec![None; 96], Vec::new());
            let ambiguous = BinaryId(0);
            for (number, (start, size)) in (1..).zip(loads) {
                let (end, binary) = (VirtAddr(start + size), BinaryId(number));
                let function = Mapping { start: VirtAddr(start), end, offset: ImageOffset(0), binary, is_data: false };
                if is_timed {
                    code.put(function);
                } else {
                    code.freeze();
                    code.put_untimed(function, ambiguous, |_, _| false);
                }
                for owner in &mut plain[start as usize..end.0 as usize] {
                    *owner = Some(if is_timed || owner.is_none() { binary } else { ambiguous });
                }
                kept.push((code.version(), plain.clone()));
            }
            for (version, plain) in kept {
                let at = |address| code.find(version, VirtAddr(address)).map(|found| found.binary);
                prop_assert_eq!((0..96).map(at).collect::<Vec<_>>(), plain);
            }
        }
    }
}

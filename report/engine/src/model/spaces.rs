//! Every version of every address space, in one persistent tree.
//!
//! A change copies only the path to it, so a fork is free, and a process with 60,000 maps does not
//! pay for all of them at each `mmap`. The tree is a treap ordered by address.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use perfpipe_common::VirtAddr;
use perfpipe_symbols::ImageOffset;

use super::BinaryId;

/// One version of an address space. Equal ids mean equal maps, whichever processes have them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SpaceId(pub u32);

impl SpaceId {
    /// The space that maps nothing.
    pub const EMPTY: SpaceId = SpaceId(0);
}

/// A range of addresses, and the part of a binary that it shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: VirtAddr,
    /// The first address after it.
    pub end: VirtAddr,
    pub(crate) offset: ImageOffset,
    /// What is mapped.
    pub binary: BinaryId,
    /// It may not be executed.
    pub is_data: bool,
}

impl Mapping {
    /// For code that is known by its address.
    pub(super) fn absolute(start: VirtAddr, end: VirtAddr, binary: BinaryId) -> Mapping {
        Mapping { start, end, offset: ImageOffset(start.0), binary, is_data: false }
    }

    /// The part from `start` to `end`.
    pub(super) fn cut(&self, start: VirtAddr, end: VirtAddr) -> Mapping {
        Mapping { start, end, offset: self.offset_of(start), ..*self }
    }

    /// Where an address of this map lies in its binary.
    pub fn offset_of(&self, address: VirtAddr) -> ImageOffset {
        ImageOffset(address.0.wrapping_sub(self.start.0).wrapping_add(self.offset.0))
    }
}

/// In place of a mapping, this marks a root that only adds an overlay to the tree in `lower`. The overlay's
/// number is in `priority`.
const OVERLAID: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    mapping: u32,
    priority: u32,
    lower: SpaceId,
    higher: SpaceId,
}

#[derive(Debug)]
pub struct Spaces {
    /// The first is a placeholder, so that id 0 can be the empty space.
    nodes: Vec<Node>,
    mappings: Vec<Mapping>,
    /// Nodes from here on belong to no version that anyone has kept, so they are changed in place.
    sealed: usize,
    priorities: RandomState,
}

impl Default for Spaces {
    fn default() -> Spaces {
        Spaces {
            nodes: vec![Node::default()],
            mappings: Vec::new(),
            sealed: 1,
            priorities: RandomState::default(),
        }
    }
}

/// Makes a tree of only the versions that it is asked for. They share nodes as they did.
pub struct Copier<'a> {
    old: &'a Spaces,
    new: Spaces,
    nodes: HashMap<SpaceId, SpaceId>,
}

impl Copier<'_> {
    pub fn copy(&mut self, space: SpaceId) -> SpaceId {
        if let Some(copy) = self.nodes.get(&space) {
            return *copy;
        }
        let mut node = self.old.node(space);
        (node.lower, node.higher) = (self.copy(node.lower), self.copy(node.higher));
        if node.mapping != OVERLAID {
            self.new.mappings.push(*self.old.mapping(node));
            node.mapping = self.new.mapping_count() - 1;
        }
        *self.nodes.entry(space).or_insert(self.new.push(node))
    }

    pub fn finish(mut self) -> Spaces {
        self.new.seal();
        self.new
    }
}

impl Spaces {
    pub fn copier(&self) -> Copier<'_> {
        Copier {
            old: self,
            new: Spaces::default(),
            nodes: HashMap::from_iter([(SpaceId::EMPTY, SpaceId::EMPTY)]),
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn find(&self, space: SpaceId, address: VirtAddr) -> Option<&Mapping> {
        self.find_among(space, address, u32::MAX)
    }

    /// Overlooks all but the first `count` mappings that were made.
    pub fn find_among(&self, space: SpaceId, address: VirtAddr, count: u32) -> Option<&Mapping> {
        let mut space = self.without_overlay(space);
        while space != SpaceId::EMPTY {
            let node = self.node(space);
            let mapping = self.mapping(node);
            space = match address {
                _ if address < mapping.start => node.lower,
                _ if address >= mapping.end => node.higher,
                _ => return Some(mapping).filter(|_| node.mapping < count),
            };
        }
        None
    }

    pub fn mapping_count(&self) -> u32 {
        self.mappings.len() as u32
    }

    /// The lowest mapping that ends above `address`.
    pub fn first_from(&self, space: SpaceId, address: VirtAddr) -> Option<&Mapping> {
        let (mut space, mut first) = (self.without_overlay(space), None);
        while space != SpaceId::EMPTY {
            let node = self.node(space);
            let mapping = self.mapping(node);
            (space, first) =
                if mapping.end > address { (node.lower, Some(mapping)) } else { (node.higher, first) };
        }
        first
    }

    /// A number that a version carries, and hands on to those that are made from it.
    pub fn overlay(&self, space: SpaceId) -> Option<u32> {
        let root = self.node(space);
        (root.mapping == OVERLAID).then_some(root.priority)
    }

    /// A version with the same maps.
    pub fn with_overlay(&mut self, space: SpaceId, overlay: Option<u32>) -> SpaceId {
        let lower = self.without_overlay(space);
        overlay.map_or(lower, |priority| {
            self.push(Node { mapping: OVERLAID, priority, lower, higher: SpaceId::EMPTY })
        })
    }

    fn without_overlay(&self, space: SpaceId) -> SpaceId {
        if self.overlay(space).is_some() { self.node(space).lower } else { space }
    }

    /// Keeps every version made so far as it is. Until then, a change may use up the version it starts from.
    pub fn seal(&mut self) {
        self.sealed = self.nodes.len();
    }

    /// `space` with `mapping` laid over whatever was at its addresses.
    pub fn map(&mut self, space: SpaceId, mapping: Mapping) -> SpaceId {
        if mapping.start >= mapping.end {
            return space;
        }
        let (lower, higher) = self.cut_out(space, mapping.start, mapping.end);
        let new = self.leaf(mapping);
        let lower = self.join(lower, new);
        let joined = self.join(lower, higher);
        self.with_overlay(joined, self.overlay(space))
    }

    pub fn unmap(&mut self, space: SpaceId, start: VirtAddr, end: VirtAddr) -> SpaceId {
        let (lower, higher) = self.cut_out(space, start, end);
        let joined = self.join(lower, higher);
        self.with_overlay(joined, self.overlay(space))
    }

    /// What lies below `start`, and what lies from `end` up.
    fn cut_out(&mut self, space: SpaceId, start: VirtAddr, end: VirtAddr) -> (SpaceId, SpaceId) {
        let (lower, rest) = self.split(self.without_overlay(space), start);
        (lower, self.split(rest, end).1)
    }

    /// Splits at `address`, cutting in two any mapping that lies across it.
    fn split(&mut self, space: SpaceId, address: VirtAddr) -> (SpaceId, SpaceId) {
        if space == SpaceId::EMPTY {
            return (space, space);
        }
        let node = self.node(space);
        let mapping = *self.mapping(node);
        if mapping.end <= address {
            let (lower, higher) = self.split(node.higher, address);
            (self.with_children(space, node.lower, lower), higher)
        } else if mapping.start >= address {
            let (lower, higher) = self.split(node.lower, address);
            (lower, self.with_children(space, higher, node.higher))
        } else {
            let head = self.leaf(Mapping { end: address, ..mapping });
            let tail = self.leaf(Mapping { start: address, offset: mapping.offset_of(address), ..mapping });
            (self.join(node.lower, head), self.join(tail, node.higher))
        }
    }

    /// Every address in `lower` must be below every one in `higher`.
    fn join(&mut self, lower: SpaceId, higher: SpaceId) -> SpaceId {
        let (low, high) = (self.node(lower), self.node(higher));
        if lower == SpaceId::EMPTY {
            higher
        } else if higher == SpaceId::EMPTY {
            lower
        } else if low.priority > high.priority {
            let joined = self.join(low.higher, higher);
            self.with_children(lower, low.lower, joined)
        } else {
            let joined = self.join(lower, high.lower);
            self.with_children(higher, joined, high.higher)
        }
    }

    fn with_children(&mut self, space: SpaceId, lower: SpaceId, higher: SpaceId) -> SpaceId {
        let old = self.node(space);
        let new = Node { lower, higher, ..old };
        if space.0 as usize >= self.sealed {
            self.nodes[space.0 as usize] = new;
        } else if (old.lower, old.higher) != (lower, higher) {
            return self.push(new);
        }
        space
    }

    fn leaf(&mut self, mapping: Mapping) -> SpaceId {
        let index = self.mappings.len() as u32;
        self.mappings.push(mapping);
        self.push(Node {
            mapping: index,
            priority: self.priorities.hash_one(index) as u32,
            ..Node::default()
        })
    }

    fn push(&mut self, node: Node) -> SpaceId {
        self.nodes.push(node);
        SpaceId(self.nodes.len() as u32 - 1)
    }

    fn node(&self, space: SpaceId) -> Node {
        self.nodes[space.0 as usize]
    }

    fn mapping(&self, node: Node) -> &Mapping {
        &self.mappings[node.mapping as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_sealed_version_equals_a_plain_array(
            changes in prop::collection::vec((0..64_u64, 0..24_u64, any::<bool>(), any::<bool>()), 1..40),
        ) {
            let (mut spaces, mut space, mut plain) = (Spaces::default(), SpaceId::EMPTY, vec![None; 96]);
            let mut kept = Vec::new();
            for (number, (start, length, is_map, keep)) in (0..).zip(changes) {
                let (first, end) = (VirtAddr(start), VirtAddr(start + length));
                let mapping = Mapping { start: first, end, offset: ImageOffset(1000), binary: BinaryId(number), is_data: false };
                space = if is_map { spaces.map(space, mapping) } else { spaces.unmap(space, first, end) };
                for step in 0..length {
                    plain[(start + step) as usize] = is_map.then_some((BinaryId(number), ImageOffset(1000 + step)));
                }
                if keep {
                    spaces.seal();
                    kept.push((space, plain.clone()));
                }
            }
            kept.push((space, plain));
            let mut copier = spaces.copier();
            let copies = Vec::from_iter(kept.iter().step_by(2).map(|(space, _)| (*space, copier.copy(*space))));
            let copied = copier.finish();
            for ((old, new), address) in copies.into_iter().flat_map(|ids| (0..96).map(move |at| (ids, VirtAddr(at)))) {
                prop_assert_eq!(spaces.find(old, address), copied.find(new, address));
            }
            for (space, plain) in kept {
                let at = |address| spaces.find(space, address).map(|found| (found.binary, found.offset_of(address)));
                prop_assert_eq!((0..96).map(VirtAddr).map(at).collect::<Vec<_>>(), plain);
            }
        }
    }
}

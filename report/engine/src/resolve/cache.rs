//! Remembers what a worker made of an address.

use prefetch_index::prefetch_index;

use super::{CodeAddress, Place};
use crate::model::Model;

const SET_BITS: u32 = 16;
const WAYS: usize = 2;
/// Spaces and binaries with higher ids do not fit in a tag, and are never cached.
const OWNERS: u32 = 1 << 28;

/// A fixed-size cache from code to a number. It knows code by its address in one version of an address
/// space, and failing that by its place in a binary, which all processes have in common.
#[derive(Debug, Default)]
pub struct AddressCache {
    by_address: Table,
    by_place: Table,
}

impl AddressCache {
    /// The cached value, or else that of `compute`, which must depend on nothing but the place.
    #[inline(always)]
    pub fn get(&mut self, code: CodeAddress, model: &Model, compute: impl FnOnce(Place) -> u32) -> u32 {
        let key = Key::new(code.address.0, code.space.0, code);
        self.by_address.get(key).unwrap_or_else(|| self.fill(key, code, model, compute))
    }

    /// Makes a [`get`](Self::get) of this address, a little later, quick.
    #[inline]
    pub fn prefetch(&self, code: CodeAddress) {
        prefetch_index(&self.by_address.sets, Key::new(code.address.0, code.space.0, code).set());
    }

    #[cold]
    #[inline(never)]
    fn fill(
        &mut self,
        key: Key,
        code: CodeAddress,
        model: &Model,
        compute: impl FnOnce(Place) -> u32,
    ) -> u32 {
        let place = Place::of(code, model);
        let shared = Key::new(place.offset.0, place.binary.map_or(0, |binary| binary.0 + 1), code);
        let value = self.by_place.get(shared).unwrap_or_else(|| self.by_place.insert(shared, compute(place)));
        self.by_address.insert(key, value)
    }
}

#[derive(Clone, Copy, Debug)]
struct Key {
    address: u64,
    /// Never 0, which marks an empty slot.
    tag: u32,
    fits: bool,
}

impl Key {
    #[inline]
    fn new(address: u64, owner: u32, code: CodeAddress) -> Key {
        let tag = owner << 4 | u32::from(code.is_return) << 3 | (code.mode as u32 + 1);
        Key { address, tag, fits: owner < OWNERS }
    }

    /// Neighbouring addresses get neighbouring sets, so that a function takes few cache lines. Calls lie
    /// further apart than instructions do.
    #[inline]
    fn set(self) -> usize {
        let step = if self.tag & 8 == 0 { self.address >> 2 } else { self.address >> 4 };
        let hash = (step >> 3 ^ u64::from(self.tag) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // Return addresses are few and asked for often, so sampled ones must not push them out.
        ((hash >> (65 - SET_BITS)) ^ step & 7 | u64::from(self.tag & 8) << (SET_BITS - 4)) as usize
    }
}

#[derive(Debug, Default)]
struct Table {
    /// An address; then the tag above the value.
    sets: Vec<[[u64; 2]; WAYS]>,
}

impl Table {
    #[inline]
    fn get(&self, key: Key) -> Option<u32> {
        let slots = self.sets.get(key.set()).filter(|_| key.fits)?;
        let holds = |slot: &[u64; 2]| ((slot[0] ^ key.address) | ((slot[1] >> 32) ^ u64::from(key.tag))) == 0;
        // No branch picks the way, since none could be predicted.
        let slot = &slots[usize::from(holds(&slots[1]))];
        holds(slot).then_some(slot[1] as u32)
    }

    fn insert(&mut self, key: Key, value: u32) -> u32 {
        if self.sets.is_empty() {
            self.sets = vec![[[0; 2]; WAYS]; 1 << SET_BITS];
        }
        if key.fits {
            let slots = &mut self.sets[key.set()];
            *slots = [[key.address, u64::from(key.tag) << 32 | u64::from(value)], slots[0]];
        }
        value
    }
}

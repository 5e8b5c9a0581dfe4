//! Remembers what a worker made of an address.

use super::CodeAddress;

/// Small enough to stay in a core's own cache, at 16 bytes a slot.
const SLOT_BITS: u32 = 15;
const WAYS: usize = 2;

/// A fixed-size cache from an address in one version of an address space to a number.
#[derive(Debug, Default)]
pub struct AddressCache {
    /// An address; then the rest of the key above the value. All zeros is an empty slot.
    sets: Vec<[[u64; 2]; WAYS]>,
}

impl AddressCache {
    /// The cached value, or else that of `compute`.
    #[inline]
    pub fn get(&mut self, code: CodeAddress, compute: impl FnOnce() -> u32) -> u32 {
        let tag = code.space.0 << 4 | u32::from(code.is_return) << 3 | (code.mode as u32 + 1);
        let hash = (code.address.0 ^ u64::from(tag) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let set = (hash >> (64 - SLOT_BITS)) as usize;
        if let Some(slots) = self.sets.get(set)
            && code.space.0 < 1 << 28
            && let Some(slot) =
                slots.iter().find(|slot| slot[0] == code.address.0 && (slot[1] >> 32) as u32 == tag)
        {
            return slot[1] as u32;
        }
        self.insert(set, code, tag, compute())
    }

    #[cold]
    fn insert(&mut self, set: usize, code: CodeAddress, tag: u32, value: u32) -> u32 {
        if self.sets.is_empty() {
            self.sets = vec![[[0; 2]; WAYS]; 1 << SLOT_BITS];
        }
        // A space whose id does not fit in the tag is never cached.
        if code.space.0 < 1 << 28 {
            let slots = &mut self.sets[set];
            *slots = [[code.address.0, u64::from(tag) << 32 | u64::from(value)], slots[0]];
        }
        value
    }
}

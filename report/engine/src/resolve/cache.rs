//! Remembers what was made of an address.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU64, Ordering};

use perfpipe_common::abi::CpuMode;
use prefetch_index::prefetch_index;

use super::{CodeAddress, Place};
use crate::model::Model;

const FEWEST_SETS: usize = 1 << 10;
const MOST_SETS: usize = 1 << 16;
/// Spaces and binaries with higher ids do not fit in a tag, and are never cached.
const OWNERS: u32 = 1 << 28;
/// In a tag.
const IS_RETURN: u32 = 8;
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A cache from code to a number, which any number of workers can use without a lock. It knows code by its address
/// in one version of an address space, and failing that by its place in a binary, which all processes have in common.
#[derive(Debug)]
pub struct SharedCache {
    by_address: Table,
    by_place: Table,
}

/// The same for one worker. It starts small, since there may be many workers with little work each.
#[derive(Debug)]
pub struct AddressCache {
    cache: SharedCache,
    misses: usize,
}

impl Default for SharedCache {
    fn default() -> SharedCache {
        SharedCache::with_sets(MOST_SETS)
    }
}

impl Default for AddressCache {
    fn default() -> AddressCache {
        AddressCache { cache: SharedCache::with_sets(0), misses: 0 }
    }
}

impl SharedCache {
    /// One that stays in the processor's cache.
    pub(crate) fn small() -> SharedCache {
        SharedCache::with_sets(FEWEST_SETS)
    }

    fn with_sets(sets: usize) -> SharedCache {
        SharedCache { by_address: Table::new(sets), by_place: Table::new(sets) }
    }

    /// Makes a [`get`](Self::get) of this address, a little later, quick.
    #[inline]
    pub fn prefetch(&self, code: CodeAddress) {
        prefetch_index(&self.by_address.sets, position(&self.by_address.sets, Key::of(code)));
    }

    /// The cached value, or else that of `compute`, which must depend on nothing but the place.
    #[inline(always)]
    pub fn get(&self, code: CodeAddress, model: &Model, compute: impl FnOnce(Place) -> u32) -> u32 {
        self.peek(code).unwrap_or_else(|| self.fill(code, model, compute))
    }

    #[inline(always)]
    pub(crate) fn peek(&self, code: CodeAddress) -> Option<u32> {
        self.by_address.get(Key::of(code))
    }

    #[cold]
    #[inline(never)]
    fn fill(&self, code: CodeAddress, model: &Model, compute: impl FnOnce(Place) -> u32) -> u32 {
        self.by_address.insert(Key::of(code), self.get_by_place(Place::of(code, model), compute))
    }

    /// As [`get`](Self::get), for an address that will hardly come again in its space.
    #[inline]
    pub(crate) fn get_by_place(&self, place: Place, compute: impl FnOnce(Place) -> u32) -> u32 {
        let owner = place.binary.map_or(0, |binary| binary.0 + 1);
        let key = Key::new(place.offset.0, owner, place.mode, place.is_return);
        self.by_place.get(key).unwrap_or_else(|| self.by_place.insert(key, compute(place)))
    }
}

impl AddressCache {
    /// As [`SharedCache::get`].
    #[inline(always)]
    pub fn get(&mut self, code: CodeAddress, model: &Model, compute: impl FnOnce(Place) -> u32) -> u32 {
        self.cache.by_address.get(Key::of(code)).unwrap_or_else(|| {
            self.count_miss();
            self.cache.fill(code, model, compute)
        })
    }

    #[cold]
    fn count_miss(&mut self) {
        let (SharedCache { by_address, by_place }, misses) = (&mut self.cache, &mut self.misses);
        *misses += 1;
        if 2 * *misses > by_address.sets.len() && by_address.sets.len() < MOST_SETS {
            [by_address, by_place].into_iter().for_each(Table::grow);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Key {
    address: u64,
    /// 0 marks an empty slot, and is no key's. That of an owner which does not fit is never stored.
    tag: u32,
}

impl Key {
    const NEVER_STORED: u32 = IS_RETURN;

    #[inline(always)]
    fn of(code: CodeAddress) -> Key {
        Key::new(code.address.0, code.space.0, code.mode, code.is_return)
    }

    #[inline(always)]
    fn new(address: u64, owner: u32, mode: CpuMode, is_return: bool) -> Key {
        let tag = owner << 4 | (u32::from(is_return) * IS_RETURN) | (mode as u32 + 1);
        Key { address, tag: if owner < OWNERS { tag } else { Key::NEVER_STORED } }
    }
}

/// The tag above the value, and the address scrambled with those. A reader may meet the words of two different
/// writers, which then make up no address that anyone asks for.
#[derive(Debug, Default)]
struct Slot([AtomicU64; 2]);

impl Slot {
    #[inline(always)]
    fn read(&self) -> (Key, u32) {
        let (entry, scrambled) = (self.0[0].load(Ordering::Acquire), self.0[1].load(Ordering::Relaxed));
        (Key { address: scrambled ^ entry.wrapping_mul(SPREAD), tag: (entry >> 32) as u32 }, entry as u32)
    }

    fn write(&self, (key, value): (Key, u32)) {
        let entry = u64::from(key.tag) << 32 | u64::from(value);
        self.0[1].store(key.address ^ entry.wrapping_mul(SPREAD), Ordering::Relaxed);
        self.0[0].store(entry, Ordering::Release);
    }
}

/// The newer slot first. Both are in one cache line.
#[derive(Debug, Default)]
#[repr(align(32))]
struct Set([Slot; 2]);

#[derive(Debug)]
struct Table {
    /// None, or a power of two.
    sets: Box<[Set]>,
}

impl Table {
    fn new(sets: usize) -> Table {
        Table { sets: std::iter::repeat_with(Set::default).take(sets).collect() }
    }

    #[inline(always)]
    fn get(&self, key: Key) -> Option<u32> {
        find(&self.sets, key)
    }

    fn insert(&self, key: Key, value: u32) -> u32 {
        if let Some(Set([newer, older])) =
            self.sets.get(position(&self.sets, key)).filter(|_| key.tag != Key::NEVER_STORED)
        {
            older.write(newer.read());
            newer.write((key, value));
        }
        value
    }

    fn grow(&mut self) {
        let old = std::mem::replace(self, Table::new((4 * self.sets.len()).max(FEWEST_SETS)));
        let entries = old.sets.iter().flat_map(|set| &set.0).rev().map(Slot::read);
        entries.filter(|(key, _)| key.tag != 0).for_each(|(key, value)| _ = self.insert(key, value));
    }
}

/// Neighbouring addresses get neighbouring sets, so that a function takes few cache lines. Calls lie further apart
/// than instructions do.
#[inline(always)]
fn position(sets: &[Set], Key { address, tag }: Key) -> usize {
    let step = if tag & IS_RETURN == 0 { address >> 2 } else { address >> 4 };
    let hash = (step >> 3 ^ u64::from(tag) << 32).wrapping_mul(SPREAD) >> (65 - MOST_SETS.ilog2());
    // Return addresses are few and asked for often, so sampled ones must not push them out.
    let half = if tag & IS_RETURN == 0 { 0 } else { sets.len() / 2 };
    (hash ^ step & 7) as usize & (sets.len() / 2).wrapping_sub(1) | half
}

#[inline(always)]
fn find(sets: &[Set], key: Key) -> Option<u32> {
    let [newer, older] = &sets.get(position(sets, key))?.0;
    // No branch picks the way, since none could be predicted.
    let holds = |own: Key| (own.address ^ key.address) | u64::from(own.tag ^ key.tag) == 0;
    let (own, value) = select_unpredictable(holds(older.read().0), older, newer).read();
    select_unpredictable(holds(own), Some(value), None)
}

#[test]
fn writers_that_race_for_one_set_never_give_a_reader_another_value() {
    let table = Table::new(2);
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let table = &table;
            scope.spawn(move || {
                for turn in 0..100_000 {
                    let key = Key { address: (turn * 7 + thread) % 5, tag: 1 };
                    assert_eq!(
                        table.get(key).unwrap_or_else(|| table.insert(key, key.address as u32)),
                        key.address as u32
                    );
                }
            });
        }
    });
}

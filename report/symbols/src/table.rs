//! A sorted table of symbols. Names stay where they lie until one is asked for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::bytes::Bytes;
use crate::{LinkAddr, demangle};

/// How many earlier symbols are checked for one that encloses an address.
const NESTING: usize = 8;
/// A name of this length that stays mangled has hit a limit. A short one is just not understood.
const OVERLONG: usize = 4096;

const STRIDE: usize = 32;

/// A symbol's position in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SymbolIndex(pub u32);

/// The symbol that covers an address. Aliases share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// Its place in its table, by which its name is found.
    pub index: SymbolIndex,
    /// Its first address.
    pub start: LinkAddr,
}

impl Symbol {
    const UNLISTED: SymbolIndex = SymbolIndex(u32::MAX);

    /// Stands for a function that no table has, but whose start is known.
    pub fn unlisted(start: LinkAddr) -> Symbol {
        Symbol { index: Symbol::UNLISTED, start }
    }

    /// Whether the table has an entry, and so a name, for it.
    pub fn is_listed(self) -> bool {
        self.index != Symbol::UNLISTED
    }
}

/// In order of preference among aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Global,
    Local,
    Weak,
}

/// Which of a table's string sections a name is in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strings(u8);

impl Strings {
    pub const FIRST: Strings = Strings(0);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub start: u64,
    /// For a symbol with no size, the furthest that it may reach.
    pub end: u64,
    pub sized: bool,
    pub binding: Binding,
    pub strings: Strings,
    /// The offset of a name that ends in a NUL.
    pub name: u32,
}

/// Symbols, sorted by address.
#[derive(Debug, Default)]
pub struct SymbolTable {
    strings: Vec<Bytes>,
    entries: Vec<Entry>,
    /// The start of each entry again, packed for the search.
    starts: Vec<u64>,
    /// Every [`STRIDE`]th of those, which stay in the cache when the rest do not.
    signposts: Vec<u64>,
    gave_overlong_name: AtomicBool,
}

impl SymbolTable {
    pub(crate) fn add_strings(&mut self, bytes: Bytes) -> Strings {
        self.strings.push(bytes);
        Strings(self.strings.len() as u8 - 1)
    }

    /// Sets the end of the last symbol, given its start.
    pub(crate) fn limit_last(&mut self, end: impl FnOnce(u64) -> u64) {
        if let Some(last) = self.entries.last_mut() {
            last.end = end(last.start);
        }
    }

    pub(crate) fn reserve(&mut self, count: usize) {
        self.entries.reserve(count);
    }

    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let entries = entries.into_iter();
        self.reserve(entries.size_hint().1.unwrap_or(0));
        self.entries.extend(entries);
    }

    /// Must be called after adding entries. A symbol with no size reaches to the next one; of several
    /// at one address, that leaves all but the last empty, which is how perf picks among them.
    pub(crate) fn sort(&mut self) {
        if !self.entries.is_sorted_by_key(|entry| entry.start) {
            self.entries = sorted(&self.entries);
        }
        self.starts = self.entries.iter().map(|entry| entry.start).collect();
        self.signposts = self.starts.iter().copied().step_by(STRIDE).collect();
        for (entry, &next) in self.entries.iter_mut().zip(self.starts.iter().skip(1)) {
            if !entry.sized {
                entry.end = entry.end.min(next);
            }
        }
    }

    /// One more than the largest [`SymbolIndex`].
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it can name no address.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The symbol that covers this address.
    pub fn find(&self, address: LinkAddr) -> Option<Symbol> {
        let from = STRIDE * self.signposts.partition_point(|&start| start <= address.0).checked_sub(1)?;
        let after =
            from + self.starts[from..].iter().take(STRIDE).filter(|&&start| start <= address.0).count();
        let covering =
            (after.saturating_sub(NESTING)..after).rev().find(|&at| address.0 < self.entries[at].end)?;
        let start = self.starts[covering];
        let is_first = covering == 0 || self.starts[covering - 1] != start;
        let first = if is_first { covering } else { self.starts.partition_point(|&other| other < start) };
        Some(Symbol { index: SymbolIndex(first as u32), start: LinkAddr(start) })
    }

    /// Whether a symbol covers `address` by its stated size, and not just because no other comes sooner.
    pub fn is_within_size(&self, symbol: Symbol, address: LinkAddr) -> bool {
        self.aliases(symbol.index).any(|entry| entry.sized && address.0 < entry.end)
    }

    /// Where the longest of a symbol's aliases ends.
    pub fn end(&self, index: SymbolIndex) -> LinkAddr {
        LinkAddr(self.aliases(index).map(|entry| entry.end).max().unwrap_or(0))
    }

    fn aliases(&self, index: SymbolIndex) -> impl Iterator<Item = &Entry> {
        let from = self.entries.get(index.0 as usize..).unwrap_or_default();
        from.iter().take_while(|entry| entry.start == from[0].start)
    }

    /// The best of a symbol's names, chosen as perf does so that both tools show the same one.
    pub fn name(&self, index: SymbolIndex, demangled: bool) -> Vec<u8> {
        let named = self.aliases(index).filter(|entry| entry.end > entry.start).map(|entry| {
            let raw = self.raw_name(entry);
            (
                entry.binding,
                if demangled { demangle(&in_usual_spelling(raw)).into_owned() } else { raw.to_vec() },
            )
        });
        let underscores = |name: &[u8]| name.iter().take_while(|&&byte| byte == b'_').count();
        let best = named.min_by_key(|(binding, name)| (*binding, underscores(name), Reverse(name.len())));
        let name = best.map(|(_, name)| name).unwrap_or_default();
        if demangled && name.len() > OVERLONG && matches!(name[..], [b'_', b'Z' | b'R', ..]) {
            self.gave_overlong_name.store(true, Ordering::Relaxed);
        }
        name
    }

    pub(crate) fn gave_overlong_name(&self) -> bool {
        self.gave_overlong_name.load(Ordering::Relaxed)
    }

    /// The address of the first symbol with exactly this name.
    pub fn address_of(&self, name: &[u8]) -> Option<LinkAddr> {
        self.entries.iter().find(|entry| self.raw_name(entry) == name).map(|entry| LinkAddr(entry.start))
    }

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        c_string_at(&self.strings[usize::from(entry.strings.0)], entry.name)
    }
}

/// A stable sort. Symbols spread evenly over their binary, so dealing them out by address leaves little to compare.
fn sorted(entries: &[Entry]) -> Vec<Entry> {
    let starts = || entries.iter().map(|entry| entry.start);
    let (lowest, highest) = (starts().min().unwrap_or(0), starts().max().unwrap_or(0));
    let shift = ((highest - lowest) / (entries.len() as u64 / 8 + 1)).checked_ilog2().unwrap_or(0);
    let pile_of = |start: u64| ((start - lowest) >> shift) as usize;
    let mut places = vec![0_u32; pile_of(highest) + 2];
    starts().for_each(|start| places[pile_of(start) + 1] += 1);
    (1..places.len()).for_each(|pile| places[pile] += places[pile - 1]);
    let mut sorted = entries.to_vec();
    for entry in entries {
        let place = &mut places[pile_of(entry.start)];
        sorted[*place as usize] = *entry;
        *place += 1;
    }
    let piles = sorted.chunk_by_mut(|a, b| pile_of(a.start) == pile_of(b.start));
    piles.for_each(|pile| pile.sort_by_key(|entry| entry.start));
    sorted
}

pub(crate) fn c_string_at(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// mold calls its stubs `puts$plt`. A profile should not depend on the linker.
fn in_usual_spelling(name: &[u8]) -> Cow<'_, [u8]> {
    let target = name.strip_suffix(b"$plt").or(name.strip_suffix(b"$pltgot"));
    target.map_or(name.into(), |target| [target, b"@plt"].concat().into())
}

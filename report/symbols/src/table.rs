//! A sorted table of symbols. Names stay where they lie until one is asked for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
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
    /// The offset of its name in those.
    pub name: u32,
}

/// An [`Entry`] without its start, in half the room.
#[derive(Clone, Copy, Debug)]
struct Details {
    /// The highest value stands for no end.
    length: u32,
    sized: bool,
    binding: Binding,
    strings: Strings,
    name: u32,
}

/// Symbols, sorted by address.
#[derive(Debug, Default)]
pub struct SymbolTable {
    strings: Vec<Bytes>,
    /// Whether a name ends at any blank, and not only at a NUL.
    has_words: bool,
    /// As they were added.
    details: Vec<Details>,
    /// Their positions, by address. A [`SymbolIndex`] is a position in this list.
    order: Vec<u32>,
    /// Their starts in that order, packed for the search. Those of the entries that wait to be sorted follow.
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

    /// For a table whose names are the words of one text.
    pub(crate) fn set_text(&mut self, text: Bytes) {
        (self.strings, self.has_words) = (vec![text], true);
    }

    /// Sets the length of the last symbol, given its start.
    pub(crate) fn limit_last(&mut self, length: impl FnOnce(u64) -> u32) {
        if let Some((&position, &start)) = self.order.last().zip(self.starts.last()) {
            self.details[position as usize].length = length(start);
        }
    }

    pub(crate) fn reserve(&mut self, count: usize) {
        self.details.reserve(count);
        self.starts.reserve(count);
    }

    #[inline]
    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        entries.into_iter().for_each(|Entry { start, end, sized, binding, strings, name }| {
            let length =
                end.saturating_sub(start).try_into().ok().filter(|_| end != u64::MAX).unwrap_or(u32::MAX);
            self.details.push(Details { length, sized, binding, strings, name });
            self.starts.push(start);
        });
    }

    /// Must be called after adding entries. Of several at one address, the one added first comes first.
    pub(crate) fn sort(&mut self) {
        let old = self.order.len();
        self.order.reserve_exact(self.details.capacity() - old);
        self.order.extend(old as u32..self.details.len() as u32);
        sort_together(&mut self.starts[old..], &mut self.order[old..]);
        if old > 0 {
            self.merge_from(old);
        }
        self.signposts = self.starts.iter().copied().step_by(STRIDE).collect();
    }

    /// Both the `old` entries and the rest are sorted.
    fn merge_from(&mut self, mut old: usize) {
        let added = Vec::from_iter(self.starts.iter().copied().zip(self.order.iter().copied()).skip(old));
        for (earlier, (start, position)) in added.into_iter().enumerate().rev() {
            let later =
                self.starts[..old].iter().rposition(|&other| other <= start).map_or(0, |at| at + 1)..old;
            old = later.start;
            self.starts.copy_within(later.clone(), old + earlier + 1);
            self.order.copy_within(later, old + earlier + 1);
            (self.starts[old + earlier], self.order[old + earlier]) = (start, position);
        }
    }

    /// A symbol with no size reaches to the next one. Of several at one address, that leaves all but the last
    /// empty, which is how perf picks among them.
    fn entry(&self, at: usize) -> Entry {
        let (start, Details { length, sized, binding, strings, name }) =
            (self.starts[at], self.details[self.order[at] as usize]);
        let end = if length == u32::MAX { u64::MAX } else { start.saturating_add(length.into()) };
        let next = self.starts[..self.len()].get(at + 1).filter(|_| !sized);
        Entry { start, end: next.map_or(end, |&next| end.min(next)), sized, binding, strings, name }
    }

    /// One more than the largest [`SymbolIndex`].
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether it can name no address.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// From the start of the first symbol to that of the last.
    pub fn span(&self) -> Option<Range<LinkAddr>> {
        Some(LinkAddr(*self.starts.first()?)..LinkAddr(*self.starts.last()?))
    }

    /// The positions of the last few symbols that start at or before an address.
    fn candidates(&self, address: LinkAddr) -> Range<usize> {
        let from = STRIDE * self.signposts.partition_point(|&start| start <= address.0).saturating_sub(1);
        let after =
            from + self.starts[from..].iter().take(STRIDE).filter(|&&start| start <= address.0).count();
        after.saturating_sub(NESTING)..after
    }

    /// The symbol that covers this address.
    pub fn find(&self, address: LinkAddr) -> Option<Symbol> {
        let covering = self.candidates(address).rev().find(|&at| address.0 < self.entry(at).end)?;
        let start = self.starts[covering];
        let before = self.starts[..covering].iter().rev().take(STRIDE).position(|&other| other < start);
        let first = before
            .map_or_else(|| self.starts.partition_point(|&other| other < start), |steps| covering - steps);
        Some(Symbol { index: SymbolIndex(first as u32), start: LinkAddr(start) })
    }

    /// Addresses around this one that have the same symbol, if any, and are as much within its size.
    pub fn stretch(&self, address: LinkAddr) -> Range<LinkAddr> {
        let candidates = self.candidates(address);
        let start = candidates.clone().next_back().map_or(0, |last| self.starts[last]);
        let mut stretch = start..self.starts.get(candidates.end).copied().unwrap_or(u64::MAX);
        let last = candidates.clone().next_back().map(|at| self.entry(at));
        if let Some(last) = last.filter(|last| last.sized && address.0 < last.end) {
            stretch.end = stretch.end.min(last.end);
        } else {
            let aliases = self.find(address).into_iter().flat_map(|symbol| self.aliases(symbol.index));
            for Entry { end, .. } in candidates.map(|at| self.entry(at)).chain(aliases) {
                stretch = if end <= address.0 {
                    stretch.start.max(end)..stretch.end
                } else {
                    stretch.start..stretch.end.min(end)
                };
            }
        }
        LinkAddr(stretch.start)..LinkAddr(stretch.end)
    }

    /// Whether a symbol covers `address` by its stated size, and not just because no other comes sooner.
    pub fn is_within_size(&self, symbol: Symbol, address: LinkAddr) -> bool {
        self.aliases(symbol.index).any(|entry| entry.sized && address.0 < entry.end)
    }

    /// Where the longest of a symbol's aliases ends.
    pub fn end(&self, index: SymbolIndex) -> LinkAddr {
        LinkAddr(self.aliases(index).map(|entry| entry.end).max().unwrap_or(0))
    }

    fn aliases(&self, index: SymbolIndex) -> impl Iterator<Item = Entry> {
        let first = index.0 as usize;
        (first..self.len())
            .take_while(move |&at| self.starts[at] == self.starts[first])
            .map(|at| self.entry(at))
    }

    /// The best of a symbol's names, chosen as perf does so that both tools show the same one.
    pub fn name(&self, index: SymbolIndex, demangled: bool) -> Vec<u8> {
        let aliases = || self.aliases(index).filter(|entry| entry.end > entry.start);
        let binding = aliases().map(|entry| entry.binding).min();
        let raw =
            || aliases().filter(|entry| Some(entry.binding) == binding).map(|entry| self.raw_name(&entry));
        // An exported function is in both of a file's tables, and demangling is slow.
        let distinct =
            raw().enumerate().filter(|&(at, name)| raw().take(at.min(2)).all(|earlier| earlier != name));
        let named = distinct.map(|(_, raw)| {
            if demangled { demangle(&in_usual_spelling(raw)).into_owned() } else { raw.to_vec() }
        });
        let underscores = |name: &[u8]| name.iter().take_while(|&&byte| byte == b'_').count();
        let name = named.min_by_key(|name| (underscores(name), Reverse(name.len()))).unwrap_or_default();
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
        self.addresses_of(name).next()
    }

    pub(crate) fn last_address_of(&self, name: &[u8]) -> Option<LinkAddr> {
        self.addresses_of(name).next_back()
    }

    fn addresses_of(&self, name: &[u8]) -> impl DoubleEndedIterator<Item = LinkAddr> {
        let named =
            (0..self.len()).map(|at| self.entry(at)).filter(move |entry| self.raw_name(entry) == name);
        named.map(|entry| LinkAddr(entry.start))
    }

    /// If `head` has this table's first symbols, and all at one distance from where they are here: that distance.
    pub(crate) fn distance_to(&self, head: &SymbolTable) -> Option<u64> {
        let distance = head.starts.first()?.wrapping_sub(*self.starts.first()?);
        let agrees = |at: usize| {
            let (own, other) = (self.entry(at), head.entry(at));
            own.start.wrapping_add(distance) == other.start && self.raw_name(&own) == head.raw_name(&other)
        };
        (head.len() <= self.len() && (0..head.len()).all(agrees)).then_some(distance)
    }

    /// `None` if that takes a part of it round the end of the addresses.
    pub(crate) fn moved_by(mut self, distance: u64) -> Option<SymbolTable> {
        self.starts
            .iter_mut()
            .chain(&mut self.signposts)
            .for_each(|start| *start = start.wrapping_add(distance));
        (self.starts.first() <= self.starts.last()).then_some(self)
    }

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        let strings = &self.strings[usize::from(entry.strings.0)];
        if !self.has_words {
            return c_string_at(strings, entry.name);
        }
        strings[entry.name as usize..].split(|&byte| byte <= b' ').next().unwrap_or_default()
    }
}

/// A stable sort of `starts`, with their `positions`, which rise.
fn sort_together(starts: &mut [u64], positions: &mut [u32]) {
    let Some(&last) = positions.last().filter(|_| !starts.is_sorted()) else { return };
    let (lowest, highest) = starts.iter().fold((u64::MAX, 0), |(low, high), &it| (it.min(low), it.max(high)));
    let shift = (highest - lowest).leading_zeros();
    let (all_starts, all_positions) = (starts.iter_mut(), positions.iter_mut());
    if u64::from(last) >> shift != 0 {
        let mut pairs =
            Vec::from_iter(all_starts.zip(all_positions).map(|(start, position)| (*start, *position)));
        pairs.sort_unstable();
        return starts
            .iter_mut()
            .zip(positions)
            .zip(pairs)
            .for_each(|(place, pair)| (*place.0, *place.1) = pair);
    }
    // Nearly always, both fit in one word.
    all_starts
        .zip(all_positions)
        .for_each(|(start, position)| *start = (*start - lowest) << shift | u64::from(*position));
    sort_spread(starts);
    for (word, position) in starts.iter_mut().zip(positions) {
        (*word, *position) = (lowest + (*word >> shift), (*word & ((1 << shift) - 1)) as u32);
    }
}

/// Symbols spread evenly over their binary, so dealing them out twice by their leading bits leaves little to compare.
fn sort_spread(words: &mut [u64]) {
    const DIGIT_BITS: u32 = 11;
    const PILES: usize = 1 << DIGIT_BITS;
    if words.len() < PILES {
        return words.sort_unstable();
    }
    let leading = |word: u64| (word >> (u64::BITS - 2 * DIGIT_BITS)) as usize;
    let mut places = [[0_u32; PILES]; 2];
    for &word in &*words {
        places[0][leading(word) % PILES] += 1;
        places[1][leading(word) / PILES] += 1;
    }
    let mut deal = |digit: usize, from: &[u64], to: &mut [u64]| {
        places[digit].iter_mut().fold(0, |sum, place| sum + std::mem::replace(place, sum));
        for &word in from {
            let place = &mut places[digit][(leading(word) >> (digit as u32 * DIGIT_BITS)) % PILES];
            to[*place as usize] = word;
            *place += 1;
        }
    };
    let mut dealt = vec![0; words.len()];
    deal(0, words, &mut dealt);
    deal(1, &dealt, words);
    let mut done = 0;
    while let Some(step) = words[done..].windows(2).position(|pair| pair[0] > pair[1]) {
        let (before, after) = words.split_at(done + step);
        let is_alike = |word: &&u64| leading(**word) == leading(after[0]);
        let start = before.len() - before.iter().rev().take_while(is_alike).count();
        done = before.len() + after.iter().take_while(is_alike).count();
        words[start..done].sort_unstable();
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Also gives the starts, as they were added.
    fn table(random: &mut fastrand::Rng, counts: [usize; 2], span: u64) -> (SymbolTable, Vec<u64>) {
        let (mut table, mut starts) = (SymbolTable::default(), Vec::new());
        for count in counts {
            table.extend((0..count).map(|_| {
                let (start, sized) = (random.u64(..span), random.u8(..4) > 0);
                let end = start + if random.u8(..8) == 0 { random.u64(..300) } else { random.u64(..20) };
                starts.push(start);
                Entry { start, end, sized, binding: Binding::Global, strings: Strings::FIRST, name: 0 }
            }));
            table.sort();
        }
        (table, starts)
    }

    #[test]
    fn symbols_are_in_the_order_of_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        let sizes = [[9000, 3000], [30_000, 7], [0, 5000], [3, 0], [40, 40]];
        for (counts, span) in
            sizes.into_iter().flat_map(|it| [1, 9, 5000, 1 << 27, 1 << 51, 1 << 63].map(|span| (it, span)))
        {
            let (table, starts) = table(&mut random, counts, span);
            let mut expected = Vec::from_iter(0..starts.len() as u32);
            expected.sort_by_key(|&at| starts[at as usize]);
            assert_eq!(table.order, expected);
            assert!(expected.iter().map(|&at| starts[at as usize]).eq(table.starts));
        }
    }

    #[test]
    fn all_addresses_of_a_stretch_have_one_answer() {
        let mut random = fastrand::Rng::with_seed(2);
        for span in [20, 300, 3000] {
            let (table, _) = table(&mut random, [150, 50], span);
            let answer =
                |at| table.find(LinkAddr(at)).map(|found| (found, table.is_within_size(found, LinkAddr(at))));
            for address in 0..span + 400 {
                let Range { start, end } = table.stretch(LinkAddr(address));
                assert!((start.0..end.0).contains(&address));
                assert!((start.0..end.0.min(span + 400)).all(|other| answer(other) == answer(address)));
            }
        }
    }
}

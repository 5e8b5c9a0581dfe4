//! Adds profiles up. It holds each distinct name and chain once, and a weight for each chain in each context.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hashbrown::HashTable;

use super::{Chains, Context, Event, Frame, Group, Module, Note, Origin, Profile, Row, Text, Weight};

/// Profiles that are being added up. Their order does not change the result.
#[derive(Debug, Default)]
pub struct Sum {
    origins: Vec<Origin>,
    event_names: Numbers<Text>,
    events: Vec<Event>,
    notes: BTreeMap<Note, u64>,
    modules: Numbers<Module>,
    frames: Numbers<Frame>,
    chains: ChainTable,
    groups: HashMap<Context, Rows>,
}

#[derive(Debug)]
enum Rows {
    /// Where each input has labels of its own, a context never comes again, and needs no table.
    Listed(Vec<Row>),
    Summed(HashMap<u32, Weight>),
}

impl Sum {
    /// It need not be in canonical order. Whether it was added before is for a [`Ledger`](super::Ledger) to say.
    pub fn add(&mut self, profile: Profile) {
        let Profile { origins, events, notes, modules, frames, chains, groups } = profile;
        self.origins.extend(origins);
        for (note, count) in notes {
            let sum = self.notes.entry(note).or_default();
            *sum = sum.saturating_add(count);
        }
        let events: Vec<u32> = events.into_iter().map(|event| self.add_event(event)).collect();
        let modules: Vec<u32> = modules.into_iter().map(|module| self.modules.of(module)).collect();
        let own =
            |frame: Frame| Frame { module: frame.module.map(|module| modules[module as usize]), ..frame };
        let frames: Vec<u32> = frames.into_iter().map(|frame| self.frames.of(own(frame))).collect();
        let numbers = self.chains.numbers(&chains, &frames);
        for Group { context, mut rows } in groups.into_iter().filter(|group| !group.rows.is_empty()) {
            rows.iter_mut().for_each(|row| row.chain = numbers[row.chain as usize]);
            match self.groups.entry(Context { event: events[context.event as usize], ..context }) {
                Entry::Occupied(known) => known.into_mut().add(&rows),
                Entry::Vacant(new) => _ = new.insert(Rows::Listed(rows)),
            }
        }
    }

    fn add_event(&mut self, event: Event) -> u32 {
        let number = self.event_names.of(event.name.clone());
        match self.events.get_mut(number as usize) {
            Some(known) => {
                (known.lost, known.is_hidden) =
                    (known.lost.saturating_add(event.lost), known.is_hidden && event.is_hidden)
            }
            None => self.events.push(event),
        }
        number
    }

    /// Everything is sorted by its content, and what no row leads to is left out.
    pub fn finish(mut self) -> Profile {
        let mut groups: Vec<_> = self
            .groups
            .into_iter()
            .map(|(context, rows)| Group { context, rows: rows.into_list() })
            .collect();
        let used_chains =
            used(self.chains.ends.len(), groups.iter().flat_map(|group| &group.rows).map(|row| row.chain));
        let in_use = (0..)
            .zip(&used_chains)
            .filter(|(_, is_used)| **is_used)
            .flat_map(|(number, _)| self.chains.get(number));
        let used_frames = used(self.frames.0.len(), in_use.copied());
        let frames: Vec<_> =
            self.frames.0.into_iter().filter(|&(_, number)| used_frames[number as usize]).collect();
        let used_modules = used(self.modules.0.len(), frames.iter().filter_map(|(frame, _)| frame.module));

        let (modules, new_modules) = sorted(
            self.modules.0.into_iter().filter(|&(_, number)| used_modules[number as usize]),
            used_modules.len(),
        );
        let renumber = |(frame, number): (Frame, u32)| {
            (Frame { module: frame.module.map(|module| new_modules[module as usize]), ..frame }, number)
        };
        let (frames, new_frames) = sorted(frames.into_iter().map(renumber), used_frames.len());
        self.chains.frames.iter_mut().for_each(|frame| *frame = new_frames[*frame as usize]);
        let in_use = (0..)
            .zip(&used_chains)
            .filter(|(_, is_used)| **is_used)
            .map(|(number, _)| (self.chains.get(number), number));
        let (in_order, new_chains) = sorted(in_use, used_chains.len());
        let mut chains = Chains::default();
        [&[][..]]
            .iter()
            .chain(&in_order)
            .zip(&in_order)
            .for_each(|(before, chain)| chains.push(before, chain));

        let (_, new_events) = sorted(self.event_names.0.into_iter(), self.events.len());
        self.events.sort_by(|one, other| one.name.cmp(&other.name));
        for Group { context, rows } in &mut groups {
            context.event = new_events[context.event as usize];
            rows.iter_mut().for_each(|row| row.chain = new_chains[row.chain as usize]);
            rows.sort_unstable_by_key(|row| row.chain);
            rows.dedup_by(|next, kept| {
                kept.weight += if next.chain == kept.chain { next.weight } else { Weight::default() };
                next.chain == kept.chain
            });
        }
        groups.sort_unstable_by(|one, other| one.context.cmp(&other.context));
        Origin::tidy(&mut self.origins);
        Profile {
            origins: self.origins,
            events: self.events,
            notes: self.notes.into_iter().collect(),
            modules,
            frames,
            chains,
            groups,
        }
    }
}

fn used(count: usize, numbers: impl Iterator<Item = u32>) -> Vec<bool> {
    let mut used = vec![false; count];
    numbers.for_each(|number| used[number as usize] = true);
    used
}

/// The values in order, and the new number for each of `count` old ones.
fn sorted<T: Ord>(numbered: impl Iterator<Item = (T, u32)>, count: usize) -> (Vec<T>, Vec<u32>) {
    let (mut numbered, mut new) = (Vec::from_iter(numbered), vec![0; count]);
    // A stable sort finds the runs that each canonical input leaves.
    numbered.sort();
    (0..).zip(&numbered).for_each(|(position, &(_, old))| new[old as usize] = position);
    (numbered.into_iter().map(|(value, _)| value).collect(), new)
}

impl Rows {
    fn add(&mut self, rows: &[Row]) {
        match self {
            Rows::Summed(weights) => {
                rows.iter().for_each(|row| *weights.entry(row.chain).or_default() += row.weight)
            }
            Rows::Listed(listed) => {
                let listed = std::mem::take(listed);
                *self = Rows::Summed(HashMap::default());
                self.add(&listed);
                self.add(rows);
            }
        }
    }

    fn into_list(self) -> Vec<Row> {
        match self {
            Rows::Listed(rows) => rows,
            Rows::Summed(weights) => {
                weights.into_iter().map(|(chain, weight)| Row { chain, weight }).collect()
            }
        }
    }
}

/// Numbers distinct values from 0 on.
#[derive(Debug)]
struct Numbers<T>(HashMap<T, u32>);

impl<T> Default for Numbers<T> {
    fn default() -> Self {
        Numbers(HashMap::default())
    }
}

impl<T: Eq + Hash> Numbers<T> {
    fn of(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }
}

/// Numbers distinct chains, which lie end to end.
///
/// A chain is known by 96 bits of randomly seeded hashes. Among a billion chains, two share them in fewer than one
/// sum in 10^11, and comparing the frames as well would take as long as all the rest of a merge.
#[derive(Debug, Default)]
struct ChainTable {
    frames: Vec<u32>,
    ends: Vec<usize>,
    known: HashTable<Known>,
    hashers: [RandomState; 2],
}

/// The two hashes, and the number.
type Known = (u64, u32, u32);

impl ChainTable {
    #[inline]
    fn get(&self, number: u32) -> &[u32] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.frames[start..self.ends[number as usize]]
    }

    /// `frames` has this table's number for each of the chains' frames.
    fn numbers(&mut self, chains: &Chains, frames: &[u32]) -> Vec<u32> {
        let (own, mut hashes) = (|frame: u32| frames[frame as usize], Vec::new());
        let [first, second] = &self.hashers;
        chains.for_each(own, |chain| hashes.push((first.hash_one(chain), second.hash_one(chain) as u32)));
        // In a loop of their own, the lookups' cache misses overlap.
        let mut numbers: Vec<Option<u32>> = hashes.iter().map(|&hashes| self.find(hashes)).collect();
        if numbers.contains(&None) {
            let mut each = numbers.iter_mut().zip(hashes);
            chains.for_each(own, |chain| {
                if let Some((number @ None, hashes)) = each.next() {
                    *number = self.find(hashes).or_else(|| Some(self.insert(hashes, chain)));
                }
            });
        }
        numbers.into_iter().flatten().collect()
    }

    #[inline]
    fn find(&self, hashes: (u64, u32)) -> Option<u32> {
        self.known.find(hashes.0, |known| (known.0, known.1) == hashes).map(|known| known.2)
    }

    fn insert(&mut self, (first, second): (u64, u32), chain: &[u32]) -> u32 {
        let number = self.ends.len() as u32;
        self.frames.extend_from_slice(chain);
        self.ends.push(self.frames.len());
        self.known.insert_unique(first, (first, second, number), |known| known.0);
        number
    }
}

//! Counts what a pass comes across, and picks what is worth a warning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_symbols::{Missing, Problem};

use super::kinds::{Diagnostic, StackFlaw, WhyEmpty, WhyUnnamed};
use crate::index::Index;
use crate::model::BinaryId;
use crate::resolve::{Library, StackEnd, StackEnds};

/// So many binaries get a line each. The rest are counted.
const BINARIES_LISTED: usize = 5;
/// A few stacks without callers are usual, because system libraries often lack frame pointers.
const FEWEST_WITHOUT_CALLERS: u64 = 50;

/// Whether so many cut stacks or unnamed samples are worth a warning. Fewer cannot change a conclusion, and the
/// views show them all the same, as a marker or an address.
pub fn matters(count: u64, total: u64) -> bool {
    count > 0 && count >= total.div_ceil(100) && (count > 1 || total == 1)
}

/// What the workers have come across.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Why the stacks that were walked have no more frames.
    pub ends: StackEnds,
    /// The samples that were counted, and those of them that hit no symbol.
    pub unnamed: Unnamed,
    /// For each binary that could not be loaded, the samples that have it in their stacks. Only a profile knows.
    pub through_missing: Option<BTreeMap<BinaryId, u64>>,
    /// Of the stacks that follow frame pointers in user space: how many have no caller, and how many there are.
    pub without_callers: (u64, u64),
    /// What decoding the recording's hardware trace gave.
    pub of_decoder: Vec<Diagnostic>,
    /// `None` until the filter has seen a sample, and then whether it has admitted one.
    pub(crate) has_admitted: Option<bool>,
}

/// The samples that hit no symbol, by binary.
#[derive(Clone, Debug, Default)]
pub struct Unnamed {
    samples: u64,
    by_binary: BTreeMap<Option<BinaryId>, u64>,
}

impl Unnamed {
    /// Counts samples, whether they have a name or not.
    #[inline]
    pub fn count(&mut self, binary: Option<BinaryId>, is_named: bool, samples: u64) {
        self.samples += samples;
        if !is_named {
            *self.by_binary.entry(binary).or_default() += samples;
        }
    }

    /// How many have no name in a binary, or outside all.
    pub fn of(&self, binary: Option<BinaryId>) -> u64 {
        self.by_binary.get(&binary).copied().unwrap_or(0)
    }

    /// Adds what another worker has counted.
    pub fn add(&mut self, other: &Unnamed) {
        self.samples += other.samples;
        for (&binary, count) in &other.by_binary {
            *self.by_binary.entry(binary).or_default() += count;
        }
    }
}

impl Index {
    /// What is wrong with the records themselves.
    pub fn flaws(&self) -> Vec<Diagnostic> {
        let (tally, any) = (&self.tally, |count: u64| Some(count).filter(|&count| count > 0));
        let flaws = [
            tally.damage.first().copied().map(Diagnostic::Damage),
            tally.first_malformed.map(|first| Diagnostic::Malformed(tally.malformed, first)),
            any(tally.foreign).map(Diagnostic::ForeignRecords),
            any(tally.throttles).map(Diagnostic::Throttled),
            any(tally.aux_bytes).map(Diagnostic::UndecodedTrace),
        ];
        flaws.into_iter().flatten().collect()
    }

    /// The flaws, and what was lost while recording.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let events = &self.metadata.events;
        let losses = self.tally.lost(events).into_iter().filter(|&(_, count)| count > 0);
        let losses = losses.map(|(event, count)| Diagnostic::Lost {
            count,
            event: (!events[event].attr.is_dummy()).then(|| printable(&events[event].name()).into_owned()),
            is_tracepoint: events[event].attr.kind == event_type::TRACEPOINT,
        });
        let caveats = self.model.caveats().iter().cloned().map(Diagnostic::Remark);
        self.flaws().into_iter().chain(losses).chain(caveats).collect()
    }
}

impl Findings {
    /// All that the user should know. Some views show only the first.
    pub fn diagnostics(&self, index: &Index, library: &Library) -> Vec<Diagnostic> {
        let (mut all, (count, total)) = (index.diagnostics(), self.without_callers);
        if count >= FEWEST_WITHOUT_CALLERS.max(total / 5) {
            all.push(Diagnostic::Stacks { flaw: StackFlaw::NoCallers, count, total });
        }
        all.extend_from_slice(&self.of_decoder);
        all.extend(self.about_stacks(index));
        all.extend(self.about_symbols(index, library));
        all.extend(about_debug_files(index, library));
        all
    }

    /// Says why, if the filter has admitted no sample.
    pub fn why_empty(&self, index: &Index) -> Option<Diagnostic> {
        let why = WhyEmpty::of(&index.metadata.events);
        (self.has_admitted != Some(true))
            .then(|| Diagnostic::empty(self.has_admitted.is_some(), why, &index.diagnostics()))
    }

    fn about_stacks(&self, index: &Index) -> Vec<Diagnostic> {
        let ends = &self.ends;
        let without_rules = || {
            let binaries =
                ends.without_rules().map(|(id, count)| (count, id.map(|id| index.model.binary(id))));
            let most = binaries
                .min_by_key(|(count, binary)| (Reverse(*count), binary.map(|binary| &binary.path)))
                .and_then(|(_, binary)| binary);
            StackFlaw::NoRules {
                path: most.map(|binary| printable(&binary.path).into_owned()),
                is_generated: most.is_some_and(|binary| binary.is_of_jit()),
                has_others: ends.without_rules().count() > 1,
            }
        };
        let cuts = ends.iter().filter(|&(_, count)| count > 0).filter_map(|(end, count)| match end {
            StackEnd::NoRules => Some((without_rules(), count)),
            end => Some((StackFlaw::of_end(end, index)?, count)),
        });
        let gaps = [(StackFlaw::MissingCaller, ends.missing_callers), (StackFlaw::Unread, ends.unread)]
            .into_iter()
            .filter(|&(_, count)| count > 0);
        let total = ends.iter().map(|(_, count)| count).sum();
        let mut flaws = Vec::from_iter(cuts.chain(gaps));
        flaws.sort_by_key(|&(_, count)| Reverse(count));
        // Rare flaws can matter together, and the commonest then speaks for them.
        let mut is_owed = matters(flaws.iter().map(|(_, count)| count).sum(), total);
        flaws.retain(|&(_, count)| std::mem::take(&mut is_owed) || matters(count, total));
        flaws.into_iter().map(|(flaw, count)| Diagnostic::Stacks { flaw, count, total }).collect()
    }

    fn about_symbols(&self, index: &Index, library: &Library) -> Vec<Diagnostic> {
        let total = self.unnamed.samples;
        let is_notable = |count: u64| matters(count, total);
        let through = |id| self.through_missing.as_ref().map(|counts| counts.get(&id).copied().unwrap_or(0));
        let mut gaps = BTreeMap::new();
        let mut note = |path: String, why: WhyUnnamed, count| {
            gaps.entry((path, why.to_string())).or_insert((why, 0)).1 += count;
        };
        for (id, binary) in index.model.numbered_binaries() {
            let count = self.unnamed.of(Some(id));
            let why = match library.missing(id) {
                // `unwind` names no samples, and a JIT's files do nothing for its stacks.
                Some(Missing::Jit(_)) if total == 0 => continue,
                // Such code has its names in the frames beside it.
                Some(Missing::Jit(_)) if library.shows_machinery && !index.model.languages().is_empty() => {
                    continue;
                }
                Some(_) if through(id).is_some_and(|count| !is_notable(count)) => continue,
                Some(missing) => WhyUnnamed::Missing(missing.clone()),
                None if is_notable(count) => WhyUnnamed::within(binary),
                None => continue,
            };
            note(printable(&binary.path).into_owned(), why, count);
        }
        if is_notable(self.unnamed.of(None)) {
            note("[unknown]".to_owned(), WhyUnnamed::NoMap, self.unnamed.of(None));
        }
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_by_key(|&(_, (_, count))| Reverse(count));
        let rest = gaps.split_off(gaps.len().min(BINARIES_LISTED));
        let listed =
            gaps.into_iter().map(|((path, _), (why, count))| Diagnostic::Unnamed { path, why, count, total });
        let others = Diagnostic::MoreUnnamed(rest.len(), rest.iter().map(|(_, (_, count))| count).sum());
        listed.chain((!rest.is_empty()).then_some(others)).collect()
    }
}

/// One for each kind of problem, because a whole distribution's libraries may share it.
fn about_debug_files(index: &Index, library: &Library) -> Vec<Diagnostic> {
    let mut problems = BTreeSet::new();
    for (id, binary) in index.model.numbered_binaries() {
        problems.extend(library.problems(id).into_iter().map(|problem| (problem, printable(&binary.path))));
    }
    let problems: Vec<(Problem, _)> = problems.into_iter().collect();
    let kinds = problems.chunk_by(|a, b| std::mem::discriminant(&a.0) == std::mem::discriminant(&b.0));
    kinds
        .map(|same| Diagnostic::DebugFile(same[0].1.to_string(), same.len() - 1, same[0].0.clone()))
        .collect()
}

//! Warnings as counts, which add up across shards and hosts, and as sentences again.

use std::cmp::Reverse;

use perfpipe_common::profile::{Counted, Note, Origin, Profile};

use crate::index::Index;
use crate::model::BinaryId;
use crate::resolve::{Library, StackEnd, StackEnds};
use crate::warnings::{self, Unnamed};

/// Of each kind, so many get a line. The rest are counted.
const LISTED: usize = 5;

/// What resolving a recording has found.
pub struct Findings<'a> {
    pub index: &'a Index,
    pub library: &'a Library,
    pub ends: &'a StackEnds,
    pub unnamed: &'a Unnamed,
    pub without_callers: u64,
    pub remarks: &'a [String],
}

/// No text depends on which of a recording's samples were resolved.
pub fn notes(
    Findings { index, library, ends, unnamed, without_callers, remarks }: Findings<'_>,
) -> Vec<(Note, u64)> {
    let note = |counted, least_percent, text: &str, count| {
        (Note { counted, least_percent, text: text.into() }, count)
    };
    let mut remarks = [&warnings::about_records(index), remarks].concat();
    remarks.extend(library.trace_notes.get().into_iter().flatten().cloned());
    let mut notes = Vec::new();
    for (id, binary) in (0..).map(BinaryId).zip(index.model.binaries()) {
        let (path, samples) = (super::module(binary).0.path, unnamed.of(Some(id)));
        remarks.extend(library.problems(id).iter().map(|problem| format!("{path} {problem}")));
        let (least, reason) = library
            .missing(id)
            .map_or((1, warnings::why_unnamed(binary).to_owned()), |missing| (0, missing.to_string()));
        notes.extend(
            (samples > 0 || least == 0).then(|| {
                note(Counted::Samples, least, &format!("in {path} have no name: {reason}"), samples)
            }),
        );
    }
    let binary = |id: BinaryId| &index.model.binaries()[id.0 as usize];
    let without_rules = ends.without_rules().map(|(id, count)| {
        let path = id.map(|id| super::module(binary(id)).0.path);
        (
            warnings::why_cut(StackEnd::NoRules, index, || {
                warnings::where_no_rules(id.map(binary), path.as_deref())
            }),
            count,
        )
    });
    let others = ends
        .iter()
        .filter(|&(end, _)| end != StackEnd::NoRules)
        .map(|(end, count)| (warnings::why_cut(end, index, String::new), count));
    let counted = others
        .chain(without_rules)
        .filter_map(|(text, count)| Some(note(Counted::Stacks, 0, &text?, count)))
        .chain([
            note(Counted::Stacks, 20, warnings::NO_CALLERS, without_callers),
            note(Counted::Stacks, 0, warnings::MISSING_CALLER, ends.missing_callers),
            note(
                Counted::Samples,
                1,
                &format!("in [unknown] have no name: {}", warnings::NO_MAP),
                unnamed.of(None),
            ),
        ]);
    notes.extend(counted.filter(|&(_, count)| count > 0));
    notes.extend(remarks.iter().map(|text| note(Counted::Nothing, 0, text, 0)));
    notes
}

pub fn warnings(profile: &Profile) -> Vec<String> {
    let mut lines = Origin::warnings(&profile.origins);
    let lost = profile.events.iter().filter(|event| event.lost > 0);
    lines.extend(lost.map(|event| {
        warnings::about_loss(event.lost, (!event.is_hidden).then_some(&event.name), "a lower -F")
    }));
    let samples = profile.samples();
    for counted in [Counted::Nothing, Counted::Stacks, Counted::Samples] {
        let is_notable = |(note, count): &&(Note, u64)| {
            note.counted == counted && *count >= (samples / 100).saturating_mul(note.least_percent.into())
        };
        let mut notes: Vec<_> = profile.notes.iter().filter(is_notable).collect();
        notes.sort_by_key(|(_, count)| Reverse(*count));
        lines.extend(notes.iter().take(LISTED).map(|(Note { text, .. }, count)| match (counted, *count) {
            (Counted::Nothing, _) => text.to_string(),
            (Counted::Samples, 0) => format!("callers {}", &**text),
            (Counted::Samples, _) => {
                format!("{} of samples ({count}) {}", warnings::share(*count, samples), &**text)
            }
            (Counted::Stacks, _) => {
                format!("{} of stacks ({count}) {}", warnings::share(*count, samples), &**text)
            }
        }));
        lines.extend((notes.len() > LISTED).then(|| {
            format!("{} more warnings like those are in the profiles of single hosts", notes.len() - LISTED)
        }));
    }
    lines
}

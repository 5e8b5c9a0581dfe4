//! Warnings as counts, which add up across shards and hosts, and as sentences again.

use std::cmp::Reverse;

use perfpipe_common::profile::{Counted, Note, Origin, Profile};
use perfpipe_engine::model::Binary;
use perfpipe_engine::{
    Diagnostic, Findings, Index, Library, Module, StackEnd, StackFlaw, WhyUnnamed, matters, share,
};

/// Of each kind, so many get a line. The rest are counted.
const LISTED: usize = 5;

/// No text depends on which of a recording's samples were resolved.
pub fn notes(
    findings: &Findings,
    index: &Index,
    library: &Library,
    remarks: &[Diagnostic],
) -> Vec<(Note, u64)> {
    let note = |counted, least_percent, text: String, count| {
        (Note { counted, least_percent, text: (*text).into() }, count)
    };
    let unnamed = |path: &str, why: WhyUnnamed, count| {
        let least = u8::from(!matches!(why, WhyUnnamed::Missing(_)));
        (count > 0 || least == 0)
            .then(|| note(Counted::Samples, least, format!("in {path} have no name: {why}"), count))
    };
    let path_of = |binary: &Binary| super::module(binary).0.path;
    let (mut notes, mut remarks) = (Vec::new(), [&index.flaws(), remarks, &findings.of_decoder].concat());
    for (id, binary) in index.model.numbered_binaries() {
        let path = path_of(binary);
        remarks.extend(
            library.problems(id).into_iter().map(|problem| Diagnostic::DebugFile(path.clone(), 0, problem)),
        );
        let why = library.missing(id).cloned().map_or(WhyUnnamed::within(binary), WhyUnnamed::Missing);
        notes.extend(unnamed(&path, why, findings.unnamed.of(Some(id))));
    }
    let ends = findings.ends.iter().filter(|&(end, _)| end != StackEnd::NoRules);
    let cuts = ends.filter_map(|(end, count)| Some((StackFlaw::of_end(end, index)?, 0, count)));
    let without_rules = findings.ends.without_rules().map(|(id, count)| {
        let binary = id.map(|id| index.model.binary(id));
        let is_generated = binary.is_some_and(Binary::is_of_jit);
        (StackFlaw::NoRules { path: binary.map(path_of), is_generated, has_others: false }, 0, count)
    });
    let flaws = cuts.chain(without_rules).chain([
        (StackFlaw::NoCallers, 20, findings.without_callers.0),
        (StackFlaw::Unread, 0, findings.ends.unread),
        (StackFlaw::MissingCaller, 0, findings.ends.missing_callers),
    ]);
    let flaws = flaws.filter(|&(.., count)| count > 0);
    notes.extend(flaws.map(|(flaw, least, count)| note(Counted::Stacks, least, flaw.to_string(), count)));
    notes.extend(unnamed(Module::UNKNOWN, WhyUnnamed::NoMap, findings.unnamed.of(None)));
    notes.extend(remarks.iter().map(|remark| note(Counted::Nothing, 0, remark.to_string(), 0)));
    notes
}

pub fn warnings(profile: &Profile) -> Vec<Diagnostic> {
    let mut lines = Origin::warnings(&profile.origins);
    let lost = profile.events.iter().filter(|event| event.lost > 0);
    lines.extend(lost.map(|lost| {
        let event = (!lost.is_hidden).then(|| lost.name.to_string());
        Diagnostic::Lost { count: lost.lost, event, is_tracepoint: false }.to_string()
    }));
    let samples = profile.samples();
    for counted in [Counted::Nothing, Counted::Stacks, Counted::Samples] {
        let is_notable = |(note, count): &&(Note, u64)| {
            // Callers that have no names are not counted.
            let is_uncounted = counted == Counted::Nothing || *count == 0;
            note.counted == counted
                && (is_uncounted || matters(*count, samples))
                && *count >= (samples / 100).saturating_mul(note.least_percent.into())
        };
        let mut notes: Vec<_> = profile.notes.iter().filter(is_notable).collect();
        notes.sort_by_key(|(_, count)| Reverse(*count));
        lines.extend(notes.iter().take(LISTED).map(|(Note { text, .. }, count)| match (counted, *count) {
            (Counted::Nothing, _) => text.to_string(),
            (Counted::Samples, 0) => format!("callers {}", &**text),
            (Counted::Samples, _) => {
                format!("{} of samples ({count}) {}", share(*count, samples), &**text)
            }
            (Counted::Stacks, _) => {
                format!("{} of stacks ({count}) {}", share(*count, samples), &**text)
            }
        }));
        lines.extend((notes.len() > LISTED).then(|| {
            format!("{} more warnings like those are in the profiles of single hosts", notes.len() - LISTED)
        }));
    }
    lines.into_iter().map(Diagnostic::Remark).collect()
}

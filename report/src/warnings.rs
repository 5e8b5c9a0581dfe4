//! Says what a result lacks, why, and what to do about it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfpipe_common::Fault;
use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_symbols::Missing;

use crate::index::Index;
use crate::model::{Binary, BinaryId, BinaryKind};
use crate::resolve::{Library, StackEnd, StackEnds};

/// So many binaries get a line each. The rest are counted.
const BINARIES_LISTED: usize = 5;
/// A binary that loaded gets a line if at least one sample in this many hit a gap in its symbols.
const NOTABLE_GAP: u64 = 100;
pub const NO_CALLERS: &str =
    "have no callers, as in code without frame pointers: record with `perfpipe record -g`";
pub const MISSING_CALLER: &str = "lack the caller of the probed function, which has no frame of its own there: record with `perfpipe record -g`";
pub const NO_MAP: &str = "the recording has no map for those addresses; after --synth=no, merge it with the output of `perfpipe synth`";

/// The samples that hit no symbol, by binary.
#[derive(Clone, Debug, Default)]
pub struct Unnamed {
    samples: u64,
    by_binary: BTreeMap<Option<BinaryId>, u64>,
}

impl Unnamed {
    #[inline]
    pub fn count(&mut self, binary: Option<BinaryId>, is_named: bool, samples: u64) {
        self.samples += samples;
        if !is_named {
            *self.by_binary.entry(binary).or_default() += samples;
        }
    }

    pub fn of(&self, binary: Option<BinaryId>) -> u64 {
        self.by_binary.get(&binary).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Unnamed) {
        self.samples += other.samples;
        other
            .by_binary
            .iter()
            .for_each(|(&binary, count)| *self.by_binary.entry(binary).or_default() += count);
    }
}

/// One sentence for each thing that the user should know.
pub fn gather(index: &Index, library: &Library, ends: &StackEnds, unnamed: &Unnamed) -> Vec<String> {
    let mut warnings = about_recording(index);
    warnings.extend(library.trace_notes.get().into_iter().flatten().cloned());
    warnings.extend(about_stacks(index, ends));
    warnings.extend(about_symbols(index, library, unnamed));
    warnings.extend(about_debug_files(index, library));
    warnings
}

pub fn about_recording(index: &Index) -> Vec<String> {
    let events = &index.metadata.events;
    let losses = index.tally.lost(events).into_iter().filter(|&(_, lost)| lost > 0).map(|(event, lost)| {
        let (attr, name) = (&events[event].attr, events[event].name());
        let fewer = if attr.kind == event_type::TRACEPOINT { "fewer events" } else { "a lower -F" };
        about_loss(lost, (!attr.is_dummy()).then_some(&printable(&name)), fewer)
    });
    about_records(index).into_iter().chain(losses).collect()
}

/// Without an event, they are records about tasks and maps.
pub fn about_loss(lost: u64, event: Option<&str>, fewer: &str) -> String {
    match event {
        None => format!(
            "{} lost, so names may be missing; record with a larger -m",
            counted(lost, "record", " about tasks and maps")
        ),
        Some(name) => format!(
            "{} lost; record with a larger -m or {fewer}",
            counted(lost, "sample", &format!(" of {name}"))
        ),
    }
}

pub fn about_records(index: &Index) -> Vec<String> {
    let tally = &index.tally;
    let mut warnings = Vec::new();
    if let Some(damage) = tally.damage.first().filter(|damage| damage.fault == Fault::BrokenOff) {
        warnings.push(format!("{}; every whole record was used", damage.fault));
    } else if let Some(damage) = tally.damage.first() {
        let what =
            if damage.fault == Fault::Unfinished { damage.fault.to_string() } else { damage.to_string() };
        warnings.push(format!(
            "{what}; every whole record was used, and `perfpipe merge -o fixed.data FILE` repairs the file"
        ));
    }
    if let Some(first) = tally.first_malformed {
        warnings
            .push(format!("{} left out; the first: {first}", counted(tally.malformed, "damaged record", "")));
    }
    if tally.foreign > 0 {
        warnings.push(format!(
            "{} left out",
            counted(tally.foreign, "record", " of a type that only the recorder knows")
        ));
    }
    if tally.throttles > 0 {
        let times =
            if tally.throttles == 1 { "once".to_owned() } else { format!("{} times", tally.throttles) };
        warnings.push(format!(
            "the kernel paused sampling {times}, so busy code is undercounted; record with a lower -F"
        ));
    }
    if tally.aux_bytes > 0 {
        warnings.push(format!(
            "{} bytes of hardware trace (AUX data) are not decoded, and were left out",
            tally.aux_bytes
        ));
    }
    warnings
}

fn about_stacks(index: &Index, ends: &StackEnds) -> impl Iterator<Item = String> {
    let total: u64 = ends.iter().map(|(_, count)| count).sum();
    let without_rules = || {
        let binary = |id: BinaryId| &index.model.binaries()[id.0 as usize];
        let binaries: Vec<_> = ends.without_rules().map(|(id, count)| (count, id.map(binary))).collect();
        let most = binaries
            .iter()
            .min_by_key(|(count, binary)| (Reverse(*count), binary.map(|binary| &binary.path)))
            .and_then(|&(_, binary)| binary);
        let path = most.map(|binary| printable(&binary.path));
        format!(
            "{}{}",
            if binaries.len() > 1 { "mostly " } else { "" },
            where_no_rules(most, path.as_deref())
        )
    };
    let mut commonest_first = Vec::from_iter(ends.iter().filter(|&(_, count)| count > 0));
    commonest_first.sort_by_key(|&(_, count)| Reverse(count));
    let cuts = commonest_first.into_iter();
    let cuts = cuts.filter_map(move |(end, count)| Some((why_cut(end, index, without_rules)?, count)));
    let gaps = (ends.missing_callers > 0).then(|| (MISSING_CALLER.to_owned(), ends.missing_callers));
    cuts.chain(gaps).map(move |(what, count)| format!("{} of stacks ({count}) {what}", share(count, total)))
}

pub fn where_no_rules(binary: Option<&Binary>, path: Option<&str>) -> String {
    let fix = match binary.map(|binary| &binary.kind) {
        Some(BinaryKind::Jit { .. } | BinaryKind::JitDump { .. } | BinaryKind::JitAmbiguous) => {
            "have the JIT keep frame pointers, as java does with -XX:+PreserveFramePointer"
        }
        _ => "make that binary available, or build it with unwind tables",
    };
    format!("in {}: {fix}", path.unwrap_or("unmapped code"))
}

/// What happened to the stacks that end so. `None` if they are whole.
pub fn why_cut(end: StackEnd, index: &Index, without_rules: impl FnOnce() -> String) -> Option<String> {
    Some(match end {
            StackEnd::Whole => return None,
            StackEnd::KernelLimit => {
                "were cut at the kernel's depth limit: raise the sysctl kernel.perf_event_max_stack".to_owned()
            }
            StackEnd::NotUnwound => "have only the kernel's chain, because unwinding did not keep up or had ended: record with a lower -F, or fewer events".to_owned(),
            StackEnd::BranchLimit => "fill the processor's branch stack, which drops the outermost calls: record with `perfpipe record -g`".to_owned(),
            StackEnd::TooDeep => "were cut at the most frames that a sample holds".to_owned(),
            StackEnd::NeverDelivered => "lack their user frames, which were deferred and never written".to_owned(),
            StackEnd::Garbled => "were cut at a marker that means nothing".to_owned(),
            StackEnd::CopyTooShort => {
                let sizes = index.metadata.events.iter().map(|(_, event)| event.attr.sample_stack_user);
                about_short_copies(sizes.max().unwrap_or(0))
            }
            StackEnd::NotCopied => "end where the kernel could not copy the stack, as in an exec, a page fault on it, a large frame with untouched pages, a signal's own stack, or a Go program's system stack".to_owned(),
            StackEnd::NoRules => format!(
                "end in code with no unwind rules or frame pointer, {}",
                without_rules()
            ),
            StackEnd::Astray => "end where the unwind rules led to no code: the binary may have changed, or switches stacks".to_owned(),
            StackEnd::OtherArchitecture => "were not unwound, because only x86 and aarch64 are supported: record with --call-graph fp".to_owned(),
        })
}

/// A few stacks without callers are usual, because system libraries often lack frame pointers.
pub fn about_frame_pointers(without_callers: u64, all: u64) -> Option<String> {
    const FEWEST: u64 = 50;
    (without_callers >= FEWEST.max(all / 5))
        .then(|| format!("{} of user stacks ({without_callers}) {NO_CALLERS}", share(without_callers, all)))
}

fn about_short_copies(size: u32) -> String {
    /// A record's size must fit in 16 bits.
    const LARGEST: u32 = 65528;
    if size == 0 {
        return "are deeper than the kernel's copy of them, and nothing vouches for the rest: frame pointers reach further, as far as every library keeps them".to_owned();
    }
    let fix = match size {
        ..60_000 => format!("record with --call-graph dwarf,{}", (4 * size).clamp(8192, LARGEST)),
        _ => "the kernel copies no more, so build with frame pointers".to_owned(),
    };
    if size < 1024 {
        format!("were cut at {size} bytes: {fix}")
    } else {
        format!("were cut at {} KB: {fix}", size.saturating_add(512) / 1024)
    }
}

/// For a binary whose file was found.
pub fn why_unnamed(binary: &Binary) -> &'static str {
    if binary.kind == BinaryKind::File {
        "it is stripped; install its debug symbols"
    } else {
        "no symbol covers those addresses"
    }
}

fn about_symbols(index: &Index, library: &Library, unnamed: &Unnamed) -> Vec<String> {
    let mut gaps: BTreeMap<(String, String), u64> = BTreeMap::new();
    for (id, binary) in (0..).map(BinaryId).zip(index.model.binaries()) {
        let samples = unnamed.of(Some(id));
        let reason = match library.missing(id) {
            // `unwind` names no samples, and a JIT's files do nothing for its stacks.
            Some(Missing::Jit(_)) if unnamed.samples == 0 => continue,
            Some(missing) => missing.to_string(),
            None if samples == 0 || samples < unnamed.samples.div_ceil(NOTABLE_GAP) => continue,
            None => why_unnamed(binary).to_owned(),
        };
        *gaps.entry((printable(&binary.path).into_owned(), reason)).or_default() += samples;
    }
    if let Some(&samples) =
        unnamed.by_binary.get(&None).filter(|&&samples| samples >= unnamed.samples.div_ceil(NOTABLE_GAP))
    {
        gaps.insert(("[unknown]".to_owned(), NO_MAP.to_owned()), samples);
    }
    let mut gaps: Vec<_> = gaps.into_iter().collect();
    gaps.sort_by_key(|(_, samples)| Reverse(*samples));
    let rest = gaps.split_off(gaps.len().min(BINARIES_LISTED));
    let line = |((path, reason), samples): ((String, String), u64)| match samples {
        0 => format!("callers in {path} have no names: {reason}"),
        _ => format!(
            "{} of samples ({samples}) in {path} have no name: {reason}",
            share(samples, unnamed.samples)
        ),
    };
    let mut warnings: Vec<String> = gaps.into_iter().map(line).collect();
    if !rest.is_empty() {
        let samples: u64 = rest.iter().map(|(_, samples)| samples).sum();
        warnings.push(format!(
            "names are missing in {} more binaries, with {samples} samples; --sort dso,sym lists them",
            rest.len()
        ));
    }
    warnings
}

/// One line for each kind of problem, because a whole distribution's libraries may share it.
fn about_debug_files(index: &Index, library: &Library) -> Vec<String> {
    let mut problems = std::collections::BTreeSet::new();
    for (id, binary) in (0..).map(BinaryId).zip(index.model.binaries()) {
        problems.extend(library.problems(id).into_iter().map(|problem| (problem, printable(&binary.path))));
    }
    let problems = Vec::from_iter(problems);
    let kinds = problems.chunk_by(|a, b| std::mem::discriminant(&a.0) == std::mem::discriminant(&b.0));
    let line = |same: &[(perfpipe_symbols::Problem, _)]| match (&same[0], same.len() - 1) {
        ((problem, path), 0) => format!("{path} {problem}"),
        ((problem, path), 1) => format!("{path} (like 1 more binary) {problem}"),
        ((problem, path), others) => format!("{path} (like {others} more binaries) {problem}"),
    };
    kinds.map(line).collect()
}

fn counted(count: u64, noun: &str, which: &str) -> String {
    if count == 1 { format!("1 {noun}{which} was") } else { format!("{count} {noun}s{which} were") }
}

pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.1 => "under 0.1%".to_owned(),
        percent @ ..10.0 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

#[test]
fn any_size_of_a_copied_stack_can_be_told() {
    assert_eq!(about_short_copies(8192), "were cut at 8 KB: record with --call-graph dwarf,32768");
    assert!(about_short_copies(u32::MAX).starts_with("were cut at 4194303 KB: the kernel copies no more"));
}

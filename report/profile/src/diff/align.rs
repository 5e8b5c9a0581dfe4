//! Gives the events, binaries and functions of two builds the same names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use perfpipe_common::{BuildId, EventIndex};
use perfpipe_engine::{binary_in_made_up_name, without_kind_of_core};
use regex::Regex;

use crate::Profile;
use crate::folded::{self, without_separators};

/// What compilers append to the copies and parts of a function, in the linker's spelling and demangled.
const COPY: &str = r"(?:\.(?:cold|constprop|isra|llvm|localalias|lto_priv|part|specialized|__uniq)(?:\.[0-9A-F]+)*| \[clone [^\]]*\]|::h[0-9a-f]{16})+$";

/// Renames what differs only between builds. Gives a note for each binary that it took for another.
pub fn align(before: &mut Profile, after: &mut Profile) -> Result<Vec<String>> {
    let copy = Regex::new(COPY)?;
    for name in before.frames.iter_mut().chain(&mut after.frames).filter_map(|frame| frame.function.as_mut())
    {
        if let Some(ending) = copy.find(name).filter(|ending| ending.start() > 0) {
            name.truncate(ending.start());
        }
    }
    let renamed = renamed_binaries(before, after);
    let rebuilt = forget_offsets_of_other_builds([before, after]);
    for name in before.modules.iter_mut().map(|module| &mut module.name) {
        if let Some(new) = renamed.get(name) {
            name.clone_from(new);
        }
    }
    // A command is named after its binary, cut to 15 bytes.
    let as_command = |name: &str| name[..name.floor_char_boundary(15)].to_owned();
    let commands: HashMap<String, String> =
        renamed.iter().map(|(old, new)| (as_command(old), as_command(new))).collect();
    for name in before.contexts.iter_mut().map(|context| &mut context.comm) {
        if let Some(new) = commands.get(name) {
            name.clone_from(new);
        }
    }
    Ok(renamed
        .iter()
        .map(|(old, new)| {
            format!("{old} is taken for an earlier build of {new}, since they share their functions")
        })
        .chain(rebuilt.iter().map(|binary| {
            format!(
                "{binary} seems to be another build in each profile, so its functions without symbols are compared as one; install its debug symbols"
            )
        }))
        .collect())
}

/// The made-up names of one binary's functions in a profile.
#[derive(Default)]
struct MadeUp<'a> {
    names: BTreeSet<&'a str>,
    builds: HashSet<Option<BuildId>>,
}

impl MadeUp<'_> {
    fn by_binary(profile: &Profile) -> BTreeMap<&str, MadeUp<'_>> {
        let mut binaries: BTreeMap<&str, MadeUp<'_>> = BTreeMap::new();
        for frame in &profile.frames {
            let Some(name) = frame.function.as_deref() else { continue };
            let Some(binary) = binary_in_made_up_name(name) else { continue };
            let made_up = binaries.entry(binary).or_default();
            made_up.names.insert(name);
            made_up.builds.insert(profile.module(frame).and_then(|module| module.build_id));
        }
        binaries
    }

    /// Without build ids, it goes by whether most functions start where they did.
    fn is_same_build(&self, other: &MadeUp<'_>) -> bool {
        if !self.builds.contains(&None) && !other.builds.contains(&None) {
            return self.builds == other.builds;
        }
        2 * self.names.intersection(&other.names).count() > self.names.len().min(other.names.len())
    }
}

/// An offset stands for a function in one build only, so in a binary that was rebuilt, or that one profile
/// lacks and may have under another name, such functions go by their binary. Gives the rebuilt ones.
fn forget_offsets_of_other_builds(profiles: [&mut Profile; 2]) -> Vec<String> {
    let [old, new] = profiles.each_ref().map(|profile| MadeUp::by_binary(profile));
    let (same, rebuilt): (Vec<String>, Vec<String>) = (old.keys().filter(|binary| new.contains_key(*binary)))
        .map(|&binary| binary.to_owned())
        .partition(|binary| old[&binary[..]].is_same_build(&new[&binary[..]]));
    for frame in profiles.into_iter().flat_map(|profile| &mut profile.frames) {
        if let Some(binary) = frame.function.as_deref().and_then(binary_in_made_up_name)
            && !same.iter().any(|same| same == binary)
        {
            frame.function = frame.module.is_none().then(|| format!("[{binary}]"));
        }
    }
    rebuilt
}

/// For a comparison with folded stacks, which cannot hold every name as it is.
pub fn spell_as_folded(profile: &mut Profile) {
    let functions = profile.catalog.frames.iter_mut().filter_map(|frame| frame.function.as_mut());
    let commands = profile.contexts.iter_mut().map(|context| &mut context.comm);
    let binaries = profile.catalog.modules.iter_mut().map(|module| &mut module.name);
    functions.chain(commands).chain(binaries).for_each(|name| *name = without_separators(name));
}

/// Pairs the binaries that only one profile has, if they share half the sampled functions of one of them.
fn renamed_binaries(before: &Profile, after: &Profile) -> BTreeMap<String, String> {
    let (mut old, mut new) = (functions_by_binary(before), functions_by_binary(after));
    old.retain(|name, _| new.remove(name).is_none());
    let mut owners: HashMap<&str, Vec<&str>> = HashMap::default();
    for (binary, functions) in &new {
        functions.iter().for_each(|function| owners.entry(function).or_default().push(binary));
    }
    let mut candidates = Vec::new();
    for (&binary, functions) in &old {
        let mut shared: BTreeMap<&str, usize> = BTreeMap::new();
        for owner in functions.iter().filter_map(|function| owners.get(function)).flatten() {
            *shared.entry(owner).or_default() += 1;
        }
        let alike =
            shared.into_iter().filter(|(other, count)| 2 * count >= functions.len().min(new[other].len()));
        candidates.extend(alike.map(|(other, count)| (std::cmp::Reverse(count), binary, other)));
    }
    candidates.sort_unstable();
    let (mut renamed, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for (_, old, new) in candidates {
        if !renamed.contains_key(old) && taken.insert(new) {
            renamed.insert(old.to_owned(), new.to_owned());
        }
    }
    renamed
}

fn functions_by_binary(profile: &Profile) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut binaries: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for frame in profile.frames.iter().filter(|frame| frame.module.is_some()) {
        let name = frame.function.as_deref().filter(|_| frame.has_real_name());
        binaries.entry(profile.module_name(frame)).or_default().extend(name);
    }
    binaries
}

/// The events to compare.
#[derive(Debug)]
pub struct Pairing {
    /// An event of each profile.
    pub pairs: Vec<[EventIndex; 2]>,
    /// On the events that are left out.
    pub notes: Vec<String>,
    /// The names of a pair whose events count different things.
    pub unlike: Option<[String; 2]>,
}

/// Events pair whatever their modifiers, which follow the user's rights.
pub fn pair_events(profiles: [&Profile; 2], names: &[String; 2]) -> Result<Pairing> {
    let [mut before, mut after] = profiles.map(|profile| {
        let events = (0..).map(EventIndex).zip(&profile.events);
        events.filter(|(_, event)| !event.is_hidden && event.total.samples > 0).collect::<Vec<_>>()
    });
    for (events, name) in [&before, &after].into_iter().zip(names) {
        ensure!(
            !events.is_empty(),
            "{name} has no samples to compare: record for longer, or loosen the filters"
        );
    }
    let (mut pairs, mut notes) = (Vec::new(), Vec::new());
    for stem in [str::to_owned, |name: &str| without_modifiers(&without_kind_of_core(name)).to_owned()] {
        before.retain(|(index, event)| {
            let found = after.iter().position(|(_, other)| stem(&other.name) == stem(&event.name));
            pairs.extend(found.map(|position| [*index, after.remove(position).0]));
            found.is_none()
        });
    }
    if pairs.is_empty() {
        let ([(old, was)], [(new, is)]) = (&before[..], &after[..]) else {
            bail!("{} and {} have no event in common: choose one with --event", names[0], names[1]);
        };
        // The two clocks both count nanoseconds on a CPU.
        let is_clock = |name: &str| matches!(without_modifiers(name), "cpu-clock" | "task-clock");
        let names = [was, is].map(|event| event.name.clone());
        let are_alike = names.iter().any(|name| name == folded::EVENT)
            || names.iter().all(|name| is_clock(name)) && modes(&names[0]) == modes(&names[1]);
        return Ok(Pairing { pairs: vec![[*old, *new]], notes, unlike: (!are_alike).then_some(names) });
    }
    for (events, name) in [before, after].into_iter().zip(names) {
        notes.extend(
            events
                .iter()
                .map(|(_, event)| format!("only {name} has samples of {}, so they are left out", event.name)),
        );
    }
    pairs.sort_unstable_by_key(|pair| pair[0].0);
    let names_of =
        |pair: &[EventIndex; 2]| [0, 1].map(|side| profiles[side].events[pair[side].0 as usize].name.clone());
    let unlike = pairs.iter().map(names_of).find(|[was, is]| modes(was) != modes(is));
    Ok(Pairing { pairs, notes, unlike })
}

/// Whether an event counts in user space, and in the kernel.
fn modes(name: &str) -> [bool; 2] {
    let modifiers = &name[without_modifiers(name).len()..];
    ['u', 'k'].map(|mode| modifiers.contains(mode) || !modifiers.contains(['u', 'k', 'h']))
}

fn without_modifiers(name: &str) -> &str {
    let is_modifiers = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWe".contains(letter));
    name.rsplit_once([':', '/']).filter(|(_, ending)| is_modifiers(ending)).map_or(name, |(stem, _)| stem)
}

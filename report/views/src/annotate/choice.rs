//! Finds the sampled functions that a name stands for, or says why there are none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_common::text::printable;
use perfpipe_demangle::{brief, without_generics};
use perfpipe_profile::{Addresses, Profile, Weight, sum};
use perfpipe_symbols::{ImageOffset, demangle};

use super::Function;
use super::function::Bounds;
use crate::wording::listed;

/// So many names are offered in a message.
const NAMES_OFFERED: usize = 5;
/// How alike two names must be for one to be offered for the other, from 0 to 1.
const ALIKE: f64 = 0.6;

/// A function, with its samples of one event.
#[derive(Debug)]
pub struct Sampled {
    pub(crate) function: Function,
    /// The weight of all its samples.
    pub total: Weight,
    pub(super) samples: Vec<(ImageOffset, Weight)>,
    /// If so, it is only the copies of this function that were inlined into that one.
    pub(super) inlined: Option<String>,
}

impl Sampled {
    pub(super) fn new(function: Function, samples: Vec<(ImageOffset, Weight)>) -> Sampled {
        Sampled { function, total: sum(samples.iter().map(|&(_, weight)| weight)), samples, inlined: None }
    }
}

/// For each event that has any, the sampled functions that `wanted` names, or all of them. Heaviest first.
pub fn choose(profile: &Profile, wanted: Option<&str>) -> Result<Vec<(EventIndex, Vec<Sampled>)>> {
    let addresses = super::addresses(profile)?;
    let mut by_leaf: HashMap<_, Vec<_>> = HashMap::default();
    for sample in &addresses.sampled {
        let event = profile.context(sample.context).event;
        by_leaf.entry((event.0, sample.leaf)).or_default().push((sample.offset, sample.weight));
    }
    let mut by_function: HashMap<_, Vec<_>> = HashMap::default();
    for ((event, leaf), samples) in by_leaf {
        if let Some(function) = Function::of(profile.frame(leaf), addresses) {
            by_function.entry((event, function)).or_default().extend(samples);
        }
    }
    let sampled = |((event, function), samples)| (event, Sampled::new(function, samples));
    let mut all: Vec<_> = by_function.into_iter().map(sampled).collect();
    if let Some(wanted) = wanted.filter(|_| !all.is_empty()) {
        let wanted = printable(wanted.as_bytes());
        let plain = printable(&demangle(wanted.as_bytes())).into_owned();
        let labelled = profile.frames.iter().filter(|frame| frame.label() == Some(&wanted));
        let labelled = Vec::from_iter(labelled.filter_map(|frame| Function::of(frame, addresses)));
        let copies = inlined_copies(&all, addresses, |name| {
            [&*wanted, &plain].iter().any(|it| fit_of_name(name, it).is_some())
        });
        all.extend(copies);
        let fit = |sampled: &Sampled| {
            let is_labelled = sampled.inlined.is_none() && labelled.contains(&sampled.function);
            is_labelled
                .then_some(Fit::Whole)
                .or_else(|| fit(sampled, &wanted))
                .or_else(|| fit(sampled, &plain))
        };
        let Some(best) = all.iter().filter_map(|(_, sampled)| fit(sampled)).min() else {
            bail!(why_none(profile, addresses, &wanted));
        };
        all.retain(|(_, sampled)| fit(sampled) == Some(best));
    }
    all.sort_by_cached_key(|(event, Sampled { function, total, inlined, .. })| {
        // Modules are numbered in the order of the recording, so that is the same for any number of workers.
        (*event, Reverse(*total), function.name(), function.module.0, function.start, inlined.clone())
    });
    let mut events = BTreeMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|(event, sampled)| events.entry(event).or_default().push(sampled));
    Ok(events.into_iter().map(|(event, functions)| (EventIndex(event), functions)).collect())
}

/// How well a name fits, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// Also a clone, such as `parse.cold`.
    Whole,
    /// The end of a path, with or without generic arguments.
    Ending,
}

fn fit(sampled: &Sampled, wanted: &str) -> Option<Fit> {
    if let Some(name) = &sampled.inlined {
        return fit_of_name(name, wanted);
    }
    if let Bounds::Symbol(name) = &sampled.function.bounds {
        return fit_of_name(name, wanted);
    }
    if matches!(&sampled.function.bounds, Bounds::UnwindRules { name, .. } if name == wanted) {
        return Some(Fit::Whole);
    }
    // `script` shows a sample's offset, and a listing its function's address.
    let number = u64::from_str_radix(wanted.strip_prefix("0x")?, 16).ok()?;
    let is_sampled = sampled.samples.iter().any(|(offset, _)| offset.0 == number);
    if sampled.function.start.0 == number { Some(Fit::Whole) } else { is_sampled.then_some(Fit::Ending) }
}

fn fit_of_name(name: &str, wanted: &str) -> Option<Fit> {
    const CLONES: [&str; 6] = [".cold", ".part.", ".constprop.", ".isra.", ".lto_priv.", ".llvm."];
    /// With the marks by which V8 tells its compilers apart.
    const BEFORE_A_NAME: [&str; 8] = [":", ".", "/", " ", "JS:*", "JS:^", "JS:~", "JS:+"];
    let original = &name[..CLONES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())];
    let ends_so = |path: &str| {
        path.strip_suffix(wanted)
            .is_some_and(|rest| rest.is_empty() || BEFORE_A_NAME.iter().any(|mark| rest.ends_with(mark)))
    };
    if name == wanted || original == wanted {
        return Some(Fit::Whole);
    }
    // A JIT may add where the function is defined.
    let first_word = original.split(' ').next().unwrap_or_default();
    [original, first_word, &without_generics(original), &brief(original)]
        .into_iter()
        .any(ends_so)
        .then_some(Fit::Ending)
}

fn why_none(profile: &Profile, addresses: &Addresses, wanted: &str) -> String {
    let (mut weights, mut unreadable) = (HashMap::<&str, u64>::default(), BTreeMap::new());
    for sample in &addresses.sampled {
        let leaf = profile.frame(sample.leaf);
        match (&leaf.function, leaf.module) {
            (Some(name), _) => *weights.entry(name).or_default() += sample.weight.samples,
            (None, Some(module)) => {
                *unreadable.entry(module.0 as usize).or_insert(0) += sample.weight.samples
            }
            (None, None) => {}
        }
    }
    let lower = wanted.to_lowercase();
    let is_close = |name: &str| {
        let name = without_generics(name).to_lowercase();
        let last = name.rsplit("::").next().unwrap_or_default();
        name.contains(&lower)
            || [&name[..], last]
                .iter()
                .any(|name| strsim::normalized_damerau_levenshtein(name, &lower) >= ALIKE)
    };
    let names = heaviest_first(weights);
    let close: Vec<&str> = names.iter().copied().filter(|name| is_close(name)).collect();
    let mut message = format!("no sample hit a function named {wanted}");
    if !close.is_empty() {
        message += &format!("; close names: {}", listed(&close, NAMES_OFFERED));
    } else if !names.is_empty() {
        message += &format!("; the hottest: {}", listed(&names, NAMES_OFFERED));
    }
    // A binary that was rebuilt or removed has no names at all.
    let reason = |module: usize| {
        let error = addresses.code[module].check().err()?;
        Some(format!("\nIt may be in {}, which has no names: {error}", profile.modules[module].path))
    };
    message + &heaviest_first(unreadable).into_iter().find_map(reason).unwrap_or_default()
}

/// For each of `hosts`, the samples that hit a function which was inlined into it and whose name `is_wanted`.
fn inlined_copies(
    hosts: &[(u32, Sampled)],
    addresses: &Addresses,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<(u32, Sampled)> {
    let (mut copies, mut known) = (Vec::new(), HashMap::<Vec<u8>, Option<String>>::default());
    for (event, host) in hosts {
        let code = host.function.code(addresses);
        let Some(image) = code.image() else { continue };
        let mut samples: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for &(offset, weight) in &host.samples {
            let mut frames =
                image.address_at(offset).map(|address| image.inlined(address, false)).unwrap_or_default();
            frames.pop();
            let wanted = |name| {
                known
                    .entry(name)
                    .or_insert_with_key(|name| Some(code.spelled(name)).filter(|name| is_wanted(name)))
                    .clone()
            };
            let names: BTreeSet<String> =
                frames.into_iter().filter_map(|frame| frame.function).filter_map(wanted).collect();
            names.into_iter().for_each(|name| samples.entry(name).or_default().push((offset, weight)));
        }
        let copy = |(name, samples)| {
            (*event, Sampled { inlined: Some(name), ..Sampled::new(host.function.clone(), samples) })
        };
        copies.extend(samples.into_iter().map(copy));
    }
    copies
}

fn heaviest_first<T: Ord + Copy>(weights: impl IntoIterator<Item = (T, u64)>) -> Vec<T> {
    let mut weights = Vec::from_iter(weights);
    weights.sort_by_key(|&(item, weight)| (Reverse(weight), item));
    weights.into_iter().map(|(item, _)| item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_fits_the_end_of_a_path_and_no_part_of_a_word() {
        for (name, wanted, fit) in [
            ("parse.part.0.cold", "parse", Some(Fit::Whole)),
            ("reparse", "parse", None),
            ("ns::Parser<int>::parse<char>", "parse", Some(Fit::Ending)),
            ("ns::Parser<int>::parse<char>", "Parser::parse", Some(Fit::Ending)),
            ("ns::run<ns::parse>", "parse", None),
            ("<app::Table<K> as core::ops::Index>::get::<u8>", "Table::get", Some(Fit::Ending)),
            ("main.(*Tree).Walk", "Walk", Some(Fit::Ending)),
            ("JS:*hot /srv/app.js:1:13", "hot", Some(Fit::Ending)),
            ("ns::Table::~Table", "Table", None),
            ("ns::operator<", "operator<", Some(Fit::Ending)),
        ] {
            assert_eq!(fit_of_name(name, wanted), fit, "{wanted} in {name}");
        }
    }
}

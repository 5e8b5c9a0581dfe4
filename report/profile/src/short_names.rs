//! What a person is shown in place of a long name: its brief form, and what tells it from others with that form.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use perfpipe_demangle::{brief, parameters};
use perfpipe_engine::workers::Workers;

/// A name of this many bytes is easy to read as it is.
const SHORT_ENOUGH: usize = 48;
/// Names that take more words to tell apart are numbered.
const MOST_HINTS: usize = 3;

/// A function's name, and its symbol if that is of C++.
pub type Spelling<'a> = (&'a str, Option<&'a [u8]>);

/// For each function, the name to show if that is not its own. The order of `functions` has no say in it.
pub fn of_functions(functions: &[Spelling<'_>], workers: Workers) -> Vec<Option<String>> {
    let names =
        of_names(functions.iter().map(|function| function.0).filter(|name| !name.is_empty()), workers);
    let mut symbols: HashMap<&str, BTreeMap<&[u8], String>> = HashMap::default();
    for &(name, symbol) in functions {
        symbol.inspect(|symbol| _ = symbols.entry(name).or_default().insert(symbol, String::new()));
    }
    symbols.retain(|_, overloads| overloads.len() > 1);
    let overloads = Vec::from_iter(symbols.values_mut());
    workers.at_most(overloads.len() / 64).map(overloads, list_parameters);
    let label = |&(name, symbol): &Spelling<'_>| {
        let short = (name.len() > SHORT_ENOUGH).then(|| names.get(name)).flatten().map(String::as_str);
        match symbol.and_then(|symbol| symbols.get(name)?.get(symbol)) {
            Some(list) => Some(format!("{}{list}", short.unwrap_or(name))),
            None => short.map(str::to_owned),
        }
    };
    workers.map_each(functions, label)
}

/// The name, with the parameters if its symbol has them.
pub fn full_name((name, symbol): Spelling<'_>) -> String {
    format!("{name}{}", symbol.and_then(parameters).unwrap_or_default())
}

/// Leaves none if they are all alike, as those of a function's clones are.
fn list_parameters(overloads: &mut BTreeMap<&[u8], String>) {
    let lists = Vec::from_iter(overloads.keys().map(|symbol| parameters(symbol).unwrap_or_default()));
    let plain = |list: &str| if list.len() > SHORT_ENOUGH { "(…)".to_owned() } else { list.to_owned() };
    let short = told_apart(lists.iter().map(|list| (plain(list), list.as_str())));
    overloads.values_mut().zip(&lists).for_each(|(own, list)| own.clone_from(&short[list.as_str()]));
    overloads.retain(|_, _| short.len() > 1);
}

/// The short form of each name that is too long.
pub fn of_names<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    workers: Workers,
) -> HashMap<&'a str, String> {
    let long: HashSet<&str> = names.clone().filter(|name| name.len() > SHORT_ENOUGH).collect();
    let shorter = |&name| Some((brief(name), name)).filter(|(brief, name)| brief != name);
    let briefs = Vec::from_iter(workers.map_each(&Vec::from_iter(long), shorter).into_iter().flatten());
    // A name that stays as it is takes part if another's brief form looks like it.
    let taken: HashSet<&str> = briefs.iter().map(|(brief, _)| brief.as_str()).collect();
    let longest = taken.iter().map(|brief| brief.len()).max().unwrap_or(0);
    let others = names.filter(|&name| {
        name.len() <= longest && taken.contains(name) && (name.len() <= SHORT_ENOUGH || brief(name) == name)
    });
    let others = Vec::from_iter(others.map(|name| (name.to_owned(), name)));
    let mut short = told_apart(briefs.into_iter().chain(others));
    short.retain(|name, short| name.len() > SHORT_ENOUGH && short.len() < name.len());
    short
}

/// Takes pairs of a short text and a whole one. Where wholes share a short text, words of theirs are added to it.
pub(crate) fn told_apart<'a>(pairs: impl Iterator<Item = (String, &'a str)>) -> HashMap<&'a str, String> {
    let mut groups: HashMap<String, Vec<&str>> = HashMap::default();
    pairs.for_each(|(short, whole)| groups.entry(short).or_default().push(whole));
    let mut all = HashMap::default();
    for (short, mut wholes) in groups {
        wholes.sort_unstable();
        wholes.dedup();
        if let [only] = wholes[..] {
            all.insert(only, short);
            continue;
        }
        let members = wholes.into_iter().map(|whole| (whole, words(whole).collect())).collect();
        add_hints(members, &mut Vec::new(), &mut |whole, hints| {
            _ = all.insert(whole, format!("{short} [{hints}]"))
        });
    }
    all
}

/// A path counts as one word, so that the last part of it can stand for it.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['<', '>', '(', ')', '{', '}', '[', ']', ',', ' ']).filter(|word| !matches!(*word, "" | "::"))
}

/// Splits `members` by the first word in which they differ, until each stands alone.
fn add_hints<'a>(
    members: Vec<(&'a str, Vec<&'a str>)>,
    hints: &mut Vec<&'a str>,
    name: &mut impl FnMut(&'a str, String),
) {
    let longest = members.iter().map(|(_, words)| words.len()).max().unwrap_or(0);
    let differs = |&at: &usize| members.iter().any(|(_, words)| words.get(at) != members[0].1.get(at));
    let Some(at) = (0..longest).find(differs).filter(|_| hints.len() < MOST_HINTS) else {
        let count = members.len();
        for (number, (whole, _)) in (1..).zip(members) {
            let number = (count > 1).then(|| format!("#{number}"));
            name(whole, Vec::from_iter(hints.iter().copied().chain(number.as_deref())).join(" "));
        }
        return;
    };
    let mut groups: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    members
        .into_iter()
        .for_each(|member| groups.entry(member.1.get(at).unwrap_or(&"-")).or_default().push(member));
    let end_of = |word: &'a str| word.rsplit([':', '/']).find(|part| !part.is_empty()).unwrap_or(word);
    let mut ends: HashMap<&str, u32> = HashMap::default();
    groups.keys().for_each(|word| *ends.entry(end_of(word)).or_default() += 1);
    for (word, group) in groups {
        hints.push(if ends[end_of(word)] == 1 { end_of(word) } else { word });
        add_hints(group, hints, name);
        hints.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(functions: &[(&str, &str)]) -> Vec<String> {
        let symbol = |symbol: &'static str| (!symbol.is_empty()).then_some(symbol.as_bytes());
        let spellings =
            Vec::from_iter(functions.iter().map(|&(name, own)| (name, symbol(own.to_owned().leak()))));
        of_functions(&spellings, Workers::ONE)
            .into_iter()
            .zip(functions)
            .map(|(label, it)| label.unwrap_or(it.0.into()))
            .collect()
    }

    #[test]
    fn instances_of_one_template_get_the_words_that_differ() {
        let names = ["app::Row", "app::Cell", "long"]
            .map(|it| format!("std::vector<{it}, std::allocator<{it}> >::push_back"));
        let alone = "std::unordered_map<int, long, std::hash<int> >::operator[]";
        assert_eq!(
            labels(&[(&names[0], ""), (&names[1], ""), (&names[2], ""), (alone, ""), ("app::net::run", "")]),
            [
                "vector::push_back [Row]",
                "vector::push_back [Cell]",
                "vector::push_back [long]",
                "unordered_map::operator[]",
                "app::net::run"
            ]
        );
    }

    #[test]
    fn overloads_get_their_parameters_and_clones_do_not() {
        let functions =
            [("parse", "_Z5parsei"), ("parse", "_Z5parsePKc"), ("f", "_Z1fi"), ("f", "_Z1fi.cold")];
        assert_eq!(labels(&functions), ["parse(int)", "parse(char const*)", "f", "f"]);
    }

    #[test]
    fn no_two_names_look_alike() {
        let mut random = fastrand::Rng::with_seed(17);
        let mut argument = || ["a::X", "b::X", "int", "int*", "Y<int>", "Y<int, int>"][random.usize(..6)];
        let name = |_| {
            format!(
                "some::rather::long::path::to::a::Table<{}>::get",
                [(); 5].map(|()| argument()).join(", ")
            )
        };
        let names: std::collections::BTreeSet<String> = (0..500).map(name).collect();
        let short = of_names(names.iter().map(String::as_str), Workers::ONE);
        let shown: std::collections::BTreeSet<&str> =
            names.iter().map(|name| short.get(&**name).unwrap_or(name).as_str()).collect();
        assert_eq!(shown.len(), names.len());
    }
}

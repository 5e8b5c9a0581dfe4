//! Names, figures and lists, short enough to read at a glance.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The last two parts of a C++ or Rust path, without generic arguments. `None` if that is no shorter.
pub(crate) fn short_name(name: &str) -> Option<String> {
    // The brackets of `operator<` have no partners.
    if !name.contains("::") || name.contains("::operator") {
        return None;
    }
    let (mut plain, mut depth, mut previous) = (String::new(), 0_u32, ' ');
    // Of `<Type as Trait>::method`, the type says more.
    let path = name.strip_prefix('<').unwrap_or(name);
    for (at, character) in path.char_indices() {
        match character {
            '<' | '(' => depth += 1,
            '>' if previous == '-' => {}
            '>' | ')' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 && path[at..].starts_with(" as ") => depth = 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
        previous = character;
    }
    let parts: Vec<&str> = plain.split("::").filter(|part| !part.is_empty()).collect();
    let short = parts[parts.len().saturating_sub(2)..].join("::");
    (!short.is_empty() && short != name).then_some(short)
}

/// At most `columns` wide, with a mark if it was cut.
pub fn shortened(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain((columns > 0).then_some('…')).collect()
}

/// The first `most` names, and how many more there are.
pub(crate) fn listed(names: &[&str], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// With commas between the thousands.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Such as `1,204 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn time(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|(scale, _)| nanoseconds as f64 >= *scale) {
        Some((scale, unit)) => format!("{:.2} {unit}", nanoseconds as f64 / scale),
        None => format!("{nanoseconds} ns"),
    }
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn a_short_name_keeps_the_type_and_the_method() {
        for (name, short) in [
            ("std::collections::HashMap<K, alloc::Vec<V>>::insert", Some("HashMap::insert")),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", Some("Vec::drop")),
            ("a::call::<fn() -> b::C>", Some("a::call")),
            ("(anonymous namespace)::run", Some("run")),
            ("a::b::operator<", None),
            ("a::b", None),
            ("::", None),
            ("main", None),
        ] {
            assert_eq!(short_name(name).as_deref(), short, "{name}");
        }
    }
}

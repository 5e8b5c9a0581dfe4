//! Names, figures and lists, short enough to read at a glance.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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

/// In the units of 1,024.
pub(crate) fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(scale, _)| bytes >= *scale) {
        Some((scale, unit)) => format!("{:.2} {unit}", bytes as f64 / scale as f64),
        None => counted(bytes, "byte"),
    }
}

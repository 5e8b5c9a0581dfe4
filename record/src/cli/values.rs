//! Parsers for the values of flags.

use crate::events::{CallGraph, Rate};

type Parsed<T> = Result<T, &'static str>;

/// The kernel counts a ring's pages, and its watermark, in 32 bits.
const MAX_RING_SIZE: usize = 1 << 31;

pub fn task_id(text: &str) -> Parsed<i32> {
    text.parse().ok().filter(|&id| id > 0).ok_or("write an id above 0, such as `pgrep NAME` prints")
}

pub fn frequency(text: &str) -> Parsed<Rate> {
    if text == "max" {
        return Ok(Rate::Highest);
    }
    positive(text).map(Rate::Frequency).ok_or("write a number of samples a second above 0, or `max`")
}

pub fn period(text: &str) -> Parsed<Rate> {
    positive(text).map(Rate::Period).ok_or("write a number of events above 0")
}

/// The kernel refuses a period with its top bit set.
fn positive(text: &str) -> Option<u64> {
    text.parse::<i64>().ok().filter(|&number| number > 0).map(i64::unsigned_abs)
}

pub fn call_graph(text: &str) -> Parsed<CallGraph> {
    match text.split_once(',').map_or((text, None), |(method, depth)| (method, Some(depth))) {
        ("fp", None) => Ok(CallGraph::default()),
        ("fp", Some(depth)) => depth
            .parse()
            .map(|max_depth| CallGraph { max_depth })
            .or(Err("write a depth below 65536, as in fp,64")),
        ("dwarf" | "lbr", _) => {
            Err("this method is not supported: use `fp`, on a program built with frame pointers")
        }
        _ => Err("write `fp` or `fp,DEPTH`"),
    }
}

/// A ring's size in bytes, rounded up to a power of two of pages.
pub fn ring_size(text: &str) -> Parsed<usize> {
    if text.contains(',') {
        return Err("a second size is for AUX tracing, which is not supported: give one size");
    }
    let page = rustix::param::page_size();
    let units = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    let with_unit = |&(letter, unit): &(char, usize)| {
        Some((text.strip_suffix([letter, letter.to_ascii_lowercase()])?, unit))
    };
    let (number, unit) = units.iter().find_map(with_unit).unwrap_or((text, page));
    let number = number.parse::<usize>().ok().filter(|&number| number > 0);
    let bytes = number.ok_or("write a number of pages above 0, or a size such as 8M")?.checked_mul(unit);
    let bytes = bytes.filter(|&bytes| bytes <= MAX_RING_SIZE).ok_or("a ring holds 2G at most")?;
    Ok(bytes.max(page).next_power_of_two())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ring_sizes_round_up_to_a_power_of_two_of_pages() {
        let page = rustix::param::page_size();
        assert_eq!(ring_size("3"), Ok(4 * page));
        assert_eq!(ring_size("1B"), Ok(page));
        assert_eq!(ring_size("3M"), Ok(4 << 20));
        for bad in ["", "0", "M", "8,8", "3G", "18446744073709551615", "-1"] {
            assert!(ring_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn rates_are_positive() {
        assert_eq!(frequency("max"), Ok(Rate::Highest));
        assert!(frequency("0").is_err() && period("0").is_err() && period("9223372036854775808").is_err());
    }
}

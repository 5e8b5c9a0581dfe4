//! Parsers for the values of flags.

use perfpipe_events::Rate;
use perfpipe_events::values::{USER_REGISTERS, check_stack_copies, stack_copy};

use crate::sampling::{CallGraph, Method, Snapshot};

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
    if text.split(',').next() == Some("dwarf") {
        check_stack_copies()?;
    }
    let depth = |text: &str| text.parse().or(Err("write a depth below 65536, as in fp,64"));
    let (max_depth, method) = match text.split(',').collect::<Vec<_>>()[..] {
        ["fp"] => (0, Method::FramePointers),
        ["fp", frames] => (depth(frames)?, Method::FramePointers),
        ["dwarf"] => (0, Method::Unwound),
        ["dwarf", bytes] => (0, Method::Copied(stack_copy(bytes)?)),
        ["lbr"] => (0, Method::Branches),
        _ => return Err("write `fp`, `fp,DEPTH`, `dwarf`, `dwarf,SIZE` or `lbr`"),
    };
    Ok(CallGraph { max_depth, method })
}

/// The mask of the registers in a list, or of all general ones.
pub fn registers(list: &str) -> Result<u64, String> {
    let names = if cfg!(target_arch = "x86_64") {
        "ax bx cx dx si di bp sp ip flags cs ss ds es fs gs r8 r9 r10 r11 r12 r13 r14 r15"
    } else if cfg!(target_arch = "aarch64") {
        "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 x24 x25 x26 x27 \
         x28 x29 lr sp pc"
    } else {
        return Err("registers are sampled on x86_64 and aarch64 only: leave the flag out".to_owned());
    };
    let known = || names.split(' ').zip(0..).filter(|(_, bit)| USER_REGISTERS >> bit & 1 == 1);
    let mask_of = |name: &str| match known().find(|known| known.0.eq_ignore_ascii_case(name.trim())) {
        Some((_, bit)) => Ok(1 << bit),
        None if name == "all" => Ok(USER_REGISTERS),
        None => Err(format!("choose from {}", known().map(|known| known.0).collect::<Vec<_>>().join(", "))),
    };
    list.split(',').try_fold(0, |mask, name| Ok(mask | mask_of(name)?))
}

pub fn clock(text: &str) -> Parsed<libc::clockid_t> {
    let name = text.to_ascii_lowercase();
    let clock = match name.strip_prefix("clock_").unwrap_or(&name) {
        "monotonic" | "mono" => libc::CLOCK_MONOTONIC,
        "monotonic_raw" | "raw" => libc::CLOCK_MONOTONIC_RAW,
        "realtime" | "real" => libc::CLOCK_REALTIME,
        "boottime" | "boot" => libc::CLOCK_BOOTTIME,
        "tai" => libc::CLOCK_TAI,
        number => number.parse().unwrap_or(-1),
    };
    let is_known = crate::clock::by_number(clock).is_some();
    is_known.then_some(clock).ok_or("write monotonic, monotonic_raw, realtime, boottime or tai")
}

/// The value of `-m`: the sizes of the rings of records, and of hardware trace.
pub fn ring_sizes(text: &str) -> Parsed<[Option<usize>; 2]> {
    let Some((records, aux)) = text.split_once(',') else { return Ok([Some(ring_size(text)?), None]) };
    Ok([(!records.is_empty()).then(|| ring_size(records)).transpose()?, Some(ring_size(aux)?)])
}

/// `[e][SIZE]`.
pub fn snapshot(text: &str) -> Parsed<Snapshot> {
    /// Trace from several CPUs comes in frames of this size, which a snapshot must not cut.
    const FRAME: usize = 16;
    let (at_exit, size) = text.strip_prefix('e').map_or((false, text), |size| (true, size));
    let size = (!size.is_empty()).then(|| bytes(size, 1)).transpose();
    let size = size.or(Err("write `e` for a snapshot at the end, a size up to 2G, or both, as in e64K"))?;
    Ok(Snapshot { at_exit, size: size.map(|size| size.next_multiple_of(FRAME)) })
}

/// A ring's size in bytes, rounded up to a power of two of pages.
fn ring_size(text: &str) -> Parsed<usize> {
    let page = rustix::param::page_size();
    Ok(bytes(text, page)?.max(page).next_power_of_two())
}

fn bytes(text: &str, plain_unit: usize) -> Parsed<usize> {
    let bytes = with_unit(text, plain_unit as u64).filter(|&bytes| bytes > 0);
    let bytes = bytes.ok_or("write a number of pages above 0, or a size such as 8M")?;
    usize::try_from(bytes).ok().filter(|&bytes| bytes <= MAX_RING_SIZE).ok_or("a ring holds 2G at most")
}

/// A number of bytes, or a size such as 8M.
pub fn parse_size(text: &str) -> Option<u64> {
    with_unit(text.trim(), 1)
}

fn with_unit(text: &str, plain_unit: u64) -> Option<u64> {
    let units = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    let split = |&(letter, unit): &(char, u64)| {
        Some((text.strip_suffix([letter, letter.to_ascii_lowercase()])?, unit))
    };
    let (number, unit) = units.iter().find_map(split).unwrap_or((text, plain_unit));
    Some(number.parse::<u64>().ok()?.saturating_mul(unit))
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
    fn copied_stacks_are_whole_words_that_fit_a_record() {
        let size = |text| call_graph(text).map(|call_graph| call_graph.method);
        assert_eq!(
            [size("dwarf"), size("dwarf,1"), size("dwarf,0xfff8")],
            [Method::Unwound, Method::Copied(8), Method::Copied(65528)].map(Ok)
        );
        for bad in ["dwarf,", "dwarf,0", "dwarf,65529", "dwarf,8k", "dwarf,8,8", "lbr,8"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn clocks_have_several_spellings() {
        assert_eq!(["mono", "CLOCK_MONOTONIC", "1"].map(clock), [Ok(libc::CLOCK_MONOTONIC); 3]);
        assert!(clock("2").is_err() && clock("sundial").is_err());
    }

    #[test]
    fn rates_are_positive() {
        assert_eq!(frequency("max"), Ok(Rate::Highest));
        assert!(frequency("0").is_err() && period("0").is_err() && period("9223372036854775808").is_err());
    }
}

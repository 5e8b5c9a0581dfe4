//! The events that have the same name and number on every machine.

use perfpipe_common::abi::event_type;
use perfpipe_common::event_names::{HARDWARE, SOFTWARE, cache_event};

use crate::spec::{Counter, EventSpec, Origin, Side, Time};

/// The spellings of each cache, operation and result, indexed by their numbers.
const CACHES: [&[&str]; 7] = [
    &["l1-dcache", "l1-data", "l1-d", "l1d"],
    &["l1-icache", "l1-instruction", "l1-i", "l1i"],
    &["llc", "l2"],
    &["dtlb", "d-tlb", "data-tlb"],
    &["itlb", "i-tlb", "instruction-tlb"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] =
    [&["load", "loads", "read"], &["store", "stores", "write"], &["prefetch", "prefetches"]];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

/// The events that `stat` measures by itself.
pub const TIMES: [(&str, Time); 3] =
    [("duration_time", Time::Elapsed), ("user_time", Time::User), ("system_time", Time::System)];

/// An event by any of its names, or a raw one such as `r003c`.
pub(crate) fn find(name: &str) -> Option<Counter> {
    let name = name.to_ascii_lowercase();
    let core = |kind, config| Counter::new(kind, config, Origin::Core);
    (index_in(&HARDWARE, &name).map(|config| core(event_type::HARDWARE, config)))
        .or_else(|| Some(Counter::new(event_type::SOFTWARE, index_in(&SOFTWARE, &name)?, Origin::Software)))
        .or_else(|| {
            Some(Counter::new(u32::MAX, 0, Origin::Time(TIMES.iter().find(|time| time.0 == name)?.1)))
        })
        .or_else(|| Some(core(event_type::HW_CACHE, cache_config(&name)?)))
        .or_else(|| Some(core(event_type::RAW, raw_config(&name)?)))
}

/// An event that counts nothing in user space, and so only tells how long it was on a CPU.
pub fn dummy() -> EventSpec {
    EventSpec { counter: find("dummy").unwrap_or_default(), side: Some(Side::User), ..EventSpec::default() }
}

/// The usual name of each cache event.
pub fn cache_names() -> impl Iterator<Item = String> {
    let accesses = |cache| (0..3).flat_map(move |operation| [0, 1].map(|result| (cache, operation, result)));
    let all = (0..CACHES.len() as u64).flat_map(accesses);
    all.filter_map(|(cache, operation, result)| cache_event(pack(cache, operation, result)? as usize))
}

/// Every name of an event that is in no PMU's folder.
pub fn names() -> impl Iterator<Item = String> {
    let plain = HARDWARE.iter().chain(&SOFTWARE).copied().flatten().copied().chain(TIMES.map(|time| time.0));
    plain.map(str::to_owned).chain(cache_names())
}

fn index_in(table: &[&[&str]], name: &str) -> Option<u64> {
    table.iter().position(|names| names.contains(&name)).map(|index| index as u64)
}

fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("r0x").or_else(|| name.strip_prefix('r'))?;
    u64::from_str_radix(digits, 16).ok()
}

/// A cache, then an operation and a result in either order. They default to all loads.
fn cache_config(name: &str) -> Option<u64> {
    let (cache, rest) = (0..).zip(CACHES).find_map(|(cache, spellings)| {
        let mut rests = spellings.iter().filter_map(|spelling| name.strip_prefix(spelling));
        Some((cache, rests.find(|rest| rest.is_empty() || rest.starts_with('-'))?))
    })?;
    let (mut operation, mut result) = (None, None);
    for word in rest.split('-').skip(1) {
        match (index_in(&OPERATIONS, word), index_in(&RESULTS, word)) {
            (found @ Some(_), _) if operation.is_none() => operation = found,
            (_, found @ Some(_)) if result.is_none() => result = found,
            _ => return None,
        }
    }
    pack(cache, operation.unwrap_or(0), result.unwrap_or(0))
}

/// Nothing stores to the caches of code, and only the first level of them prefetches.
fn pack(cache: u64, operation: u64, result: u64) -> Option<u64> {
    let exists = match CACHES[cache as usize][0] {
        "l1-icache" => OPERATIONS[operation as usize][0] != "store",
        "itlb" | "branch" => OPERATIONS[operation as usize][0] == "load",
        _ => true,
    };
    exists.then_some(cache | operation << 8 | result << 16)
}

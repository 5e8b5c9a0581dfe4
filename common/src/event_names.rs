//! The names of the generic events, and the name of an event that was stored without one.

use crate::EventAttr;
use crate::abi::{AttrFlags, event_type};

/// The `config` of `cycles`.
pub const HARDWARE_CYCLES: u64 = 0;
/// The `config` of `cpu-clock`.
pub const SOFTWARE_CPU_CLOCK: u64 = 0;
/// The `config` of `task-clock`.
pub const SOFTWARE_TASK_CLOCK: u64 = 1;
/// The `config` of the event that BPF programs write to.
pub const SOFTWARE_BPF_OUTPUT: u64 = 10;

/// The event with which `record --off-cpu` samples the stack at each context switch.
pub const OFF_CPU_SWITCHES: &str = "offcpu-switches";
/// perf's name for the nanoseconds that threads waited.
pub const OFF_CPU_TIME: &str = "offcpu-time";
/// The event with which it samples the stack of each thread that wakes another.
pub const OFF_CPU_WAKEUPS: &str = "offcpu-wakeups";
/// The nanoseconds of the waits whose wakers are known.
pub const OFF_CPU_WAKERS: &str = "offcpu-wakers";
/// The event whose samples are of the waiting threads that `perfpipe stacks` shows.
pub const GLIMPSES: &str = "glimpses";
/// The events of `record --heap`: the bytes that were allocated, that were live at the peak, and that were never freed.
pub const HEAP: [&str; 3] = ["heap-allocated", "heap-peak", "heap-leaked"];

/// The names of each hardware event, indexed by its `config`. The first is the one shown.
pub const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

/// The names of each software event, indexed by its `config`. The first is the one shown.
pub const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// A name that says what `attr` counts.
pub fn describe(attr: &EventAttr) -> String {
    // On hybrid processors the upper half of a generic event's config is the PMU's type.
    let config = attr.config as u32 as usize;
    let known = match attr.kind {
        event_type::HARDWARE => HARDWARE.get(config).map(|names| names[0].to_owned()),
        event_type::SOFTWARE => SOFTWARE.get(config).map(|names| names[0].to_owned()),
        event_type::HW_CACHE => cache_event(config),
        event_type::TRACEPOINT => return format!("tracepoint:{}", attr.config),
        event_type::RAW => Some(format!("raw {:#x}", attr.config)),
        event_type::BREAKPOINT => Some(format!("mem:{:#x}", attr.config1)),
        _ => None,
    };
    let name = known.unwrap_or_else(|| format!("{}/config={:#x}/", attr.kind, attr.config));
    let modifiers = modifiers(attr);
    if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") }
}

/// The name of the cache event with this `config`.
pub fn cache_event(config: usize) -> Option<String> {
    let cache = CACHES.get(config & 0xff)?;
    let access = CACHE_ACCESSES.get(config >> 8 & 0xff)?.get(config >> 16)?;
    Some(format!("{cache}-{access}"))
}

/// The letters of what is counted, for each set of levels of which some are left out.
fn modifiers(attr: &EventAttr) -> String {
    let counted = |levels: &[(AttrFlags, char)]| -> String {
        let kept: String =
            levels.iter().filter(|(flag, _)| !attr.flags.contains(*flag)).map(|l| l.1).collect();
        if kept.len() == levels.len() { String::new() } else { kept }
    };
    let rings =
        [(AttrFlags::EXCLUDE_KERNEL, 'k'), (AttrFlags::EXCLUDE_USER, 'u'), (AttrFlags::EXCLUDE_HV, 'h')];
    let machines = [(AttrFlags::EXCLUDE_HOST, 'H'), (AttrFlags::EXCLUDE_GUEST, 'G')];
    counted(&rings) + &"p".repeat(attr.precise_ip.into()) + &counted(&machines)
}

//! The clock that `-k` chooses, and the features that tie it to the time of day.

use perfpipe_common::{FeatureId, Features, Timestamp};
use rustix::time::{ClockId, DynamicClockId, Timespec, clock_getres, clock_gettime, clock_gettime_dynamic};

/// The clocks that the kernel can stamp records with.
pub fn by_number(number: libc::clockid_t) -> Option<DynamicClockId<'static>> {
    Some(match number {
        libc::CLOCK_MONOTONIC => DynamicClockId::Known(ClockId::Monotonic),
        libc::CLOCK_MONOTONIC_RAW => DynamicClockId::Known(ClockId::MonotonicRaw),
        libc::CLOCK_REALTIME => DynamicClockId::Known(ClockId::Realtime),
        libc::CLOCK_BOOTTIME => DynamicClockId::Boottime,
        libc::CLOCK_TAI => DynamicClockId::Tai,
        _ => return None,
    })
}

/// The time that the kernel would stamp a record with now.
pub fn kernel_time(number: libc::clockid_t) -> Timestamp {
    let now = by_number(number).and_then(|clock| clock_gettime_dynamic(clock).ok()).map_or(0, nanoseconds);
    // A time namespace shifts this process's clocks, but not those of records.
    let shifted = match number {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_RAW => "monotonic",
        libc::CLOCK_BOOTTIME => "boottime",
        _ => return Timestamp(now),
    };
    let shifts = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let shift = shifts.lines().find_map(|line| {
        let mut numbers = line.strip_prefix(shifted)?.split_whitespace().flat_map(str::parse::<i64>);
        Some(numbers.next()? * 1_000_000_000 + numbers.next()?)
    });
    Timestamp(now.saturating_add_signed(-shift.unwrap_or(0)))
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn describe(number: libc::clockid_t, features: &mut Features) {
    const LAYOUT_VERSION: u32 = 1;
    let Some(Ok(own_time)) = by_number(number).map(clock_gettime_dynamic) else { return };
    // All of these clocks have the same resolution.
    let [time_of_day, own_time, resolution] =
        [clock_gettime(ClockId::Realtime), own_time, clock_getres(ClockId::Monotonic)].map(nanoseconds);
    features.set(FeatureId::CLOCKID, |out| _ = out.u64(resolution));
    features.set(FeatureId::CLOCK_DATA, |out| {
        _ = out.u32(LAYOUT_VERSION).i32(number).u64(time_of_day).u64(own_time)
    });
}

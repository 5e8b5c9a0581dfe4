//! What to ask for instead when the kernel refuses an event.

use perfpipe_common::abi::AttrFlags;
use perfpipe_common::{Cpu, Tid};

use crate::catalog::quoted;
use crate::kernel::{Kernel, Scope, Site};
use crate::layout::Layout;
use crate::optional::{self, REMOVALS};
use crate::refusal::{Refusal, is_denial};
use crate::selection::Selection;
use crate::spec::{EventSpec, Membership};

/// Asks for less in a way that may overcome the `refusal` of `layout`. Gives `false` when nothing is left to give up.
///
/// A refusal nearly always meets the first call of its kind, so starting over costs little, and all CPUs end up with
/// the same attrs.
pub fn give_way(
    kernel: &impl Kernel,
    selection: &mut Selection<'_>,
    layout: &Layout,
    refusal: &Refusal,
) -> bool {
    let &Refusal::Open { spec, thread, cpu, ref error } = refusal else { return false };
    let errno = error.raw_os_error().unwrap_or(0);
    let has_changed_event = spec.map(|spec| spec.0 as usize).is_some_and(|event| {
        (is_denial(errno) && leave_out_kernel(selection, kernel, event))
            || (errno == libc::ENOENT && name_no_pmu(selection, event))
            || selection.specs[event].lower_precision()
            || (matches!(errno, libc::EINVAL | libc::ENOSPC | libc::E2BIG)
                && break_weak_group(selection, event))
    });
    has_changed_event
        || (errno == libc::EINVAL && drop_refused_features(kernel, selection, layout, thread, cpu))
}

/// Before Linux 6.6, Arm's PMUs refuse a generic event that names one of them. Its CPU tells them as much. An event
/// that follows its thread has no CPU, and would count one kind of core under the name of each.
fn name_no_pmu(selection: &mut Selection<'_>, event: usize) -> bool {
    let has_changed = !selection.follows_threads() && selection.specs[event].leave_pmu_to_cpu();
    selection.specs.iter_mut().filter(|_| has_changed).for_each(|spec| _ = spec.leave_pmu_to_cpu());
    has_changed
}

fn leave_out_kernel(selection: &mut Selection<'_>, kernel: &impl Kernel, event: usize) -> bool {
    let Some(level) = kernel.setting("perf_event_paranoid").filter(|&level| level > 1) else {
        return false;
    };
    if !selection.specs[event].restrict_to_user_space() {
        return false;
    }
    // The others would be refused too, each in a try of its own.
    selection.specs.iter_mut().for_each(|spec| _ = spec.restrict_to_user_space());
    let done = if selection.only_counts { "counted" } else { "sampled" };
    selection.note(format!(
        "kernel.perf_event_paranoid is {level}, so only user space is {done}: to see the kernel too, \
         run as root or `sudo sysctl kernel.perf_event_paranoid=1`"
    ));
    if selection.specs.iter().any(EventSpec::samples_switches) {
        selection
            .note("waits get their times but no stacks, because threads switch in the kernel".to_owned());
    }
    true
}

fn break_weak_group(selection: &mut Selection<'_>, event: usize) -> bool {
    let Some(leader) = selection.specs.get(event).filter(|spec| spec.has('W')).and_then(EventSpec::leader)
    else {
        return false;
    };
    let leader = leader.0 as usize;
    let (name, count) = (selection.specs[leader].name(), selection.group_of(&selection.specs[leader]).len());
    selection.specs[leader..leader + count].iter_mut().for_each(|spec| spec.membership = Membership::Alone);
    let doing = if selection.only_counts { "counting" } else { "sampling" };
    selection
        .note(format!("the kernel refuses the group of {}: {doing} its events one by one", quoted(&name)));
    true
}

/// The kernel does not say what it objects to. So an event that it refuses is tried without any optional feature,
/// and then gets each back that it can have.
fn drop_refused_features(
    kernel: &impl Kernel,
    selection: &mut Selection<'_>,
    layout: &Layout,
    thread: Option<Tid>,
    cpu: Cpu,
) -> bool {
    let scope = if thread.is_some() { Scope::Thread(Tid(0)) } else { Scope::Everything };
    let on_cpu = layout.cpus.iter().filter(|(own, _)| *own == cpu).flat_map(|(_, events)| events);
    let before = selection.dropped;
    for &event in on_cpu {
        let site = Site { scope, cpu, leader: None, probe: layout.placement(event).probe.as_deref() };
        let is_refused = |dropped| {
            let mut attr = optional::without(dropped, &layout.events[event.0 as usize].attr);
            attr.flags = (attr.flags | AttrFlags::DISABLED) - AttrFlags::ENABLE_ON_EXEC;
            kernel.open(&attr, &site).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
        };
        let mut dropped = [true; REMOVALS.len()];
        if !is_refused(before) {
            continue;
        } else if is_refused(dropped) {
            return false;
        }
        for feature in (0..dropped.len()).filter(|&feature| !before[feature]) {
            dropped[feature] = false;
            dropped[feature] = is_refused(dropped);
        }
        selection.dropped = dropped;
        // Precision may have been given up for nothing.
        selection.specs.iter_mut().for_each(|spec| spec.precision_given_up = 0);
        break;
    }
    selection.dropped != before
}

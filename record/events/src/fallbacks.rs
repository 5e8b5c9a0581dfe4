//! What to ask for instead when the kernel refuses an event.

use perfpipe_common::{Event, EventAttr};

use crate::catalog::quoted;
use crate::kernel::Kernel;
use crate::layout::Layout;
use crate::optional::REMOVALS;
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
    let Refusal::Open { spec, error, .. } = refusal else { return false };
    let errno = error.raw_os_error().unwrap_or(0);
    let has_changed_event = spec.map(|spec| spec.0 as usize).is_some_and(|event| {
        (is_denial(errno) && leave_out_kernel(selection, kernel, event))
            || selection.specs[event].lower_precision()
            || (matches!(errno, libc::EINVAL | libc::ENOSPC | libc::E2BIG)
                && break_weak_group(selection, event))
    });
    has_changed_event || (errno == libc::EINVAL && drop_newest_feature(selection, &layout.events))
}

fn leave_out_kernel(selection: &mut Selection<'_>, kernel: &impl Kernel, event: usize) -> bool {
    let Some(level) = kernel.setting("perf_event_paranoid").filter(|&level| level > 1) else {
        return false;
    };
    let changed = selection.specs[event].restrict_to_user_space();
    if changed {
        selection.note(format!(
            "kernel.perf_event_paranoid is {level}, so only user space is sampled: to see the kernel too, \
             run as root or `sudo sysctl kernel.perf_event_paranoid=1`"
        ));
    }
    if changed && selection.specs[event].samples_switches() {
        selection
            .note("waits get their times but no stacks, because threads switch in the kernel".to_owned());
    }
    changed
}

fn break_weak_group(selection: &mut Selection<'_>, event: usize) -> bool {
    let Some(leader) = selection.specs.get(event).filter(|spec| spec.has('W')).and_then(EventSpec::leader)
    else {
        return false;
    };
    let leader = leader.0 as usize;
    let (name, count) = (selection.specs[leader].name(), selection.group_of(&selection.specs[leader]).len());
    selection.specs[leader..leader + count].iter_mut().for_each(|spec| spec.membership = Membership::Alone);
    selection
        .note(format!("the kernel refuses the group of {}: sampling its events one by one", quoted(&name)));
    true
}

fn drop_newest_feature(selection: &mut Selection<'_>, events: &[Event]) -> bool {
    let changes_something = |remove: &fn(&mut EventAttr)| {
        events.iter().any(|event| {
            let mut attr = event.attr.clone();
            remove(&mut attr);
            attr != event.attr
        })
    };
    let Some(newest) = REMOVALS.iter().position(changes_something) else { return false };
    selection.dropped = newest + 1;
    // The kernel does not say what it objects to, so precision may have been given up for nothing.
    selection.specs.iter_mut().for_each(|spec| spec.precision_given_up = 0);
    true
}

//! Opens events that only count.

use anyhow::Result;
use perfpipe_common::abi::{AttrFlags, ReadFormat};
use perfpipe_common::{Event, EventAttr, EventIndex};

use crate::advice::explain;
use crate::attempt::{Room, open};
use crate::fallbacks::give_way;
use crate::kernel::Kernel;
use crate::layout::Layout;
use crate::refusal::Refusal;
use crate::selection::{Placement, Selection};
use crate::set::EventSet;
use crate::spec::{EventSpec, Origin};

/// Enough for an output, and for pipes to a command.
const ROOM: Room = Room { least: 8, plenty: 64 };
/// How often to attach anew to a process that starts threads meanwhile.
const MOST_ATTACHMENTS: usize = 4;

/// Opens the selected events that are wanted, and settles for what the kernel allows. They start out disabled, until
/// they are switched on or a launched target calls exec. One that the machine lacks is left out, and listed in the set.
pub fn open_counters<K: Kernel>(
    kernel: &K,
    selection: &mut Selection<'_>,
    is_wanted: impl Fn(&EventSpec) -> bool,
) -> Result<EventSet<K::Handle>> {
    let read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    let (mut refused, mut attachments) = (Vec::new(), 1);
    selection.only_counts = true;
    loop {
        let counter = |(spec, index): (&EventSpec, EventIndex)| {
            let mut attr = EventAttr { read_format, ..selection.attr(spec) };
            // A guest's samples would have no names, but its counts are part of its process's.
            attr.flags.set(AttrFlags::EXCLUDE_GUEST, spec.has('H') && !spec.has('G'));
            let is_opened = is_wanted(spec) && spec.time().is_none() && !refused.contains(&index);
            let nowhere = || Placement { cpus: Some(Vec::new()), ..Placement::default() };
            let event = Event { attr, ids: Vec::new(), name: Some(spec.name().into_bytes()) };
            (event, if is_opened { selection.placement(index) } else { nowhere() })
        };
        let layout = Layout::new(selection, selection.specs.iter().zip((0..).map(EventIndex)).map(counter));
        match open(kernel, selection, &layout, ROOM, |_| Ok(false)) {
            // Such a thread may have inherited the events too, and would count twice.
            Ok(events) if !events.late_ids.is_empty() && attachments < MOST_ATTACHMENTS => attachments += 1,
            Ok(mut events) => {
                events.unsupported.extend(refused);
                return Ok(events);
            }
            Err(refusal) if give_way(kernel, selection, &layout, &refusal) => {}
            Err(refusal) => match unsupported(selection, &refusal) {
                Some(event) => refused.push(event),
                None => return Err(explain(kernel, selection, &layout, refusal)),
            },
        }
    }
}

/// A PMU says EINVAL of an event that it lacks. In a group, that more likely means too many.
fn unsupported(selection: &Selection<'_>, refusal: &Refusal) -> Option<EventIndex> {
    let Refusal::Open { spec: Some(event), error, .. } = refusal else { return None };
    let spec = &selection.specs[event.0 as usize];
    let is_of_pmu = matches!(spec.counter.origin, Origin::Core | Origin::Device) && spec.leader().is_none();
    refusal.missing_counter().or((is_of_pmu && error.raw_os_error() == Some(libc::EINVAL)).then_some(*event))
}

//! Opens events that only count.

use anyhow::Result;
use perfpipe_common::abi::ReadFormat;
use perfpipe_common::{Event, EventAttr, EventIndex};

use crate::advice::explain;
use crate::attempt::{Room, open};
use crate::fallbacks::give_way;
use crate::kernel::Kernel;
use crate::layout::Layout;
use crate::selection::Selection;
use crate::set::EventSet;
use crate::spec::EventSpec;

/// Enough for an output, and for pipes to a command.
const ROOM: Room = Room { least: 8, plenty: 64 };

/// Opens the selected events for counting, and settles for what the kernel allows. They start out disabled, until
/// they are switched on or a launched target calls exec.
pub fn open_counters<K: Kernel>(kernel: &K, mut selection: Selection<'_>) -> Result<EventSet<K::Handle>> {
    let read_format = ReadFormat::ID | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    loop {
        let counter = |(spec, index): (&EventSpec, u32)| {
            let (attr, name) = (EventAttr { read_format, ..selection.attr(spec) }, spec.name().into_bytes());
            (Event { attr, ids: Vec::new(), name: Some(name) }, selection.placement(EventIndex(index)))
        };
        let layout = Layout::new(&selection, selection.specs.iter().zip(0..).map(counter));
        match open(kernel, &selection, &layout, ROOM, |_| Ok(false)) {
            Ok(events) => return Ok(events),
            Err(refusal) if give_way(kernel, &mut selection, &layout, &refusal) => {}
            Err(refusal) => return Err(explain(kernel, &selection, &layout, refusal)),
        }
    }
}

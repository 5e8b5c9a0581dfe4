//! The forms that a sample takes while its stack is unwound.

use perfpipe_common::abi::{SampleFormat, event_type};
use perfpipe_common::event_names::{HARDWARE_CYCLES, SOFTWARE_TASK_CLOCK};
use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_common::{Event, EventAttr, EventIndex, EventTable};
use perfpipe_events::values::USER_REGISTERS;

/// The events of a recording, once for each form. They have the same positions in all tables.
#[derive(Clone, Debug, Default)]
pub struct Forms {
    /// As the kernel writes them. The shadows follow the others.
    pub opened: EventTable,
    /// With the registers and the copy of the stack, as the unwind stage gets them.
    pub held: EventTable,
    /// With plain callchains, as they are written.
    pub stored: EventTable,
    is_unwound: Vec<bool>,
    /// For each shadow, the event that it copies stacks for.
    shadowed: Vec<EventIndex>,
}

impl Forms {
    /// `user_registers` are those that the user wants stored.
    pub fn new(
        opened: Vec<Event>,
        is_unwound: Vec<bool>,
        shadowed: Vec<EventIndex>,
        user_registers: u64,
    ) -> Forms {
        let form = |change: &dyn Fn(&mut EventAttr)| {
            let mut events = opened[..opened.len() - shadowed.len()].to_vec();
            events
                .iter_mut()
                .zip(&is_unwound)
                .filter(|(_, is)| **is)
                .for_each(|(event, _)| change(&mut event.attr));
            events.into_iter().collect()
        };
        let held = form(&|attr| {
            attr.sample_type |= SampleFormat::REGS_USER | SampleFormat::STACK_USER;
            attr.sample_regs_user = USER_REGISTERS;
        });
        let stored = form(&|attr| {
            attr.sample_type -= SampleFormat::STACK_USER;
            attr.sample_type.set(SampleFormat::REGS_USER, user_registers != 0);
            (attr.sample_regs_user, attr.sample_stack_user) = (user_registers, 0);
            attr.sample_max_stack =
                if attr.sample_max_stack == 0 { MOST_FRAMES } else { attr.sample_max_stack };
        });
        Forms { opened: opened.into_iter().collect(), held, stored, is_unwound, shadowed }
    }

    #[inline]
    pub fn is_unwound(&self, event: EventIndex) -> bool {
        self.is_unwound.get(event.0 as usize) == Some(&true)
    }

    /// Whether its samples come at a steady rate while a thread runs, and not from something that it does.
    pub fn is_steady(&self, event: EventIndex) -> bool {
        let attr = &self.opened[event].attr;
        match attr.kind {
            event_type::SOFTWARE => attr.config <= SOFTWARE_TASK_CLOCK,
            kind => matches!(kind, event_type::HARDWARE | event_type::HW_CACHE | event_type::RAW),
        }
    }

    /// Whether it samples time itself, so that a sample a moment later is as good.
    pub fn measures_time(&self, event: EventIndex) -> bool {
        let attr = &self.opened[event].attr;
        let is_cycles = attr.kind == event_type::HARDWARE && u64::from(attr.config as u32) == HARDWARE_CYCLES;
        is_cycles || attr.kind == event_type::SOFTWARE && self.is_steady(event)
    }

    /// The event itself, unless it is a shadow.
    #[inline]
    pub fn original(&self, event: EventIndex) -> EventIndex {
        (event.0 as usize).checked_sub(self.stored.len()).map_or(event, |shadow| self.shadowed[shadow])
    }
}

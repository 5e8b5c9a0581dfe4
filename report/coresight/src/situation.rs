//! Whose code a unit is tracing, and when.

use perfpipe_common::coresight::Registers;
use perfpipe_common::records::TimeConversion;
use perfpipe_common::{Tid, Timestamp};

use crate::step::{Owner, Program, Step};

/// What the trace says when a CPU's state changes. An id that stays the same may be missing.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub is_at_el1: bool,
    pub id: Option<u32>,
    pub vmid: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    ids: ThreadIds,
    conversion: TimeConversion,
    owner: Owner,
    time: Option<Timestamp>,
}

/// Where the trace has the ids of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ThreadIds {
    Nowhere,
    ContextId,
    /// The host's kernel runs at EL2.
    Vmid,
}

impl Situation {
    pub fn new(unit: Registers, conversion: TimeConversion) -> Situation {
        const ETM3_CONTEXT_ID: u32 = 3 << 14;
        const ETM4_CONTEXT_ID: u32 = 1 << 6;
        const ETM4_VMID: u32 = 1 << 7 | 1 << 15;
        let ids = match unit {
            Registers::Etm3 { cr, .. } if cr & ETM3_CONTEXT_ID != 0 => ThreadIds::ContextId,
            Registers::Etm4 { configr, .. } if configr & ETM4_VMID != 0 => ThreadIds::Vmid,
            Registers::Etm4 { configr, .. } if configr & ETM4_CONTEXT_ID != 0 => ThreadIds::ContextId,
            _ => ThreadIds::Nowhere,
        };
        Situation { ids, conversion, owner: Owner::default(), time: None }
    }

    /// The program may have served other decoders since this one last used it.
    pub fn resume(&self, program: &mut impl Program) {
        program.switch_to(self.owner);
        self.time.inspect(|&time| program.advance_to(time));
    }

    /// A kernel that writes context ids runs at EL1 itself, so guests cannot be told from it.
    pub fn switch(&mut self, context: Context, program: &mut impl Program) -> Step {
        let id = match self.ids {
            ThreadIds::Nowhere => None,
            ThreadIds::ContextId => context.id,
            ThreadIds::Vmid => context.vmid,
        };
        self.owner = Owner {
            is_guest: self.ids != ThreadIds::ContextId && context.is_at_el1,
            tid: id.map(|id| Tid(id as i32)).or(self.owner.tid),
        };
        program.switch_to(self.owner);
        Step::Switch(self.owner)
    }

    /// A counter that was never started gives zeros.
    pub fn stamp(&mut self, counter: u64, program: &mut impl Program) -> Option<Step> {
        (counter != 0).then(|| {
            let time = *self.time.insert(self.conversion.time(counter));
            program.advance_to(time);
            Step::Time(time)
        })
    }
}

//! One thing that trace shows, before it is text or JSON.

use perfpipe_common::tracepoints::Tracepoint;
use perfpipe_common::{Cpu, Pid, Tid, Timestamp, VirtAddr};
use perfpipe_engine::model::{Mapping, ThreadName};

use super::abi::Call;
use super::arguments::Registers;
use super::events::FaultKind;
use crate::Site;

#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub time: Timestamp,
    pub cpu: Option<Cpu>,
    pub pid: Pid,
    pub tid: Tid,
    pub name: ThreadName,
}

/// The start of a system call.
#[derive(Debug)]
pub struct Entry {
    pub origin: Origin,
    pub call: Call,
    pub registers: Registers,
    /// It has had a line, because something else came before its return.
    pub is_announced: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Value(i64),
    Error(u16),
}

pub struct Line<'a> {
    pub origin: Origin,
    pub subject: Subject<'a>,
    /// From the leaf outward.
    pub frames: &'a [Site<'a>],
}

pub enum Subject<'a> {
    /// A call that has not returned, and perhaps never will.
    Unfinished(&'a Entry),
    /// The entry and the duration are missing if the start was not recorded.
    Return {
        call: Call,
        entry: Option<&'a Entry>,
        duration: Option<u64>,
        outcome: Outcome,
    },
    Fault {
        kind: FaultKind,
        code: &'a Site<'a>,
        address: Option<VirtAddr>,
        mapping: Option<&'a Mapping>,
    },
    Tracepoint {
        tracepoint: &'a Tracepoint,
        /// As text or as JSON. Empty if the sample has no raw data.
        fields: &'a [u8],
    },
    Lost(u64),
}

impl Outcome {
    pub fn of(call: Call, register: i64) -> Outcome {
        const LAST_ERRNO: i64 = 4095;
        let value = if call.abi.is_32_bit() { (register as i32).into() } else { register };
        match value {
            _ if (-LAST_ERRNO..0).contains(&value) => Outcome::Error(-value as u16),
            _ if call.abi.is_32_bit() => Outcome::Value((value as u32).into()),
            _ => Outcome::Value(value),
        }
    }
}

impl FaultKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            FaultKind::Major => "majfault",
            FaultKind::Minor => "minfault",
            FaultKind::Either => "pagefault",
        }
    }
}

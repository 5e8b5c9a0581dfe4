//! From flags to opened events and their rings, on a fake sysfs and a fake kernel.

mod attrs;
mod fallbacks;
mod hardware_trace;
mod scale;

use anyhow::Result;
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::{Cpu, EventAttr, EventId, EventIndex, Pid, Tid};
use perfpipe_events::Target;

use crate::Cli;
use crate::fake::{FakeHandle, FakeKernel, Machine};
use crate::plan::Plan;
use crate::ring::Role;
use crate::sampling::{Opened, Request, SampledEvents, open};

/// An id that no real task has, since `-p` looks its argument up.
const NO_REAL_PID: i32 = i32::MAX;

/// `~` stands for a space within an argument.
fn plan(machine: &Machine, flags: &str) -> Result<Plan> {
    let words = ["record"].into_iter().chain(flags.split_whitespace()).chain(["true"]);
    Cli::from_args(words.map(|word| word.replace('~', " ")))?.into_plan(&machine.catalog())
}

fn request(flags: &str) -> Result<Request> {
    Ok(plan(&Machine::with_one_kind_of_core(), flags)?.request)
}

/// Opens what these flags ask for. Without a target among them, it is a command.
fn open_on(kernel: &FakeKernel, machine: &Machine, flags: &str) -> Result<Opened<FakeHandle>> {
    let plan = plan(machine, flags)?;
    open(kernel, &plan.request, &plan.target.unwrap_or(Target::Launched(Pid(7))))
}

fn try_open(kernel: &FakeKernel, flags: &str) -> Result<Opened<FakeHandle>> {
    open_on(kernel, &Machine::with_one_kind_of_core(), flags)
}

fn opened(kernel: &FakeKernel, flags: &str) -> SampledEvents<FakeHandle> {
    try_open(kernel, flags).unwrap().0
}

#[track_caller]
fn assert_refused(kernel: &FakeKernel, flags: &str, part: &str) {
    let message = try_open(kernel, flags).unwrap_err().to_string();
    assert!(message.contains(part) && !message.contains('\n'), "{message}");
    let state = kernel.state();
    assert_eq!((state.open.len(), state.in_main_table, state.locked_bytes), (0, 0, 0));
}

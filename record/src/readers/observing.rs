//! Hands the samples of processes that have a runtime to its observer.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::{Observation, Sample, SampleTail};
use perfpipe_common::{Encoder, VirtAddr};
use perfpipe_events::values::USER_REGISTERS;
use perfpipe_runtimes::Observer;

pub const ABI_OF_64_BITS: u64 = 2;
/// The kernel's numbers for the program counter, the stack pointer, the frame pointer and x86's `r13`.
const REGISTERS: [u32; 4] = if cfg!(target_arch = "aarch64") { [32, 31, 29, 13] } else { [8, 7, 6, 21] };
pub const PROGRAM_COUNTER: usize = REGISTERS[0] as usize;
pub const STACK_POINTER: usize = REGISTERS[1] as usize;
pub const REGISTER_COUNT: usize = 33;

/// Appends the record of what the sample's runtime was doing, if it has one. `copy` has its registers and its stack.
#[inline(never)]
pub fn observe(
    observer: &mut Observer,
    sample: &Sample<'_>,
    copy: &SampleTail<'_>,
    measures_time: bool,
    record: &mut Vec<u8>,
) -> Option<()> {
    let (pid, tid) = sample.origin.task.filter(|_| copy.user_registers.abi == ABI_OF_64_BITS)?;
    let [counter, top, base, r13] = REGISTERS.map(|bit| copy.user_registers.get(USER_REGISTERS, bit));
    let mut observation = observer.observe(&perfpipe_runtimes::Sample {
        pid,
        tid,
        program_counter: VirtAddr(counter?),
        stack_pointer: VirtAddr(top?),
        frame_pointer: base?,
        r13: r13?,
        stack: copy.user_stack.bytes,
    })?;
    if !measures_time || sample.misc.cpu_mode() != CpuMode::User {
        observation.dispensable = Default::default();
    }
    let out = &mut Encoder::native(record);
    observation.encode(out).or_else(|_| Observation { runs: Vec::new(), ..observation }.encode(out)).ok()
}

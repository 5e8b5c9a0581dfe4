//! What a sample needs beside the kernel's chain of frame pointers, which skips the caller of a function that
//! has no frame record, or none yet.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::SampleFormat;
use perfpipe_events::{EventSpec, Origin};

/// aarch64's x30, in a mask of registers.
const LINK_REGISTER: u64 = 1 << 30;
/// The return address is on top of the stack at a function's entry, and under one push after it.
const TOP_OF_STACK: u32 = 16;

pub(super) fn ask_for(spec: &EventSpec, attr: &mut EventAttr) {
    // `perf probe` puts those of a file into a system of its own, and the kernel's default is the other.
    let is_user_probe = |system: &str| system.starts_with("probe_") || system == "uprobes";
    let marks_user_code = matches!(spec.counter.origin, Origin::UserProbe(_) | Origin::Breakpoint(_))
        || spec.tracepoint().is_some_and(|tracepoint| is_user_probe(&tracepoint.system));
    if cfg!(target_arch = "aarch64") {
        attr.sample_regs_user |= LINK_REGISTER;
    } else if cfg!(target_arch = "x86_64") && marks_user_code && attr.sample_regs_user == 0 {
        // Without registers, no reader takes it for a stack to unwind.
        attr.sample_type |= SampleFormat::STACK_USER;
        attr.sample_stack_user = TOP_OF_STACK;
    }
}

//! An event that ties the others to their thread, for the sake of probes in files.
//!
//! When a thread takes turns with one that inherited the same events, the kernel swaps the two sets to save work.
//! But a probe remembers the thread that it was made for. So when one of them exits, it takes the other's probe along,
//! and that process is not probed any more.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::{AttrFlags, SampleFormat};

use crate::optional;

/// The attr of the anchor for a probe with these flags, and then that for kernels before 6.12.
///
/// The kernel never swaps a set in which an inherited event has counts in its samples. Nor does it swap one that
/// was only partly inherited, which holds for the first generation.
pub fn attrs(probe: AttrFlags) -> [EventAttr; 2] {
    use AttrFlags as F;
    let flags = probe & (F::INHERIT | F::INHERIT_THREAD) | F::DISABLED | F::EXCLUDE_KERNEL | F::EXCLUDE_HV;
    let attr = EventAttr { flags, sample_type: SampleFormat::READ | SampleFormat::TID, ..EventAttr::dummy() };
    let older = optional::without([true; _], &attr);
    [attr, older]
}

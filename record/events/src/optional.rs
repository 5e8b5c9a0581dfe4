//! What is asked for only as long as the kernel has it.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::{AttrFlags, BranchFormat, ReadFormat, SampleFormat};

/// Each takes one feature out of an attr. The newest come first, with the version that added them.
pub const REMOVALS: [fn(&mut EventAttr); 9] = [
    // 6.12
    |attr| {
        if attr.sample_type.contains(SampleFormat::READ) {
            attr.flags -= AttrFlags::INHERIT | AttrFlags::INHERIT_THREAD;
        }
    },
    // 6.0
    |attr| attr.read_format -= ReadFormat::LOST,
    // 5.13
    |attr| attr.flags -= AttrFlags::INHERIT_THREAD,
    // 5.12
    |attr| attr.flags -= AttrFlags::BUILD_ID,
    // 5.12
    |attr| {
        if attr.sample_type.contains(SampleFormat::WEIGHT_STRUCT) {
            attr.sample_type ^= SampleFormat::WEIGHT_STRUCT | SampleFormat::WEIGHT;
        }
    },
    // 5.7
    |attr| attr.branch_sample_type -= BranchFormat::HW_INDEX,
    // 5.1
    |attr| attr.flags -= AttrFlags::KSYMBOL,
    // 4.5
    |attr| attr.branch_sample_type -= BranchFormat::NO_FLAGS | BranchFormat::NO_CYCLES,
    // 3.2
    |attr| attr.flags -= AttrFlags::EXCLUDE_GUEST,
];

/// `attr` without the features that are `dropped`.
pub fn without(dropped: [bool; REMOVALS.len()], attr: &EventAttr) -> EventAttr {
    let mut attr = attr.clone();
    REMOVALS
        .iter()
        .zip(dropped)
        .filter(|(_, is_dropped)| *is_dropped)
        .for_each(|(remove, _)| remove(&mut attr));
    attr
}

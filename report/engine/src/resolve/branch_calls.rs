//! The user's frames in a sample of `--call-graph lbr`, whose branch stack holds the calls that have not
//! returned. The kernel walks frame pointers all the same, in programs that have none.

use perfpipe_common::abi::{BranchFormat, CpuMode, SampleFormat};
use perfpipe_common::{EventAttr, Metadata};

use super::{CodeAddress, Hit, StackEnd, skid};

/// The most calls that any processor keeps.
const MOST_CALLS: usize = 32;

#[inline]
pub fn are_recorded(attr: &EventAttr) -> bool {
    attr.sample_type.contains(SampleFormat::BRANCH_STACK)
        && attr.branch_sample_type.contains(BranchFormat::CALL_STACK)
}

/// How many calls the recorded processor keeps.
#[cold]
pub fn capacity(Metadata { features, .. }: &Metadata) -> usize {
    let pmus =
        features.cpu_pmu_capabilities().into_iter().chain(features.pmu_capabilities().unwrap_or_default());
    let stated = pmus.flat_map(|pmu| pmu.entries).filter(|(name, _)| *name == b"branches");
    let counts = stated.filter_map(|(_, count)| str::from_utf8(count).ok()?.parse().ok());
    counts.filter(|&count| count > 0).max().unwrap_or(MOST_CALLS)
}

/// Appends the callers of the first user frame, which ends `frames`.
pub fn add_callers(hit: &Hit<'_>, capacity: usize, frames: &mut Vec<CodeAddress>) -> StackEnd {
    let (branches, start) = (hit.tail().branches, frames.len());
    let Some(first) = frames.last_mut() else { return StackEnd::Whole };
    let has_run = skid::is_precise(hit) && hit.mode == CpuMode::User;
    if has_run {
        *first = hit.leaf();
    }
    let first = *first;
    let sources = branches.iter().map(|branch| branch.from).take_while(|from| from.0 != 0);
    // These are the calls themselves, and no return addresses.
    frames.extend(sources.filter(|from| from.0 >> 63 == 0).map(|address| CodeAddress { address, ..first }));
    let is_full = frames.len() - start >= capacity;
    // A precise sample of a call is taken when that is on the stack already.
    if has_run && frames.get(start) == Some(&first) {
        frames.remove(start);
    }
    if is_full { StackEnd::BranchLimit } else { StackEnd::Whole }
}

//! Counts the places where trace could not be followed, and says why.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfpipe_common::Tid;
use perfpipe_common::text::printable;
use perfpipe_coresight::Gap;
use perfpipe_engine::model::{BinaryId, MachineId, Model};

use super::memory::{Images, Memory};

/// So many binaries get a line each. The rest are counted.
const BINARIES_LISTED: usize = 5;

#[derive(Debug, Default)]
pub struct Gaps {
    overflows: u64,
    mismatches: BTreeMap<Option<BinaryId>, u64>,
    unreadable: BTreeMap<Option<BinaryId>, (u64, String)>,
    damaged: u64,
    pub cut_instructions: u64,
}

pub fn count(gaps: u64) -> String {
    if gaps == 1 { "1 gap".to_owned() } else { format!("{gaps} gaps") }
}

/// The number that perf has for this kind of error in instruction trace, and a few words.
pub fn describe(gap: Gap) -> (u32, &'static str) {
    match gap {
        Gap::Damaged => (3, "Damaged trace"),
        Gap::NoCode(_) => (5, "No code to read at this address"),
        Gap::OtherCode(_) => (6, "The code does not fit the trace"),
        Gap::Overflow => (7, "The trace unit overflowed"),
    }
}

impl Gaps {
    pub fn note(
        &mut self,
        gap: Gap,
        address: perfpipe_common::VirtAddr,
        memory: &Memory<'_>,
        images: &Images<'_>,
    ) {
        let mapping = memory.mapping(address);
        let binary = mapping.map(|mapping| mapping.binary);
        let reason = || match mapping.map(|mapping| images.read(&mapping, address)) {
            Some(Err(error)) => format!("{error:#}"),
            Some(Ok(_)) => "its code ends there".to_owned(),
            None if memory.thread.machine != MachineId::Host => {
                "it ran at EL1, as a guest or a kernel without VHE does: pass that kernel as --guestvmlinux"
                    .to_owned()
            }
            None if memory.thread.tid == Tid(0) => {
                "the trace names no known thread there: if the kernel lacks \
                CONFIG_PID_IN_CONTEXTIDR, record with cs_etm/contextid=0/"
                    .to_owned()
            }
            None => "the recording has no map for it".to_owned(),
        };
        match gap {
            Gap::Overflow => self.overflows += 1,
            Gap::Damaged => self.damaged += 1,
            Gap::OtherCode(_) => *self.mismatches.entry(binary).or_default() += 1,
            Gap::NoCode(_) => self.unreadable.entry(binary).or_insert_with(|| (0, reason())).0 += 1,
        }
    }

    pub fn warnings(&self, model: &Model) -> Vec<String> {
        let path = |binary: &Option<BinaryId>| {
            binary.map_or("[unknown]".into(), |id| printable(&model.binary(id).path))
        };
        let unreadable = self.unreadable.iter().map(|(binary, (gaps, reason))| {
            (*gaps, format!("for want of the code of {}: {reason}", path(binary)))
        });
        let mismatches = self.mismatches.iter().map(|(binary, gaps)| {
            (
                *gaps,
                format!(
                    "where it does not fit the code of {}: use the file that ran, with --symfs or --vmlinux",
                    path(binary)
                ),
            )
        });
        let mut causes: Vec<_> = unreadable.chain(mismatches).collect();
        causes.sort_by_key(|cause| Reverse(cause.0));
        let rest = causes.split_off(causes.len().min(BINARIES_LISTED));
        causes.extend([
            (
                rest.iter().map(|cause| cause.0).sum(),
                format!("in {} more binaries: `script --itrace=be` lists them", rest.len()),
            ),
            (self.overflows, "where a trace unit overflowed: narrow it with --filter".to_owned()),
            (self.damaged, "where it is damaged, or its code is not the one that ran".to_owned()),
        ]);
        let lines = causes
            .into_iter()
            .filter(|cause| cause.0 > 0)
            .map(|(gaps, cause)| format!("the trace has {} {cause}", count(gaps)));
        let cut = self.cut_instructions;
        lines.chain((cut > 0).then(|| format!("as in perf, {cut} instructions at the very ends of timestamped trace were left out: --itrace=Z keeps them"))).collect()
    }
}

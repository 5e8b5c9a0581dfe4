//! The unwind rules of a process's code, as the workers cache them.

use std::fs;

use foldhash::HashMap;
use perfpipe_common::{Pid, VirtAddr};
use perfpipe_unwind::{Architecture, CallSite, Code, Found, Scratch};

use super::{AddressCache, CodeAddress, Library, Place, SharedCache};
use crate::index::Index;
use crate::model::SpaceId;

/// A worker that holds more starts again, so that an endless pipe needs no endless memory.
const MOST_SPACES: usize = 1 << 18;
/// The cache's numbers for code that has no rule. The others are positions in the list of rules.
const UNMAPPED: u32 = u32::MAX;
const NO_RULE: u32 = u32::MAX - 1;

/// What one worker has found out besides the rules that all share.
#[derive(Debug, Default)]
pub struct Rules {
    call_sites: AddressCache,
    /// One more than each size, or 0.
    frame_sizes: AddressCache,
    scratch: Scratch,
    careless_jits: HashMap<SpaceId, bool>,
}

impl Rules {
    /// The code of the process that `first`, a sample's first user frame, belongs to.
    pub fn of_process<'a>(
        &'a mut self,
        first: CodeAddress,
        architecture: Architecture,
        (pid, index): (Pid, &'a Index),
        library: &'a Library,
    ) -> impl Code + 'a {
        if self.careless_jits.len() > MOST_SPACES {
            *self = Rules::default();
        }
        ProcessCode { rules: self, cache: &library.rules.cache, first, architecture, pid, index, library }
    }
}

/// The code of one process at one moment.
struct ProcessCode<'a> {
    rules: &'a mut Rules,
    cache: &'a SharedCache,
    first: CodeAddress,
    architecture: Architecture,
    pid: Pid,
    index: &'a Index,
    library: &'a Library,
}

impl Code for ProcessCode<'_> {
    #[inline]
    fn find(&mut self, address: VirtAddr, is_return: bool) -> Found<'_> {
        let (cache, list, scratch) = (self.cache, &self.library.rules.list, &mut self.rules.scratch);
        let work_out = |place: Place| match self.library.unwind_rule(
            &self.index.model,
            place,
            self.architecture,
            scratch,
        ) {
            None if place.binary.is_none() => UNMAPPED,
            None => NO_RULE,
            Some(rule) => list.intern(rule),
        };
        match cache.get(CodeAddress { address, is_return, ..self.first }, &self.index.model, work_out) {
            UNMAPPED => Found::Unmapped,
            // Not cached, because one place in a file can be mapped as code and as data.
            NO_RULE if self.index.model.mapping(self.first.space, address).is_some_and(|map| map.is_data) => {
                Found::Unmapped
            }
            NO_RULE => Found::NoRule,
            position => Found::Rule(list.get(position)),
        }
    }

    fn frame_size(&mut self, address: VirtAddr, is_return: bool) -> Option<u64> {
        let work_out = |place: Place| {
            let (image, tables, at) =
                self.library.frame_tables(&self.index.model, place, self.architecture)?;
            u32::try_from(tables.frame_size(image, at, is_return)? + 1).ok()
        };
        let code = CodeAddress { address, is_return, ..self.first };
        u64::from(self.rules.frame_sizes.get(code, &self.index.model, |place| work_out(place).unwrap_or(0)))
            .checked_sub(1)
    }

    fn has_careless_jit(&mut self) -> bool {
        let (space, index) = (self.first.space, self.index);
        let look = || index.model.runs_hotspot(space) && !was_told_to_keep_frame_pointers(self.pid, index);
        *self.rules.careless_jits.entry(space).or_insert_with(look)
    }

    fn call_before(&mut self, address: VirtAddr) -> CallSite {
        // Not cached, for the same reason. Most words on a stack end here, and no file of data is loaded for one.
        if self.index.model.mapping(self.first.space, address).is_none_or(|map| map.is_data) {
            return CallSite::Unreadable;
        }
        let Rules { call_sites, scratch, .. } = self.rules;
        let work_out = |place: Place| {
            let tables = self.library.frame_tables(&self.index.model, place, self.architecture);
            tables.map_or(CallSite::Unreadable, |(image, tables, at)| tables.call_before(image, at, scratch))
                as u32
        };
        CallSite::ALL[call_sites.get(
            CodeAddress { address, is_return: true, ..self.first },
            &self.index.model,
            work_out,
        ) as usize]
    }
}

/// By the command line and the environment of a JVM that still runs, and else by the command of the recording.
fn was_told_to_keep_frame_pointers(pid: Pid, index: &Index) -> bool {
    let words = if index.model.is_recording() {
        ["cmdline", "environ"]
            .map(|file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
            .concat()
    } else {
        index.metadata.features.command_line().unwrap_or_default().concat()
    };
    memchr::memmem::find(&words, b"-XX:+PreserveFramePointer").is_some()
}

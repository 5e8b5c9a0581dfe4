//! The unwind rules of a process's code, as one worker caches them.

use perfpipe_common::VirtAddr;
use perfpipe_unwind::{Architecture, CallSite, Code, Found, Rule, Scratch};

use super::{AddressCache, CodeAddress, Library, Place};
use crate::model::Model;

/// A worker that holds more starts again, so that an endless pipe needs no endless memory.
const MOST_RULES: usize = 1 << 18;
/// The cache's numbers for code that has no rule. The others are positions in the list of rules.
const UNMAPPED: u32 = u32::MAX;
const NO_RULE: u32 = u32::MAX - 1;

/// The rules that a worker has met, for all processes.
#[derive(Debug, Default)]
pub struct Rules {
    cache: AddressCache,
    call_sites: AddressCache,
    list: Vec<Rule>,
    scratch: Scratch,
}

impl Rules {
    /// The code of the process that `first`, a sample's first user frame, belongs to.
    pub fn of_process<'a>(
        &'a mut self,
        first: CodeAddress,
        architecture: Architecture,
        model: &'a Model,
        library: &'a Library,
    ) -> impl Code + 'a {
        if self.list.len() > MOST_RULES {
            *self = Rules::default();
        }
        ProcessCode { rules: self, first, architecture, model, library }
    }
}

/// The code of one process at one moment.
struct ProcessCode<'a> {
    rules: &'a mut Rules,
    first: CodeAddress,
    architecture: Architecture,
    model: &'a Model,
    library: &'a Library,
}

impl Code for ProcessCode<'_> {
    #[inline]
    fn find(&mut self, address: VirtAddr, is_return: bool) -> Found<'_> {
        let Rules { cache, list, scratch, .. } = self.rules;
        let work_out =
            |place: Place| match self.library.unwind_rule(self.model, place, self.architecture, scratch) {
                None if place.binary.is_none() => UNMAPPED,
                None => NO_RULE,
                Some(rule) => {
                    list.push(rule);
                    list.len() as u32 - 1
                }
            };
        match cache.get(CodeAddress { address, is_return, ..self.first }, self.model, work_out) {
            UNMAPPED => Found::Unmapped,
            // Not cached, because one place in a file can be mapped as code and as data.
            NO_RULE if self.model.mapping(self.first.space, address).is_some_and(|map| map.is_data) => {
                Found::Unmapped
            }
            NO_RULE => Found::NoRule,
            position => Found::Rule(&list[position as usize]),
        }
    }

    fn call_before(&mut self, address: VirtAddr) -> CallSite {
        // Not cached, for the same reason. Most words on a stack end here, and no file of data is loaded for one.
        if self.model.mapping(self.first.space, address).is_none_or(|map| map.is_data) {
            return CallSite::Unreadable;
        }
        let Rules { call_sites, scratch, .. } = self.rules;
        let work_out = |place: Place| {
            let tables = self.library.frame_tables(self.model, place, self.architecture);
            tables.map_or(CallSite::Unreadable, |(image, tables, at)| tables.call_before(image, at, scratch))
                as u32
        };
        CallSite::ALL[call_sites.get(
            CodeAddress { address, is_return: true, ..self.first },
            self.model,
            work_out,
        ) as usize]
    }
}

//! Looks past the locking functions in a callchain, and names the locks that are variables of the kernel.

use std::ops::Range;

use foldhash::HashMap;
use perfpipe_common::VirtAddr;
use perfpipe_engine::model::{BinaryId, Moment};
use perfpipe_engine::{Frame, Interner, StackId};
use perfpipe_symbols::LinkAddr;

use super::flags::{Flags, words};
use crate::{Names, Site};

/// The kernel links the functions that spin, and those that sleep, between these symbols.
const LOCKING_TEXT: [(&str, &str); 2] =
    [("__lock_text_start", "__lock_text_end"), ("__sched_text_start", "__sched_text_end")];
/// Parts of the names of locking functions that lie elsewhere, and of the tracepoint's own.
const LOCKING_NAMES: [&str; 4] =
    ["contention_begin", "_lock_slowpath", "do_raw_spin_lock", "do_raw_write_lock"];

/// What a callchain means for the table.
#[derive(Clone, Copy)]
pub struct Route {
    /// The same for callchains whose kernel frames differ only in skipped ones.
    pub id: u32,
    /// The caller's position in the callchain.
    pub caller: Option<usize>,
    pub passes_filter: bool,
}

#[derive(Default)]
pub struct Callers {
    locking_text: HashMap<BinaryId, Vec<Range<LinkAddr>>>,
    routes: HashMap<StackId, Route>,
    ids: Interner<Box<[Frame]>>,
}

impl Callers {
    pub fn route(&mut self, stack: StackId, flags: &Flags, names: &Names<'_>) -> Route {
        if let Some(&route) = self.routes.get(&stack) {
            return route;
        }
        let sites = names.sites(stack).enumerate().filter(|(_, site)| site.is_kernel());
        let is_wanted = |name: &str| words(&flags.callstack_filter).any(|part| name.contains(part));
        let passes_filter =
            !flags.filters_by_function() || sites.clone().any(|(_, site)| site.name().is_some_and(is_wanted));
        let kept: Vec<_> = sites
            .filter(|(depth, site)| *depth >= flags.stack_skip && !self.is_locking(site, names))
            .collect();
        let id = self.ids.intern(kept.iter().map(|(_, site)| site.frame.clone()).collect());
        let route = Route { id, caller: kept.first().map(|&(depth, _)| depth), passes_filter };
        self.routes.insert(stack, route);
        route
    }

    fn is_locking(&mut self, site: &Site<'_>, names: &Names<'_>) -> bool {
        let (Some(binary), Some(name)) = (site.frame.binary(), site.name()) else {
            return false;
        };
        let text = self.locking_text.entry(binary).or_insert_with(|| {
            let address = |name| names.library.address_of(binary, name);
            LOCKING_TEXT.iter().filter_map(|&(start, end)| Some(address(start)?..address(end)?)).collect()
        });
        text.iter().any(|text| text.contains(&LinkAddr(site.frame.address)))
            || LOCKING_NAMES.iter().any(|part| name.contains(part))
    }
}

/// The variable that is the lock, or holds it. Most locks are in allocated memory, and have none.
pub fn variable_at(lock: VirtAddr, moment: Moment, names: &Names<'_>) -> Option<String> {
    let (name, into) = names.kernel_symbol(lock, moment)?;
    // A kernel that lists no variables still lists the linker's marks, which would claim everything after them.
    (into == 0 || !name.starts_with('_')).then_some(name)
}

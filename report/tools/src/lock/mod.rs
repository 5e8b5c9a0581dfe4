//! `lock contention`: how often and how long the kernel's locks were waited for.

mod callers;
mod events;
mod flags;
mod kinds;
mod table;
mod waits;

use anyhow::Result;
use callers::{Callers, variable_at};
use events::{Begin, LockDecoder, LockEvent};
pub use flags::Flags;
use flags::{Grouping, words};
use foldhash::HashMap;
use kinds::LockKind;
use perfpipe_common::{Metadata, Pid, Tid, VirtAddr};
use perfpipe_engine::StackId;
use perfpipe_engine::model::{Moment, ThreadName};
use table::Table;
use waits::Waits;

use crate::{Analysis, Durations, Events, Names, Occurrence, Output, Warnings, What};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Caller { route: u32, user_frames: u64, kind: &'static str },
    Thread(Pid, Tid),
    Lock(VirtAddr, &'static str),
}

/// The waits that share a [`Key`].
#[derive(Clone, Copy)]
struct Row {
    key: Key,
    /// Of the first wait.
    moment: Moment,
    stack: StackId,
    caller: Option<usize>,
    /// Of the last wait.
    thread: ThreadName,
    begun: u64,
    /// Those that have ended.
    waits: Durations,
}

/// A word of `--lock-filter`.
struct WantedLock {
    word: String,
    address: Option<VirtAddr>,
    was_met: bool,
}

/// Sorts waits into rows, which stay in the order of their first waits.
struct Rows<'a> {
    flags: &'a Flags,
    /// Empty for all.
    kinds: Vec<LockKind>,
    wanted: Vec<WantedLock>,
    callers: Callers,
    positions: HashMap<Key, usize>,
    rows: Vec<Row>,
}

impl Rows<'_> {
    fn count(
        &mut self,
        at: &Occurrence<LockEvent>,
        lock: VirtAddr,
        begin: Begin,
        names: &Names<'_>,
    ) -> Option<usize> {
        let Begin { kind, user_frames, .. } = begin;
        let route = self.callers.route(at.stack, self.flags, names);
        let is_of_kind = self.kinds.is_empty() || self.kinds.contains(&kind);
        if !(self.is_wanted(lock, at.moment, names) && is_of_kind && route.passes_filter) {
            return None;
        }
        let key = match self.flags.grouping() {
            Grouping::Caller => Key::Caller { route: route.id, user_frames, kind: kind.name() },
            Grouping::Thread => Key::Thread(at.pid, at.tid),
            Grouping::Lock => Key::Lock(lock, kind.family()),
        };
        let position = *self.positions.entry(key).or_insert_with(|| {
            let (moment, stack, caller, waits) = (at.moment, at.stack, route.caller, Durations::default());
            self.rows.push(Row { key, moment, stack, caller, thread: at.name, begun: 0, waits });
            self.rows.len() - 1
        });
        let row = &mut self.rows[position];
        (row.begun, row.thread) = (row.begun + 1, at.name);
        Some(position)
    }

    fn is_wanted(&mut self, lock: VirtAddr, moment: Moment, names: &Names<'_>) -> bool {
        let has_names = self.wanted.iter().any(|wanted| wanted.address.is_none());
        let name = has_names.then(|| variable_at(lock, moment, names)).flatten();
        let mut is_wanted = self.wanted.is_empty();
        for wanted in &mut self.wanted {
            if wanted.address == Some(lock) || name.as_ref() == Some(&wanted.word) {
                (wanted.was_met, is_wanted) = (true, true);
            }
        }
        is_wanted
    }
}

/// `lock contention`: who waited for the kernel's locks, and for how long.
pub struct Contention<'a> {
    waits: Waits,
    rows: Rows<'a>,
    max_stack: usize,
    has_heading: bool,
}

impl<'a> Contention<'a> {
    /// It looks at `max_stack` frames of a callchain, and fails for a flag that is not valid.
    pub fn new(flags: &'a Flags, max_stack: usize, has_heading: bool) -> Result<Self> {
        let wanted = words(&flags.lock_filter).map(|word| {
            let address = u64::from_str_radix(word.trim_start_matches("0x"), 16).ok().map(VirtAddr);
            WantedLock { word: word.to_owned(), address, was_met: false }
        });
        let rows = Rows {
            wanted: wanted.collect(),
            flags,
            kinds: flags.kinds()?,
            callers: Callers::default(),
            positions: HashMap::default(),
            rows: Vec::new(),
        };
        Ok(Contention { waits: Waits::default(), rows, max_stack, has_heading })
    }
}

impl Analysis for Contention<'_> {
    type Decoder = LockDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<LockDecoder> {
        LockDecoder::new(metadata, self.rows.flags, self.max_stack)
    }

    fn consume(&mut self, run: Events<'_, LockEvent>, names: &Names<'_>, _: &mut Output<'_>) -> Result<()> {
        for at in run {
            match &at.what {
                What::Event(event @ LockEvent { begin: Some(begin), lock, .. }) => {
                    self.waits.begin(at, event, begin.kind, || self.rows.count(at, *lock, *begin, names));
                }
                What::Event(event) => {
                    if let Some((row, wait)) = self.waits.end(at, event) {
                        self.rows.rows[row].waits.add(wait);
                    }
                }
                What::Lost(count) => self.waits.lose(at.cpu, *count),
            }
        }
        Ok(())
    }

    fn finish(self, warnings: &mut Warnings, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        let (unpaired, Rows { flags, kinds, wanted, rows, .. }) = (self.waits.finish(), self.rows);
        for WantedLock { word, was_met, .. } in &wanted {
            let word = word.escape_debug();
            warnings.add_if(!was_met, &format!("nothing waited for the lock `{word}`: -l lists the locks"));
        }
        let is_filtered = !(kinds.is_empty() && wanted.is_empty()) || flags.filters_by_function();
        warnings.add_if(
            rows.is_empty() && wanted.iter().all(|wanted| wanted.was_met),
            if is_filtered { "no wait passes the filters" } else { "no lock was contended" },
        );
        warnings.count(unpaired.begins_without_end, "waits have no end in the recording, and add no time");
        warnings.count(unpaired.ends_without_begin, "waits have no begin in the recording, and are left out");
        Ok(Table::new(rows, flags, names).write(self.has_heading, unpaired, warnings, out)?)
    }
}

//! `lock contention`: how often and how long the kernel's locks were waited for.

mod callers;
mod events;
mod kinds;
mod table;
mod waits;

use std::io::Write;

use anyhow::Result;
use callers::{Callers, variable_at};
use events::{Begin, LockDecoder, LockEvent};
use foldhash::HashMap;
pub use kinds::LockKind;
use perfpipe_common::{Metadata, Pid, Tid, VirtAddr};
use perfpipe_engine::model::{Moment, ThreadName};
pub use table::{Column, Layout, Style};
use waits::Waits;

use super::{Analysis, Events, Names, Occurrence, What};
use perfpipe_engine::StackId;

/// What makes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The function that asked for the lock.
    Caller,
    /// The thread that waited.
    Thread,
    /// The lock itself.
    Lock,
}

/// An empty filter passes everything.
#[derive(Debug)]
pub struct Options {
    /// What makes a row.
    pub grouping: Grouping,
    /// How many frames of a callchain are looked at.
    pub max_stack: usize,
    /// So many frames are passed over before the caller is looked for.
    pub stack_skip: usize,
    /// Whether each caller's row shows its callchain.
    pub callchains: bool,
    /// Only locks of these kinds count. Empty for all.
    pub kinds: Vec<LockKind>,
    /// Addresses in hexadecimal, and names of variables.
    pub locks: Vec<String>,
    /// Parts of names, one of which a kernel frame must have.
    pub functions: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Caller { route: u32, user_frames: u64, kind: &'static str },
    Thread(Pid, Tid),
    Lock(VirtAddr, &'static str),
}

/// The waits that share a [`Key`]. Times are in nanoseconds.
struct Row {
    key: Key,
    /// Of the first wait.
    moment: Moment,
    stack: StackId,
    caller: Option<usize>,
    /// Of the last wait.
    thread: ThreadName,
    begun: u64,
    ended: u64,
    total: u64,
    longest: u64,
    shortest: u64,
}

impl Row {
    fn add(&mut self, wait: u64) {
        self.shortest = if self.ended == 0 { wait } else { self.shortest.min(wait) };
        self.longest = self.longest.max(wait);
        self.total = self.total.saturating_add(wait);
        self.ended += 1;
    }
}

/// A word of `--lock-filter`.
struct WantedLock {
    word: String,
    address: Option<VirtAddr>,
    was_met: bool,
}

/// Sorts waits into rows, which stay in the order of their first waits.
struct Rows {
    options: Options,
    wanted: Vec<WantedLock>,
    callers: Callers,
    positions: HashMap<Key, usize>,
    rows: Vec<Row>,
}

impl Rows {
    fn count(
        &mut self,
        at: &Occurrence<LockEvent>,
        lock: VirtAddr,
        begin: Begin,
        names: &Names<'_>,
    ) -> Option<usize> {
        let Begin { kind, user_frames, .. } = begin;
        let route = self.callers.route(at.stack, &self.options, names);
        let is_of_kind = self.options.kinds.is_empty() || self.options.kinds.contains(&kind);
        if !(self.is_wanted(lock, at.moment, names) && is_of_kind && route.passes_filter) {
            return None;
        }
        let key = match self.options.grouping {
            Grouping::Caller => Key::Caller { route: route.id, user_frames, kind: kind.name() },
            Grouping::Thread => Key::Thread(at.pid, at.tid),
            Grouping::Lock => Key::Lock(lock, kind.family()),
        };
        let position = *self.positions.entry(key).or_insert_with(|| {
            self.rows.push(Row {
                key,
                moment: at.moment,
                stack: at.stack,
                caller: route.caller,
                thread: at.name,
                begun: 0,
                ended: 0,
                total: 0,
                longest: 0,
                shortest: 0,
            });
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
    rows: Rows,
    layout: Layout,
    out: &'a mut (dyn Write + Send),
}

impl<'a> Contention<'a> {
    /// It writes to `out` at the end.
    pub fn new(options: Options, layout: Layout, out: &'a mut (dyn Write + Send)) -> Contention<'a> {
        let wanted = options.locks.iter().map(|word| {
            let address = u64::from_str_radix(word.trim_start_matches("0x"), 16).ok().map(VirtAddr);
            WantedLock { word: word.clone(), address, was_met: false }
        });
        let rows = Rows {
            wanted: wanted.collect(),
            options,
            callers: Callers::default(),
            positions: HashMap::default(),
            rows: Vec::new(),
        };
        Contention { waits: Waits::default(), rows, layout, out }
    }
}

impl Analysis for Contention<'_> {
    type Decoder = LockDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<LockDecoder> {
        LockDecoder::new(metadata, &self.rows.options)
    }

    fn consume(&mut self, run: Events<'_, LockEvent>, names: &Names<'_>) -> Result<()> {
        for at in run {
            match &at.what {
                What::Event(event @ LockEvent { begin: Some(begin), lock, .. }) => {
                    self.waits.begin(at, event, begin.kind, || self.rows.count(at, *lock, *begin, names));
                }
                What::Event(event) => {
                    if let Some((row, wait)) = self.waits.end(at, event) {
                        self.rows.rows[row].add(wait);
                    }
                }
                What::Lost(count) => self.waits.lose(at.cpu, *count),
            }
        }
        Ok(())
    }

    fn finish(self, warnings: &[String], names: &Names<'_>) -> Result<Vec<String>> {
        let (unpaired, Rows { options, wanted, mut rows, .. }) = (self.waits.finish(), self.rows);
        let unmet = wanted.iter().filter(|wanted| !wanted.was_met);
        let mut own: Vec<_> = unmet
            .map(|wanted| {
                format!("nothing waited for the lock `{}`: -l lists the locks", wanted.word.escape_debug())
            })
            .collect();
        let is_filtered = !(options.kinds.is_empty() && wanted.is_empty() && options.functions.is_empty());
        if rows.is_empty() && own.is_empty() {
            own.push(
                if is_filtered { "no wait passes the filters" } else { "no lock was contended" }.to_owned(),
            );
        }
        for (count, what) in [
            (unpaired.begins_without_end, "waits have no end in the recording, and add no time"),
            (unpaired.ends_without_begin, "waits have no begin in the recording, and are left out"),
        ] {
            own.extend((count > 0).then(|| format!("{count} {what}")));
        }
        rows.retain(|row| row.ended > 0);
        self.layout.write(rows, &options, unpaired, &[warnings, &own].concat(), names, self.out)?;
        Ok(own)
    }
}

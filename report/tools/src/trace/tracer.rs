//! Pairs each return with its call, and decides what is shown.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use foldhash::HashMap;
use perfpipe_common::tracepoints::Tracepoints;
use perfpipe_common::{EventIndex, Metadata, Tid, Timestamp};
use perfpipe_engine::model::{Moment, SpaceId, ThreadId};
use perfpipe_engine::tracepoints::{FunctionNames, Printers, TracepointSample};
use perfpipe_engine::{Frame, Place, StackId};

use super::abi::{Abi, Call, CallNumber, Returns};
use super::events::{Event, EventDecoder, EventKind};
use super::line::{Entry, Line, Origin, Outcome, Subject};
use super::show::SummaryMode;
use super::summary::{self, Tally};
use super::{Options, json, text};
use crate::analysis::DETAIL;
use crate::{Analysis, Events, Names, Occurrence, Output, Site, Warnings, What};

const BUFFER: usize = 64 << 10;

/// `trace`: pairs the start of each system call with its end, and writes a line for it.
pub struct Tracer<'a> {
    options: &'a Options,
    /// Whole lines, so that a command that shares the stream cannot come between the parts of one.
    buffer: Vec<u8>,
    /// Called when `--max-events` is reached.
    stop: &'a (dyn Fn() + Sync),
    is_done: Arc<AtomicBool>,
    shown: u64,
    abi: Abi,
    tracepoints: Tracepoints,
    printers: Printers,
    functions: FunctionNames,
    start: Option<Timestamp>,
    threads: HashMap<Tid, Thread>,
    /// The calls that have not returned.
    entries: HashMap<Tid, Entry>,
    /// The thread that entered a call last.
    latest: Option<Tid>,
    tallies: Vec<Tally>,
    fault_sites: HashMap<Place, Rc<[Frame]>>,
    events: u64,
    missing_starts: u64,
    missing_returns: u64,
    has_met_compat: bool,
}

#[derive(Clone, Copy)]
struct Thread {
    id: Option<ThreadId>,
    /// The maps by which `abi` was judged.
    space: SpaceId,
    abi: Abi,
    tally: usize,
}

impl<'a> Tracer<'a> {
    /// It calls `stop` when it has shown enough.
    pub fn new(options: &'a Options, stop: &'a (dyn Fn() + Sync)) -> Self {
        Tracer {
            options,
            buffer: Vec::new(),
            stop,
            is_done: Arc::default(),
            shown: 0,
            abi: Abi::Unknown,
            tracepoints: Tracepoints::default(),
            printers: Printers::default(),
            functions: FunctionNames::default(),
            start: options.show.time.then_some(Timestamp(0)),
            threads: HashMap::default(),
            entries: HashMap::default(),
            latest: None,
            tallies: vec![Tally::default()],
            fault_sites: HashMap::default(),
            events: 0,
            missing_starts: 0,
            missing_returns: 0,
            has_met_compat: false,
        }
    }

    fn thread(&mut self, tid: Tid, event: &Event, names: &Names<'_>) -> Thread {
        let known =
            self.threads.get(&tid).copied().filter(|known| known.id.is_none() || known.id == event.thread);
        if let Some(known) = known.filter(|known| known.id == event.thread && known.space == event.space) {
            return known;
        }
        let tally = known.map(|known| known.tally).unwrap_or_else(|| {
            // The id may have been another thread's.
            self.abandon(tid, names);
            if self.options.show.has_summary() && self.options.show.summary_mode == SummaryMode::Thread {
                self.tallies.push(Tally::default());
            }
            self.tallies.len() - 1
        });
        let abi = if names.model.is_32_bit(event.space) { self.abi.compat() } else { self.abi };
        self.has_met_compat |= abi != self.abi;
        let thread = Thread { id: event.thread, space: event.space, abi, tally };
        self.threads.insert(tid, thread);
        thread
    }

    fn follow(&mut self, origin: Origin, event: &Event, moment: Moment, stack: StackId, names: &Names<'_>) {
        let thread = self.thread(origin.tid, event, names);
        match &event.kind {
            // A return from a signal handler has no number any more, nor has a call that seccomp refused.
            EventKind::Enter(CallNumber(..0), _) | EventKind::Exit(CallNumber(..0), _) => self.events += 1,
            EventKind::Enter(number, registers) => {
                let (call, registers) = (thread.abi.call(*number), registers.clone());
                self.enter(thread, Entry { origin, call, registers, is_announced: false }, names);
            }
            &EventKind::Exit(number, result) => self.leave(thread, origin, number, result, stack, names),
            &EventKind::Fault { kind, code, address } => {
                self.count(thread, origin).add_fault(kind);
                if let Some(frames) = self.frames(stack, false, names) {
                    let look_up =
                        || names.scene.map(|scene| scene.frames_at(code, DETAIL)).unwrap_or_default().into();
                    let at_code = self.fault_sites.entry(code).or_insert_with(look_up).clone();
                    let Some(code) = &names.site(at_code.iter()) else { return };
                    let mapping = address.and_then(|address| names.model.mapping(event.space, address));
                    let subject = Subject::Fault { kind, code, address, mapping };
                    self.show(&Line { origin, subject, frames: &frames }, names);
                }
            }
            EventKind::Other(index, raw) => {
                self.count(thread, origin);
                let Some(frames) = self.frames(stack, false, names) else { return };
                self.announce(names);
                let (fields, tracepoints) =
                    (self.fields(*index, raw, moment, names), std::mem::take(&mut self.tracepoints));
                if let Some(tracepoint) = tracepoints.get(&names.metadata.events[*index].attr) {
                    let subject = Subject::Tracepoint { tracepoint, fields: &fields };
                    self.show(&Line { origin, subject, frames: &frames }, names);
                }
                self.tracepoints = tracepoints;
            }
        }
    }

    fn fields(&mut self, event: EventIndex, raw: &[u8], moment: Moment, names: &Names<'_>) -> Vec<u8> {
        let mut fields = Vec::new();
        let Some(printer) = self.printers.get(event) else { return fields };
        let space = names.kernel_at(moment);
        let mut kernel = self.printers.kernel(names.model, space, names.library, &mut self.functions);
        if self.options.is_json {
            TracepointSample { printer, raw, kernel }.write_json(&mut fields);
        } else {
            printer.write(raw, &mut kernel, &mut fields);
        }
        fields
    }

    fn count(&mut self, thread: Thread, origin: Origin) -> &mut Tally {
        self.start.get_or_insert(origin.time);
        self.events += 1;
        let tally = &mut self.tallies[thread.tally];
        (tally.origin, tally.events) = (Some(origin), tally.events + 1);
        tally
    }

    fn enter(&mut self, thread: Thread, entry: Entry, names: &Names<'_>) {
        let tid = entry.origin.tid;
        self.abandon(tid, names);
        if self.options.selector.admits(entry.call) {
            self.count(thread, entry.origin);
            self.announce(names);
            if entry.call.returns() == Returns::Never {
                return self.show_unfinished(&entry, names);
            }
            self.latest = Some(tid);
        }
        // Also one that is not shown, since an exec may return under another name.
        self.entries.insert(tid, entry);
    }

    fn leave(
        &mut self,
        thread: Thread,
        origin: Origin,
        number: CallNumber,
        result: i64,
        stack: StackId,
        names: &Names<'_>,
    ) {
        let own = thread.abi.call(number);
        let entry = self.take_entry(origin, own, result, names);
        let call = entry.as_ref().map_or(own, |entry| entry.call);
        if !self.options.selector.admits(call) || call.returns() == Returns::Never {
            return;
        }
        // A new thread, and a command that is traced from its exec on, begin inside a call.
        let is_birth = result == 0 && matches!(call.returns(), Returns::Twice | Returns::Elsewhere);
        self.missing_starts += u64::from(entry.is_none() && !is_birth);
        let duration = entry.as_ref().map(|entry| origin.time.0.saturating_sub(entry.origin.time.0));
        let (outcome, options) = (Outcome::of(call, result), self.options);
        let tally = self.count(thread, origin);
        if options.show.has_summary() {
            tally.add_call(call, duration, outcome);
        }
        let is_wanted =
            options.show.least_duration().is_none_or(|least| duration.is_some_and(|own| own >= least))
                && (!options.show.failure || matches!(outcome, Outcome::Error(_)));
        if is_wanted && let Some(frames) = self.frames(stack, options.hides_kernel_frames, names) {
            let subject = Subject::Return { call, entry: entry.as_ref(), duration, outcome };
            self.show(&Line { origin, subject, frames: &frames }, names);
        }
    }

    fn take_entry(&mut self, origin: Origin, call: Call, result: i64, names: &Names<'_>) -> Option<Entry> {
        let is_exec = |call: Call| call.returns() == Returns::Elsewhere;
        let has_become_another = result == 0 && is_exec(call);
        let fits =
            |entry: &Entry| entry.call.number == call.number || (has_become_another && is_exec(entry.call));
        if self.entries.get(&origin.tid).is_some_and(fits) {
            return self.entries.remove(&origin.tid);
        }
        self.abandon(origin.tid, names);
        if !has_become_another {
            return None;
        }
        // Whichever thread called exec, it returns under the id of the first.
        let callers =
            self.entries.values().filter(|entry| entry.origin.pid == origin.pid && is_exec(entry.call));
        let caller = callers.map(|entry| entry.origin.tid).min()?;
        self.entries.remove(&caller)
    }

    /// Gives up waiting for a thread's return.
    fn abandon(&mut self, tid: Tid, names: &Names<'_>) {
        let Some(entry) = self.entries.remove(&tid) else { return };
        if self.options.selector.admits(entry.call) {
            self.missing_returns += 1;
            self.show_unfinished(&entry, names);
        }
    }

    fn abandon_all(&mut self, names: &Names<'_>) {
        let mut open: Vec<_> = self.entries.iter().map(|(&tid, entry)| (entry.origin.time, tid)).collect();
        open.sort_unstable();
        open.into_iter().for_each(|(_, tid)| self.abandon(tid, names));
    }

    /// Shows the latest call, if it is still going on, before something that happened meanwhile.
    fn announce(&mut self, names: &Names<'_>) {
        let Some(mut entry) = self.latest.take().and_then(|tid| self.entries.remove(&tid)) else { return };
        if self.options.selector.admits(entry.call) && self.shows_unfinished() && !self.options.is_json {
            self.show_unfinished(&entry, names);
            entry.is_announced = true;
        }
        self.entries.insert(entry.origin.tid, entry);
    }

    /// These filters judge a call by its return.
    fn shows_unfinished(&self) -> bool {
        self.options.show.least_duration().is_none()
            && !self.options.show.failure
            && self.options.min_stack == 0
    }

    fn show_unfinished(&mut self, entry: &Entry, names: &Names<'_>) {
        if self.shows_unfinished() && !entry.is_announced {
            let subject = Subject::Unfinished(entry);
            self.show(&Line { origin: entry.origin, subject, frames: &[] }, names);
        }
    }

    /// `None` if the event is not to be shown.
    fn frames<'n>(&self, stack: StackId, hides_kernel: bool, names: &Names<'n>) -> Option<Vec<Site<'n>>> {
        let sites = names.sites(stack).filter(|site| !(hides_kernel && site.is_kernel()));
        let frames: Vec<Site<'n>> = sites.take(self.options.max_stack).collect();
        (self.options.show.has_lines() && frames.len() >= self.options.min_stack).then_some(frames)
    }

    fn show(&mut self, line: &Line<'_>, names: &Names<'_>) {
        if !self.options.show.has_lines() || self.is_full() {
            return;
        }
        if self.options.is_json {
            json::line(line, self.shown == 0, names, &mut self.buffer);
        } else {
            text::line(line, self.start.unwrap_or(line.origin.time), self.options, names, &mut self.buffer);
        }
        self.shown += 1;
        if self.is_full() {
            self.is_done.store(true, Ordering::Relaxed);
            (self.stop)();
        }
    }

    fn is_full(&self) -> bool {
        self.options.show.max_events.is_some_and(|most| self.shown >= most.get())
    }

    fn flush(&mut self, out: &mut Output<'_>) -> Result<()> {
        let written = out.sink.write_all(&self.buffer);
        self.buffer.clear();
        written.context("cannot write the trace")
    }

    fn warn(&self, warnings: &mut Warnings) {
        let calls = |count: u64| format!("{count} system call{}", if count == 1 { "" } else { "s" });
        let (starts, returns) = (calls(self.missing_starts), calls(self.missing_returns));
        warnings.add_if(
            self.missing_starts > 0,
            &format!("the start of {starts} was not seen, or came before a loss: no time is counted"),
        );
        warnings.add_if(
            self.missing_returns > 0,
            &format!("the return of {returns} was not seen: no call is counted"),
        );
        warnings.add_if(
            self.abi == Abi::Unknown,
            "the system calls of this architecture are not known, so they have numbers",
        );
        warnings.add_if(
            self.has_met_compat && self.options.is_live && self.options.selector.drops_by_native_number(),
            "in 32-bit programs, `-e !` also hid the calls that have the same numbers: name those to show",
        );
    }
}

impl<'a> Analysis for Tracer<'a> {
    type Decoder = EventDecoder<'a>;

    fn decoder(&mut self, metadata: &Metadata) -> Result<EventDecoder<'a>> {
        (self.abi, self.tracepoints) = (Abi::of(metadata), Tracepoints::of(metadata));
        self.printers.catch_up(metadata);
        EventDecoder::new(metadata, self.options, self.is_done.clone())
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        for occurrence in run {
            if self.is_full() {
                break;
            }
            let Occurrence { moment, cpu, pid, tid, name, stack, .. } = *occurrence;
            let origin = Origin { time: occurrence.time(), cpu, pid, tid, name };
            match &occurrence.what {
                What::Event(event) => self.follow(origin, event, moment, stack, names),
                &What::Lost(count) => {
                    // Any thread may have moved to that CPU, and returned there unseen.
                    self.abandon_all(names);
                    if count > 0 {
                        self.show(&Line { origin, subject: Subject::Lost(count), frames: &[] }, names);
                    }
                }
            }
            if self.buffer.len() > BUFFER {
                self.flush(out)?;
            }
        }
        self.flush(out)
    }

    fn finish(mut self, warnings: &mut Warnings, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        if !self.is_full() {
            self.abandon_all(names);
        }
        self.warn(warnings);
        let (show, tallies) = (&self.options.show, std::mem::take(&mut self.tallies));
        let tables = show.has_summary().then(|| summary::tables(tallies, self.events, show, names));
        if self.options.is_json {
            json::end(self.shown == 0, tables.as_deref(), warnings, &mut self.buffer)?;
        } else if let Some(tables) = tables {
            text::summary(&tables, show.errno_summary, &mut self.buffer)?;
        }
        self.flush(out)
    }
}

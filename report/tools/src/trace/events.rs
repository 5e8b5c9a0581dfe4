//! Decodes the samples that trace shows: system calls, page faults and other tracepoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::{Field, Storage, Tracepoint, Tracepoints};
use perfpipe_common::{EventIndex, Metadata, VirtAddr};
use perfpipe_engine::model::{SpaceId, ThreadId};
use perfpipe_engine::{Hit, Place};

use super::Options;
use super::abi::CallNumber;
use super::arguments::Registers;
use crate::{Decoder, Probe};

/// The software events that count page faults.
const FAULTS: [(u64, FaultKind); 3] = [(2, FaultKind::Either), (5, FaultKind::Minor), (6, FaultKind::Major)];

/// A kind of page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// One that had to wait for a read.
    Major,
    /// One that did not.
    Minor,
    /// The event does not tell.
    Either,
}

#[derive(Debug)]
pub struct Event {
    pub(crate) thread: Option<ThreadId>,
    pub(crate) space: SpaceId,
    pub(crate) kind: EventKind,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Enter(CallNumber, Registers),
    Exit(CallNumber, i64),
    Fault { kind: FaultKind, code: Place, address: Option<VirtAddr> },
    Other(EventIndex, Box<[u8]>),
}

/// What is read of one event of the recording.
#[derive(Debug)]
enum Source {
    RawEnter {
        number: Field,
        words: Field,
    },
    /// One call's own tracepoint, with a field for each argument.
    Enter {
        number: Field,
        words: Vec<Field>,
        strings: Vec<(usize, Field)>,
    },
    Exit {
        number: Field,
        result: Field,
    },
    Fault(FaultKind),
    Other,
}

pub struct EventDecoder<'a> {
    sources: Vec<Option<Source>>,
    options: &'a Options,
    is_done: Arc<AtomicBool>,
}

pub fn full_name(tracepoint: &Tracepoint) -> String {
    printable(format!("{}:{}", tracepoint.system, tracepoint.name).as_bytes()).into_owned()
}

impl<'a> EventDecoder<'a> {
    /// Once `is_done` is set, it wants nothing more.
    pub(crate) fn new(metadata: &Metadata, options: &'a Options, is_done: Arc<AtomicBool>) -> Result<Self> {
        let tracepoints = Tracepoints::of(metadata);
        let attrs = || metadata.events.iter().map(|(_, event)| &event.attr);
        let recorded: Vec<String> = attrs().filter_map(|attr| tracepoints.get(attr)).map(full_name).collect();
        let mut sources = Vec::new();
        for attr in attrs() {
            let fault =
                FAULTS.iter().find(|(config, _)| attr.kind == event_type::SOFTWARE && attr.config == *config);
            sources.push(match tracepoints.get(attr) {
                Some(tracepoint) => Source::of(Probe(tracepoint), &recorded, options)?,
                None => fault
                    .filter(|(_, kind)| {
                        options.faults.is_none_or(|only| [*kind, FaultKind::Either].contains(&only))
                    })
                    .map(|&(_, kind)| Source::Fault(kind)),
            });
        }

        // Live, the recorder has checked them, and has its own names for probes.
        if !options.is_live {
            options.selector.check_tracepoints(&recorded)?;
        }
        let has = |fits: fn(&Source) -> bool| sources.iter().flatten().any(fits);
        ensure!(
            has(|source| matches!(source, Source::Exit { .. }))
                || (has(|_| true) && !options.selector.names_calls()),
            "the recording lacks raw_syscalls:sys_enter and raw_syscalls:sys_exit, or their formats: record with \
             `perfpipe trace record`"
        );
        ensure!(
            options.faults.is_none() || has(|source| matches!(source, Source::Fault(_))),
            "the recording lacks the page faults that -F asks for: record with `perfpipe trace -F all record`"
        );
        Ok(EventDecoder { sources, options, is_done })
    }

    fn source(&self, hit: &Hit<'_>) -> Option<&Source> {
        self.sources.get(hit.event.0 as usize)?.as_ref()
    }
}

impl Source {
    /// A tracepoint counts as half of a call only if the other half was recorded too.
    fn of(probe: Probe<'_>, recorded: &[String], options: &Options) -> Result<Option<Source>> {
        let has_pair = |system: &str, call: &str| {
            ["enter", "exit"].iter().all(|half| recorded.contains(&format!("{system}:sys_{half}{call}")))
        };
        let (system, name) = probe.name();
        let call = name.strip_prefix("sys_enter").or(name.strip_prefix("sys_exit"));
        let has_raw = has_pair("raw_syscalls", "");
        let is_paired = call.is_some_and(|call| match system {
            "raw_syscalls" => has_raw,
            _ => system == "syscalls" && !has_raw && has_pair(system, call),
        });
        let is_named = !options.selector.tracepoints.is_empty()
            && options.selector.admits_tracepoint(&full_name(probe.0));
        if !is_paired || !(options.shows_calls || is_named) {
            let is_shown = options.is_live || options.selector.admits_tracepoint(&full_name(probe.0));
            return Ok((is_shown && !is_paired).then_some(Source::Other));
        }
        let number = match system {
            "raw_syscalls" => probe.field("id")?,
            _ => probe.optional("__syscall_nr").map_or_else(|| probe.field("nr"), Ok)?,
        };
        Ok(Some(if name.starts_with("sys_exit") {
            Source::Exit { number, result: probe.field("ret")? }
        } else if system == "raw_syscalls" {
            Source::RawEnter { number, words: probe.field("args")? }
        } else {
            let is_argument =
                |field: &&Field| field.offset > number.offset && field.storage == Storage::Scalar;
            let words: Vec<Field> = probe.0.fields.iter().filter(is_argument).cloned().collect();
            let string = |(position, word): (usize, &Field)| {
                Some((position, probe.optional(&format!("__{}_val", word.name))?))
            };
            Source::Enter { number, strings: words.iter().enumerate().filter_map(string).collect(), words }
        }))
    }
}

impl Decoder for EventDecoder<'_> {
    type Event = Event;

    fn wants(&self, hit: &Hit<'_>) -> bool {
        self.source(hit).is_some() && self.options.tasks.admit(hit) && !self.is_done.load(Ordering::Relaxed)
    }

    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<Event> {
        let call = |field: &Field| Some(CallNumber(field.integer(raw)? as i32));
        let mut registers = Registers::default();
        let kind = match self.source(hit)? {
            Source::RawEnter { number, words } => {
                let bytes = words.bytes(raw)?.chunks_exact((words.size / registers.words.len()).max(1));
                for (word, bytes) in registers.words.iter_mut().zip(bytes) {
                    *word = words.number_in(bytes)?;
                }
                EventKind::Enter(call(number)?, registers)
            }
            Source::Enter { number, words, strings } => {
                for (word, field) in registers.words.iter_mut().zip(words) {
                    *word = field.integer(raw)?;
                }
                let string = |(position, field): &(usize, Field)| {
                    Some((*position, field.text(raw).filter(|text| !text.is_empty())?.into()))
                };
                registers.strings = strings.iter().filter_map(string).collect();
                EventKind::Enter(call(number)?, registers)
            }
            Source::Exit { number, result } => EventKind::Exit(call(number)?, result.integer(raw)? as i64),
            &Source::Fault(kind) => EventKind::Fault {
                kind,
                code: Place::of(hit.leaf(), &hit.index.model),
                address: hit.sample.addr,
            },
            Source::Other => EventKind::Other(hit.event, raw.into()),
        };
        Some(Event { thread: hit.thread.id, space: hit.thread.user.current, kind })
    }

    fn depth(&self, event: &Event) -> usize {
        match event.kind {
            _ if !self.options.show.has_lines() => 0,
            EventKind::Enter(..) => 0,
            // The kernel's frames come first, and do not count.
            EventKind::Exit(..) if self.options.hides_kernel_frames => usize::MAX,
            _ => self.options.max_stack,
        }
    }
}

//! CPython 3.9 to 3.15. Its frames are on the heap, so they are read while the thread waits for its CPU again.

mod codes;
mod frames;
mod layout;
mod lines;
mod qualify;

use std::ops::Range;

use codes::Codes;
use foldhash::HashMap;
use frames::{RawRun, Thread};
use layout::Layout;
use perfpipe_common::records::{Host, Language, Observation, Run};
use perfpipe_common::{Pid, Tid};

use crate::binary::Binary;
use crate::memory::{Pointer, View};
use crate::names::Names;
use crate::runtime::{Reader, Recogniser, Runtime, unknown};
use crate::sample::Sample;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";
pub const RECOGNISER: Recogniser = Recogniser {
    symbols: &["PyCode_Type", "_PyRuntime", "Py_Version", "PyIter_Send", "PyCMethod_New", INTERPRETER],
    recognise,
};
/// How the names of built-in functions and modules start, and those of the waits and chores that a programmer causes.
const WORTH_SHOWING: &str = "builtin_ gc_collect take_gil list_sort _sre_ _io_ _json _pickle _struct _socket _ssl _hashlib \
                             math_ os_ time_ select_ zlib_ binascii_ sock_ marshal_ py_scanstring encoder_call scanner_call";
const MOST_THREADS: usize = 1 << 14;
/// So much of the native stack is compared with the sample's copy, at most.
const LARGEST_COMPARISON: usize = 16 << 10;

#[derive(Clone, Debug)]
struct Python {
    runtime: Pointer,
    code_type: Pointer,
    /// Where its version is, or else that version's second number.
    version: Result<Pointer, u8>,
    code: Range<Pointer>,
    /// The parts of the interpreter's main function.
    interpreter: Vec<Range<Pointer>>,
}

struct Process {
    python: Python,
    layout: Option<Layout>,
    threads: HashMap<Tid, Thread>,
    codes: Codes,
}

fn recognise(binary: Binary) -> Result<Box<dyn Runtime>, String> {
    let older = || "a CPython before 3.9".to_owned();
    let by_symbols = [("PyIter_Send", 10), ("PyCMethod_New", 9)]
        .into_iter()
        .find(|(new, _)| binary.address(new).is_some());
    Ok(Box::new(Python {
        runtime: binary.address("_PyRuntime").ok_or_else(older)?,
        code_type: binary.address("PyCode_Type").ok_or_else(older)?,
        version: binary.address("Py_Version").ok_or(by_symbols.ok_or_else(older)?.1),
        code: binary.code(),
        interpreter: binary.symbols(INTERPRETER).cloned().collect(),
    }))
}

impl Runtime for Python {
    fn language(&self) -> Language {
        Language::new("Python", true, WORTH_SHOWING)
    }

    fn is_fleeting(&self) -> bool {
        true
    }

    fn survives_fork(&self) -> bool {
        true
    }

    fn reader(&self, _: Pid, bias: u64) -> Box<dyn Reader> {
        let moved = |range: &Range<Pointer>| range.start + bias..range.end + bias;
        let python = Python {
            runtime: self.runtime + bias,
            code_type: self.code_type + bias,
            version: self.version.map(|place| place + bias),
            code: moved(&self.code),
            interpreter: self.interpreter.iter().map(moved).collect(),
        };
        Box::new(Process { python, layout: None, threads: HashMap::default(), codes: Codes::default() })
    }
}

impl Reader for Process {
    fn observe(
        &mut self,
        sample: &Sample<'_>,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Observation> {
        sample.touches(&self.python.code).then_some(())?;
        let layout = self.layout.or_else(|| self.python.layout(memory, names))?;
        self.layout = Some(layout);
        let known =
            self.threads.get(&sample.tid).copied().filter(|thread| thread.is_still_its_own(&layout, memory));
        let with_runs = |thread: Thread, memory: &mut View<'_>| {
            Some((thread, thread.runs(&layout, memory).filter(|runs| !runs.is_empty())?))
        };
        let found = known
            .and_then(|thread| with_runs(thread, memory))
            .or_else(|| with_runs(Thread::find(self.python.runtime, sample, &layout, memory)?, memory));
        let runs = found.and_then(|(thread, runs)| {
            if self.threads.len() == MOST_THREADS {
                self.threads.clear();
            }
            self.threads.insert(sample.tid, thread);
            let changed_below = changed_below(sample, runs[0].0, memory)?;
            let codes = runs.iter().flat_map(|(_, frames)| frames).map(|frame| frame.code).collect();
            if self.codes.learn(codes, (&layout, self.python.code_type), memory)? {
                // That takes long enough for a thread to come back to the same instruction, under other callers.
                memory.forget();
                thread.runs(&layout, memory).filter(|again| *again == runs)?;
            }
            thread.has_stood_still(&layout, memory)?;
            Some((self.name(runs, &layout, names), changed_below))
        });
        // Without runs, the unwind stage counts the sample as unread if it finds the interpreter in it.
        let (runs, changed_below) = runs.unwrap_or_default();
        let interpreter =
            self.python.interpreter.iter().map(|part| part.start.into()..part.end.into()).collect();
        let dispensable = self.python.code.start.into()..self.python.code.end.into();
        Some(Observation {
            runs,
            interpreter,
            dispensable,
            changed_below: changed_below.into(),
            ..Observation::default()
        })
    }
}

impl Python {
    fn layout(&self, memory: &mut View<'_>, names: &mut Names<'_>) -> Option<Layout> {
        let minor = match self.version {
            Ok(place) => {
                memory.array(place).filter(|&[_, _, _, major]| major == 3).map(|[_, _, minor, _]| minor)?
            }
            Err(minor) => minor,
        };
        // Until it has started, its table may not be filled in.
        let layout = Layout::of(minor, self.runtime, memory);
        if minor > Layout::NEWEST {
            names.note(&unknown(&format!("CPython 3.{minor}")));
        }
        layout
    }
}

impl Process {
    fn name(&mut self, runs: Vec<RawRun>, layout: &Layout, names: &mut Names<'_>) -> Vec<Run> {
        let run = |(place, frames): RawRun| Run {
            host: place.map_or(Host::NextInterpreter, |place| Host::Around(place.into())),
            frames: frames.into_iter().filter_map(|frame| self.codes.frame(frame, layout, names)).collect(),
        };
        runs.into_iter().map(run).collect()
    }
}

/// The end of the highest word of the native stack that differs from the sample's copy, up to a place in it.
fn changed_below(sample: &Sample<'_>, until: Option<Pointer>, memory: &mut View<'_>) -> Option<Pointer> {
    let wanted = until
        .and_then(|until| until.beyond(sample.top()))
        .map_or(LARGEST_COMPARISON / 4, |bytes| bytes as usize);
    let copy = &sample.stack[..wanted.min(LARGEST_COMPARISON).min(sample.stack.len())];
    let now = memory.bytes(sample.top(), copy.len() as u64)?;
    let last = (now != copy).then(|| now.iter().zip(copy).rposition(|(now, then)| now != then)).flatten();
    Some(sample.top() + last.map_or(0, |last| last as u64 + 1))
}

//! V8, as in node 20 and later. Each JavaScript frame has a frame pointer, and below that its function. Closures move
//! with every collection, so they are read at once.

mod functions;
mod heap;

use std::sync::Arc;

use functions::Functions;
use heap::{Heap, Value};
use perfpipe_common::Pid;
use perfpipe_common::records::{Host, Language, Observation, Run};

use crate::binary::Binary;
use crate::memory::{Pointer, View};
use crate::names::{Function, Names};
use crate::runtime::{Reader, Recogniser, Runtime, unknown};
use crate::sample::Sample;

pub const RECOGNISER: Recogniser = Recogniser { symbols: &["v8dbg_"], recognise };
/// V8's interpreter and stubs, and how it calls JavaScript.
const MACHINERY: &str = "Builtins_ v8::internal::Execution:: v8::Function::Call v8::Object::CallAsFunction";
const MOST_FRAMES: usize = 1500;
const MOST_ARGUMENTS: u64 = 1 << 20;
const LARGEST_FRAME: u64 = 8 << 20;

struct V8(Arc<Binary>);

struct Process {
    binary: Arc<Binary>,
    bias: u64,
    heap: Option<Heap>,
    functions: Functions,
}

fn recognise(binary: Binary) -> Result<Box<dyn Runtime>, String> {
    let runtime: Box<dyn Runtime> = Box::new(V8(Arc::new(binary)));
    cfg!(target_arch = "x86_64").then_some(runtime).ok_or_else(|| "node on this kind of processor".to_owned())
}

impl Runtime for V8 {
    fn language(&self) -> Language {
        Language::new("JavaScript", false, MACHINERY)
    }

    fn is_fleeting(&self) -> bool {
        true
    }

    fn reader(&self, _: Pid, bias: u64) -> Box<dyn Reader> {
        Box::new(Process { binary: Arc::clone(&self.0), bias, heap: None, functions: Functions::default() })
    }
}

impl Reader for Process {
    fn observe(
        &mut self,
        sample: &Sample<'_>,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Observation> {
        let frames =
            sample.words().filter_map(|(slot, word)| Some((slot, closure_below(sample, slot, word)?)));
        let (bases, closures): (Vec<_>, Vec<_>) = frames.take(MOST_FRAMES).unzip();
        closures.first()?;
        self.heap = self.heap.or_else(|| Heap::read(&self.binary, self.bias, memory));
        let Some(heap) = &self.heap else {
            memory
                .u8(self.binary.code().start + self.bias)
                .inspect(|_| names.note(&unknown("this build of V8")));
            return None;
        };
        let frames = self.functions.frames(&closures, heap, memory, names)?;
        frames.iter().flatten().next()?;
        // Leaving one out would make its caller call its callee.
        let unread =
            Function { name: "(unknown)".to_owned(), module: "[unknown]".to_owned(), ..Function::default() };
        let run = |(base, frame): (Pointer, Option<Option<_>>)| Run {
            host: Host::WithFramePointer(base.into()),
            frames: Vec::from_iter(frame.unwrap_or_else(|| Some(names.frame(&unread, 0)))),
        };
        Some(Observation { runs: bases.into_iter().zip(frames).map(run).collect(), ..Observation::default() })
    }
}

/// If `base` may be a JavaScript frame's pointer, below which are its context, its closure and a count of arguments.
/// The unwind stage tells whether it is one.
fn closure_below(sample: &Sample<'_>, base: Pointer, callers: Pointer) -> Option<Pointer> {
    callers.beyond(base).filter(|size| (16..LARGEST_FRAME).contains(size))?;
    Value(sample.word(base - 8)?).object()?;
    sample.word(base - 24).filter(|count| count.0 < MOST_ARGUMENTS)?;
    Value(sample.word(base - 16)?).object()
}

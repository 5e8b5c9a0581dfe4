//! What JavaScript functions are called, and where in which file they start.

use foldhash::HashMap;
use perfpipe_common::records::RuntimeFrameId;

use super::heap::{Heap, Value, field};
use crate::memory::{Pointer, View};
use crate::names::{Function, LONGEST_NAME, Names};

const MOST_FUNCTIONS: usize = 1 << 16;
const MOST_SCRIPTS: usize = 1 << 12;
const LONGEST_SOURCE: u64 = 24 << 20;
/// A scope with so many variables has one table in place of their names.
const MANY_VARIABLES: u64 = 75;
const BUILT_IN: &str = "[built-in]";

/// V8's own nameless closures, such as the one that resumes after `await`, have none.
pub type Frames = Option<RuntimeFrameId>;

#[derive(Debug, Default)]
pub struct Functions {
    /// By what the closures of a function share, with its scope and its script, since objects move.
    frames: HashMap<[Value; 3], Frames>,
    /// Where the lines of a source end, by that and its script.
    line_ends: HashMap<[Value; 2], Vec<u32>>,
}

impl Functions {
    /// For each closure, its frame if it can be read.
    pub fn frames(
        &mut self,
        closures: &[Pointer],
        heap: &Heap,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Vec<Option<Frames>>> {
        let shared = memory.gather(&Vec::from_iter(
            closures.iter().map(|&closure| ((closure + heap.function_shared).into(), 8)),
        ))?;
        let shared = Vec::from_iter(shared.chunks(8).map(|word| Value(Pointer::within(word, 0))));
        let size = heap.shared_scope.max(heap.shared_script) as usize + 8;
        let headers =
            memory.gather(&Vec::from_iter(shared.iter().map(|shared| ((shared.0 - 1).into(), size))))?;
        if self.frames.len() > MOST_FUNCTIONS || self.line_ends.len() > MOST_SCRIPTS {
            *self = Functions::default();
        }
        let frame = |(shared, header): (Value, &[u8])| {
            let key = [
                shared,
                Value(Pointer::within(header, heap.shared_scope)),
                Value(Pointer::within(header, heap.shared_script)),
            ];
            self.frames.get(&key).copied().or_else(|| {
                let function = self.read(key, heap, memory, names)?;
                let frame = (!function.name.is_empty()).then(|| names.frame(&function, function.first_line));
                Some(*self.frames.entry(key).or_insert(frame))
            })
        };
        Some(shared.into_iter().zip(headers.chunks(size)).map(frame).collect())
    }

    fn read(
        &mut self,
        [shared, scope, script]: [Value; 3],
        heap: &Heap,
        memory: &mut View<'_>,
        names: &Names<'_>,
    ) -> Option<Function> {
        heap.type_of(shared, memory).filter(|&kind| kind == heap.shared_type)?;
        let (name, position) = if heap.type_of(scope, memory) == Some(heap.scope_type) {
            name_and_position(scope, heap, memory)?
        } else {
            (short_text(scope, heap, memory), None)
        };
        // While a debugger is attached, an object of its own may come between.
        let within = Vec::from_iter((1..5).filter_map(|word| field(script, 8 * word, memory)));
        let script =
            [script].into_iter().chain(within).find(|&it| heap.type_of(it, memory) == Some(heap.script_type));
        let first_line = script
            .zip(position)
            .and_then(|(script, position)| self.line_at(script, position, heap, memory))
            .unwrap_or(0);
        let file = script.map(|script| {
            field(script, heap.script_name, memory).and_then(|name| short_text(name, heap, memory))
        });
        let file = file.map_or(BUILT_IN.to_owned(), |file| {
            file.map_or("[eval]".to_owned(), |file| file.trim_start_matches("file://").to_owned())
        });
        let name = name.or_else(|| script.map(|_| format!("(anonymous:{first_line})"))).unwrap_or_default();
        Some(Function { name, module: names.module_of(&file), file, first_line })
    }

    fn line_at(&mut self, script: Value, position: u32, heap: &Heap, memory: &mut View<'_>) -> Option<u32> {
        let source = field(script, heap.script_source, memory)?;
        let ends = self.line_ends.entry([script, source]).or_insert_with(|| {
            let text = heap.text(source, LONGEST_SOURCE, memory).unwrap_or_default();
            let ends = (0..).zip(&text).filter(|&(_, &unit)| unit == u16::from(b'\n')).map(|(at, _)| at);
            ends.chain([text.len() as u32]).collect()
        });
        let line = ends.partition_point(|&end| end < position);
        (line < ends.len()).then_some(line as u32 + 1)
    }
}

fn short_text(string: Value, heap: &Heap, memory: &mut View<'_>) -> Option<String> {
    heap.text(string, LONGEST_NAME as u64, memory)
        .filter(|text| !text.is_empty())
        .map(|text| String::from_utf16_lossy(&text))
}

/// A scope has three numbers, its variables, the function's name with a number, and perhaps the name that V8 has
/// inferred for it. Its start and end in the source come after those, or in newer versions before the variables.
fn name_and_position(
    scope: Value,
    heap: &Heap,
    memory: &mut View<'_>,
) -> Option<(Option<String>, Option<u32>)> {
    let slot = |number: u64, memory: &mut View<'_>| field(scope, 8 * (1 + number), memory);
    let span = |first: u64, memory: &mut View<'_>| {
        let (start, end) = (slot(first, memory)?.integer()?, slot(first + 1, memory)?.integer()?);
        u32::try_from(start).ok().filter(|_| start < end)
    };
    let variables = u64::try_from(slot(2, memory)?.integer()?).ok()?;
    let early = span(3, memory);
    let after = if early.is_some() { 5 } else { 3 }
        + variables
        + if variables < MANY_VARIABLES { variables } else { 1 };
    let name = (after..after + 3).find_map(|number| short_text(slot(number, memory)?, heap, memory));
    let first = if slot(after, memory)?.object().is_some() { after + 2 } else { after };
    Some((name, early.or_else(|| (first..after + 5).find_map(|first| span(first, memory)))))
}

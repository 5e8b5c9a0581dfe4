//! What the samples of tracepoints say, as part of their context.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use perfpipe_common::{EventIndex, Metadata};
use perfpipe_tracepoints::FieldId;

use super::Context;
use crate::interner::Interner;
use crate::resolve::{Hit, Library};
use crate::tracepoints::{FunctionNames, Printers, Traced};
use crate::workers::lock;

/// Ends each cell of a context's text. No printer writes it.
const CELL_END: u8 = b'\n';

/// A tracepoint's whole text, or one of its fields.
#[derive(Debug, PartialEq, Eq)]
pub struct TraceKey {
    /// The field's, as a table shows it. `None` for the whole text.
    pub name: Option<String>,
    /// Without the names of flags and constants.
    pub is_raw: bool,
    /// For each event that it is about.
    pub cells: Vec<Option<Cell>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// How many of the keys before it are about the same event.
    pub position: usize,
    pub field: Option<FieldId>,
}

impl TraceKey {
    pub fn cell(&self, event: EventIndex) -> Option<Cell> {
        *self.cells.get(event.0 as usize)?
    }

    pub fn text<'a>(&self, context: &'a Context) -> Option<&'a str> {
        context.trace.as_ref()?.split_terminator(char::from(CELL_END)).nth(self.cell(context.event)?.position)
    }
}

/// Stands for the cells of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TraceId(u32);

/// The distinct texts of all workers.
pub struct TraceTable {
    keys: &'static [TraceKey],
    printers: Printers,
    texts: Mutex<Interner<Arc<str>>>,
}

/// One worker's way to the ids. It takes the lock only for what it has not met.
#[derive(Default)]
pub struct TraceCache {
    known: HashMap<Arc<str>, TraceId>,
    functions: FunctionNames,
    text: Vec<u8>,
}

impl TraceTable {
    pub fn new(keys: &'static [TraceKey]) -> TraceTable {
        TraceTable { keys, printers: Printers::default(), texts: Mutex::default() }
    }

    pub fn catch_up(&mut self, metadata: &Metadata) {
        self.printers.catch_up(metadata);
    }

    #[inline(never)]
    pub fn id(&self, hit: &Hit<'_>, library: &Library, cache: &mut TraceCache) -> TraceId {
        let TraceCache { known, functions, text } = cache;
        let Some(Traced { printer, raw, mut kernel }) = self.printers.open(hit, library, functions) else {
            return TraceId::default();
        };
        text.clear();
        for (key, cell) in self.keys.iter().filter_map(|key| Some((key, key.cell(hit.event)?))) {
            // The formats of a pipe may have been replaced since the keys were made.
            match (cell.field.filter(|&id| printer.has(id)), key.is_raw) {
                (Some(field), false) => printer.write_field(field, raw, &mut kernel, text),
                (Some(field), true) => printer.write_raw_field(field, raw, &mut kernel, text),
                (None, false) => printer.write(raw, &mut kernel, text),
                (None, true) => printer.write_fields(raw, &mut kernel, text),
            }
            text.push(CELL_END);
        }
        // A tab has no width that a table could count with.
        text.iter_mut().for_each(|byte| *byte = if *byte == b'\t' { b' ' } else { *byte });
        let text = str::from_utf8(text).unwrap_or_default();
        known.get(text).copied().unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            let id = TraceId(lock(&self.texts).intern(text.clone()) + 1);
            known.insert(text, id);
            id
        })
    }

    /// Gives the text of each id so far, and starts anew.
    pub fn take(&mut self) -> impl Fn(TraceId) -> Option<Arc<str>> + use<> {
        let texts = std::mem::take(&mut self.texts)
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into_values();
        move |id| texts.get(id.0.checked_sub(1)? as usize).cloned()
    }
}

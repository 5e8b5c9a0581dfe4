//! What the samples of tracepoints say, as part of their context.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use perfpipe_engine::tracepoints::TracepointSample;
use perfpipe_engine::workers::lock;
use perfpipe_engine::{Hit, Interner, Resolver};

use crate::dimensions::TracepointKey;

/// Ends each cell of a context's text. No printer writes it.
pub const CELL_END: u8 = b'\n';

/// Stands for the cells of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextId(u32);

/// The distinct texts of all workers.
pub struct TextTable {
    keys: &'static [TracepointKey],
    texts: Mutex<Interner<Arc<str>>>,
}

/// One worker's way to the ids. It takes the lock only for what it has not met.
#[derive(Default)]
pub struct TextCache {
    known: HashMap<Arc<str>, TextId>,
    text: Vec<u8>,
}

impl TextTable {
    pub fn new(keys: &'static [TracepointKey]) -> TextTable {
        TextTable { keys, texts: Mutex::default() }
    }

    #[inline(never)]
    pub fn id(&self, hit: &Hit<'_>, resolver: &mut Resolver<'_>, cache: &mut TextCache) -> TextId {
        let TextCache { known, text } = cache;
        let Some(TracepointSample { printer, raw, mut kernel }) = resolver.tracepoint(hit) else {
            return TextId::default();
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
            let id = TextId(lock(&self.texts).intern(text.clone()) + 1);
            known.insert(text, id);
            id
        })
    }

    /// Gives the text of each id so far, and starts anew.
    pub fn take(&self) -> impl Fn(TextId) -> Option<Arc<str>> + use<> {
        let texts = std::mem::take(&mut *lock(&self.texts)).into_values();
        move |id| texts.get(id.0.checked_sub(1)? as usize).cloned()
    }
}

//! Numbers frames and stacks, so that all workers give them the same ids.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use perfpipe_symbols::{ImageOffset, Symbol};
use smallvec::smallvec;

use super::cache::{FrameCache, List};
use super::catalog::{Catalog, EventSummary, FrameId, Module, StackId};
use super::frame::{Detail, Exact, Frame, FrameKind};
use super::functions::{FunctionMap, Window};
use crate::index::Index;
use crate::interner::SharedInterner;
use crate::model::{Mapping, Model};
use crate::resolve::{Library, Place, Source, SourceLine, step_to_call};

/// Shared by the workers. A lock is taken only for what a worker has not met.
#[derive(Debug, Default)]
pub struct FrameTable {
    frames: SharedInterner<Frame>,
    /// For each binary and symbol, one more than its frame's id, or 0.
    by_symbol: Vec<OnceLock<Box<[AtomicU32]>>>,
    /// For each binary.
    functions: Vec<OnceLock<FunctionMap>>,
    stacks: SharedInterner<Box<[FrameId]>>,
    pub(crate) cache: FrameCache,
    /// That of the names which the cache has.
    names_version: u32,
}

impl FrameTable {
    /// Makes room for the binaries that the model has gained.
    pub fn catch_up(&mut self, model: &Model, names_version: u32) {
        if std::mem::replace(&mut self.names_version, names_version) != names_version {
            self.cache = FrameCache::default();
        }
        self.by_symbol.resize_with(model.binaries().len(), OnceLock::new);
        self.functions.resize_with(model.binaries().len(), OnceLock::new);
    }

    /// The quick way to those frames of a map that [`number`](Self::number) finds to be simply a function.
    pub fn window(&self, mapping: &Mapping, detail: Detail, model: &Model, library: &Library) -> Window<'_> {
        let binary = mapping.binary;
        let make = || {
            let of_jit = model.binary(binary).may_hold_generated_code() || model.binary(binary).is_injected();
            let is_plain = !(detail.lines || detail.exact || of_jit);
            let offsets = is_plain.then(|| library.plain_offsets(model, binary, detail.inlined)).flatten();
            offsets.map(FunctionMap::new).unwrap_or_default()
        };
        self.functions[binary.0 as usize].get_or_init(make).window(mapping)
    }

    /// The frames at `place`, innermost first. The last is the real function.
    pub fn describe(&self, place: Place, detail: Detail, model: &Model, library: &Library) -> Vec<Frame> {
        let located = library.locate(model, place);
        // Addresses in no function are endless, and need not be kept.
        let function = match located {
            Some((symbol, _)) => self.get(self.function(place, Some(symbol), model, library)).clone(),
            None => Frame::of_function(place, None, model, library),
        };
        let source = library.source(model, place, detail.inlined, detail.lines);
        with_detail(function, place, located.map_or(0, |(_, into)| into), source, detail).collect()
    }

    /// The frame that a sample at `place` counts for, and then the frames of `place` in a stack.
    pub fn number(&self, place: Place, detail: Detail, model: &Model, library: &Library) -> List {
        let located = library.locate(model, place);
        let id = self.function(place, located.map(|(symbol, _)| symbol), model, library);
        let source = library.source(model, place, detail.inlined, detail.lines);
        if source.inlined.is_empty() && !detail.lines && !detail.exact {
            if let Some((binary, (symbol, _))) = place.binary.zip(located)
                && let Some(functions) = self.functions[binary.0 as usize].get()
            {
                let hit = ImageOffset(place.offset.0.wrapping_sub(step_to_call(place.is_return, place.mode)));
                functions.add(hit, id, || library.stretch(binary, hit, symbol));
            }
            return smallvec![id, id];
        }
        let (frames, function) = (&self.frames, self.get(id));
        let leaf = match source.innermost_line().filter(|_| detail.lines) {
            None => id,
            Some(line) => {
                FrameId(frames.intern(Frame { line: Some(Box::new(line.clone())), ..function.clone() }))
            }
        };
        let in_stack =
            with_detail(function.clone(), place, located.map_or(0, |(_, into)| into), source, detail);
        [leaf].into_iter().chain(in_stack.map(|frame| FrameId(frames.intern(frame)))).collect()
    }

    fn function(&self, place: Place, symbol: Option<Symbol>, model: &Model, library: &Library) -> FrameId {
        let intern = || self.frames.intern(Frame::of_function(place, symbol, model, library));
        let Some((binary, symbol)) = place.binary.zip(symbol) else { return FrameId(intern()) };
        let slots = self.by_symbol[binary.0 as usize]
            .get_or_init(|| (0..library.symbol_count(binary)).map(|_| AtomicU32::new(0)).collect());
        // The function may have no symbol, or a JIT may have added it since.
        let spare = AtomicU32::new(0);
        let slot = slots.get(symbol.index.0 as usize).unwrap_or(&spare);
        FrameId(slot.load(Ordering::Acquire).checked_sub(1).unwrap_or_else(|| {
            let id = intern();
            slot.store(id + 1, Ordering::Release);
            id
        }))
    }

    pub fn get(&self, id: FrameId) -> &Frame {
        self.frames.get(id.0)
    }

    pub fn stack(&self, frames: &[FrameId]) -> StackId {
        if frames.is_empty() { StackId::EMPTY } else { StackId(self.stacks.intern(frames.into()) + 1) }
    }

    /// Adds what has been met since the last time. The events are left as they are.
    pub fn update(&self, catalog: &mut Catalog, model: &Model) {
        catalog.modules.extend(model.binaries()[catalog.modules.len()..].iter().map(Module::of));
        // Workers may be adding to both, and a stack is added after its frames.
        self.stacks.update(&mut catalog.stacks);
        self.frames.update(&mut catalog.frames);
    }

    pub fn into_catalog(self, index: &Index) -> Catalog {
        Catalog {
            events: EventSummary::all_of(index),
            modules: index.model.binaries().iter().map(Module::of).collect(),
            frames: self.frames.into_values(),
            stacks: self.stacks.into_values(),
        }
    }
}

/// What was inlined at `place`, and then its `function`.
fn with_detail(
    function: Frame,
    place: Place,
    into: u64,
    source: Source,
    detail: Detail,
) -> impl Iterator<Item = Frame> {
    let kept = move |line: Option<SourceLine>| line.filter(|_| detail.lines).map(Box::new);
    let (module, mode) = (function.module, function.mode);
    let inlined = source.inlined.into_iter().map(move |(name, line)| Frame {
        mode,
        line: kept(line),
        ..Frame::named(FrameKind::Inlined, module, name)
    });
    let exact =
        detail.exact.then(|| Box::new(Exact { offset: place.offset, into, is_return: place.is_return }));
    inlined.chain([Frame { line: kept(source.line), exact, ..function }])
}

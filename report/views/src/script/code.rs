//! The text for a place in code. Each worker formats a place once, and copies it from then on.

use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_common::{ByteOrder, Cursor, Encoder};
use perfpipe_engine::model::BinaryId;
use perfpipe_engine::padding::{Append, json_string};
use perfpipe_engine::{AddressCache, CodeAddress, Detail, Frame, Hit, Piece, Place, Resolver};
use prefetch_index::prefetch_index;

use super::Shared;
use super::fields::Fields;

/// A store that has grown beyond this starts again, so that an endless pipe needs no endless memory.
const MOST_TEXT: usize = 16 << 20;
/// Most texts are longer than this, and shorter than twice as much.
const SHORT: usize = 48;

/// What to say of a place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// A line of a callchain.
    Frame(Fields),
    /// What follows an address.
    Names(Fields),
    /// One end of a branch.
    BranchSymbol(Fields),
    /// An object of a callchain, with a comma after it.
    JsonFrame,
    /// Members of a sample's object.
    #[default]
    JsonMembers,
}

/// What is known of a formatted place.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    pub binary: Option<BinaryId>,
    pub is_named: bool,
}

#[derive(Debug, Default)]
pub struct CodeTexts(Vec<Store>);

impl CodeTexts {
    #[inline]
    pub fn in_style(&mut self, style: Style, shared: &Shared<'_>) -> &mut Store {
        let names_version = shared.scene.names_version;
        let empty = || Store { style, names_version, ..Store::default() };
        let position = self.0.iter().position(|store| store.style == style).unwrap_or_else(|| {
            self.0.push(empty());
            self.0.len() - 1
        });
        let store = &mut self.0[position];
        if store.bytes.len() > MOST_TEXT || store.names_version != names_version {
            *store = empty();
        }
        store
    }
}

/// The texts of one style.
#[derive(Debug, Default)]
pub struct Store {
    style: Style,
    cache: AddressCache,
    /// The cache forgets, and without this a place would be stored anew each time that it does.
    numbers: HashMap<Place, u32>,
    /// The same for single frames of a place.
    pieces: HashMap<(Place, usize), u32>,
    texts: Vec<Text>,
    /// For each place: the length of its text, its position in `texts`, and the text. The cache gives the start.
    bytes: Vec<u8>,
    names_version: u32,
    /// The callchain that is being written.
    chain: Vec<CodeAddress>,
    found: Vec<u32>,
}

impl Store {
    #[inline]
    pub fn write(&mut self, code: CodeAddress, shared: &Shared<'_>, out: &mut Vec<u8>) -> Text {
        let start = self.find(code, shared);
        self.texts[self.copy(start, out)]
    }

    /// Appends the frame that a sample counts for. `before` is told its address first.
    #[inline(always)]
    pub fn write_own(
        &mut self,
        hit: &Hit<'_>,
        resolver: &mut Resolver<'_>,
        shared: &Shared<'_>,
        out: &mut Vec<u8>,
        before: impl Fn(CodeAddress, &mut Vec<u8>),
    ) -> Text {
        if let Some(reshaped) = resolver.reshaped(hit) {
            before(reshaped.own.code, out);
            return self.write_piece(reshaped.own, shared, out);
        }
        let leaf = resolver.leaf_of(hit);
        before(leaf, out);
        self.write(leaf, shared, out)
    }

    /// Gives the text of the first frame. Each step is taken for all frames, so that their cache misses overlap.
    #[inline]
    pub fn write_stack(
        &mut self,
        hit: &Hit<'_>,
        resolver: &mut Resolver<'_>,
        shared: &Shared<'_>,
        out: &mut Vec<u8>,
    ) -> Option<Text> {
        if let Some(reshaped) = resolver.reshaped(hit) {
            return reshaped
                .stack
                .iter()
                .map(|&piece| self.write_piece(piece, shared, out))
                .reduce(|first, _| first);
        }
        resolver.walk(hit, shared.max_stack, |code| {
            self.cache.prefetch(code);
            self.chain.push(code);
        });
        self.found.clear();
        for position in 0..self.chain.len() {
            let start = self.find(self.chain[position], shared);
            prefetch_index(&self.bytes, start as usize);
            prefetch_index(&self.bytes, start as usize + SHORT);
            self.found.push(start);
        }
        self.chain.clear();
        let (&first, others) = self.found.split_first()?;
        let text = self.texts[self.copy(first, out)];
        others.iter().for_each(|&start| _ = self.copy(start, out));
        Some(text)
    }

    /// Gives the position in `texts`.
    #[inline(always)]
    fn copy(&self, start: u32, out: &mut Vec<u8>) -> usize {
        let mut stored = Cursor::new(&self.bytes[start as usize..], ByteOrder::NATIVE);
        let [length, position] = [stored.u32(), stored.u32()].map(|number| number.unwrap_or(0) as usize);
        let end = out.len() + length;
        // A copy of a fixed size takes no call, and no branch that depends on the length.
        match stored.rest().first_chunk::<{ 2 * SHORT }>().filter(|chunk| length <= chunk.len()) {
            Some(chunk) => out.extend_from_slice(chunk),
            None => out.extend_from_slice(&stored.rest()[..length]),
        }
        out.truncate(end);
        position
    }

    /// Appends one of the frames at an address.
    fn write_piece(&mut self, piece: Piece, shared: &Shared<'_>, out: &mut Vec<u8>) -> Text {
        let place = Place::of(piece.code, &shared.index.model);
        let store =
            || store((place, Some(piece.within)), self.style, shared, &mut self.bytes, &mut self.texts);
        let start = *self.pieces.entry((place, piece.within)).or_insert_with(store);
        self.texts[self.copy(start, out)]
    }

    #[inline(always)]
    fn find(&mut self, code: CodeAddress, shared: &Shared<'_>) -> u32 {
        self.cache.get(code, &shared.index.model, |place| {
            let store = || store((place, None), self.style, shared, &mut self.bytes, &mut self.texts);
            *self.numbers.entry(place).or_insert_with(store)
        })
    }
}

/// A place, and the only one of its frames that is wanted.
type Wanted = (Place, Option<usize>);

/// Gives where it starts in `bytes`.
fn store(
    wanted: Wanted,
    style: Style,
    shared: &Shared<'_>,
    bytes: &mut Vec<u8>,
    texts: &mut Vec<Text>,
) -> u32 {
    let start = bytes.len();
    Encoder::native(bytes).u32(0).u32(texts.len() as u32);
    let is_named = format(wanted, style, shared, bytes);
    let length = (bytes.len() - start - 8) as u32;
    bytes[start..][..4].copy_from_slice(&length.to_ne_bytes());
    texts.push(Text { binary: wanted.0.binary, is_named });
    start as u32
}

/// Says whether the place has a real name.
fn format((place, only): Wanted, style: Style, shared: &Shared<'_>, out: &mut Vec<u8>) -> bool {
    let (inlined, lines) = match style {
        Style::Frame(fields) => (true, fields.contains(Fields::SRCLINE)),
        Style::Names(fields) => (false, fields.contains(Fields::SRCLINE)),
        Style::BranchSymbol(_) => (false, false),
        Style::JsonFrame => (true, shared.scene.library.inlines),
        Style::JsonMembers => (false, shared.scene.library.inlines),
    };
    let frames =
        shared.scene.frames_at(place, Detail { inlined: inlined || only.is_some(), lines, exact: true });
    let Some(real) = frames.last() else { return false };
    for frame in frames.iter().skip(only.unwrap_or(0)).take(only.map_or(usize::MAX, |_| 1)) {
        // As in perf, an inlined function shows the offset in the real one.
        let named = Named { frame, place, into: real.instruction().into, shared };
        match style {
            Style::Frame(fields) => {
                named.names(fields, out.put("\t").hex(place.offset.0, 16));
                out.put(if frame.is_inlined() { " (inlined)\n" } else { "\n" });
            }
            Style::Names(fields) => named.names(fields, out),
            Style::BranchSymbol(fields) => {
                named.symbol(true, out);
                if fields.intersects(Fields::DSO | Fields::DSOFF) {
                    write_binary(place, fields, shared, out);
                }
            }
            Style::JsonFrame => {
                named.json_members(out.put("{"));
                out.put(if frame.is_inlined() { r#","inlined":true},"# } else { "}," });
            }
            Style::JsonMembers => named.json_members(out),
        }
    }
    real.has_real_name()
}

struct Named<'a> {
    frame: &'a Frame,
    place: Place,
    into: u64,
    shared: &'a Shared<'a>,
}

impl Named<'_> {
    fn names(&self, fields: Fields, out: &mut Vec<u8>) {
        if fields.contains(Fields::SYM) {
            self.symbol(fields.contains(Fields::SYMOFF), out.put(" "));
        }
        if fields.intersects(Fields::DSO | Fields::DSOFF) && !self.frame.is_inlined() {
            write_binary(self.place, fields, self.shared, out.put(" "));
        }
        if let Some(line) = &self.frame.line {
            let file =
                if self.shared.scene.library.full_source_paths { &line.path } else { line.file_name() };
            out.put("\n  ").put(file).put(":").decimal(line.number, 0);
        }
    }

    fn symbol(&self, with_offset: bool, out: &mut Vec<u8>) {
        match &self.frame.function {
            Some(name) if with_offset => out.put(name).put("+0x").hex(self.into, 0),
            Some(name) => out.put(name),
            None => out.put("[unknown]"),
        };
    }

    fn json_members(&self, out: &mut Vec<u8>) {
        match &self.frame.function {
            Some(name) => {
                json_string(out.put(r#""sym":"#), name);
                out.put(r#","symoff":"#).decimal(self.into, 0);
            }
            None => _ = out.put(r#""sym":null,"symoff":null"#),
        }
        match self.place.binary.map(|id| self.shared.index.model.binary(id)) {
            Some(binary) => {
                json_string(out.put(r#","dso":"#), &printable(&binary.short_name()));
                json_string(out.put(r#","path":"#), &printable(&binary.path));
            }
            None => _ = out.put(r#","dso":null,"path":null"#),
        }
        out.put(r#","dsoff":"0x"#).hex(self.place.offset.0, 0).put("\"");
        if let Some(line) = &self.frame.line {
            json_string(out.put(r#","file":"#), &line.path);
            out.put(r#","line":"#).decimal(line.number, 0);
        }
    }
}

/// The binary's path, in parentheses.
pub fn write_binary(place: Place, fields: Fields, shared: &Shared<'_>, out: &mut Vec<u8>) {
    let Some(binary) = place.binary.map(|id| &shared.index.model.binaries()[id.0 as usize]) else {
        out.put("([unknown])");
        return;
    };
    out.put("(").put(&*printable(&binary.path));
    if fields.contains(Fields::DSOFF) {
        out.put("+0x").hex(place.offset.0, 0);
    }
    out.put(")");
}

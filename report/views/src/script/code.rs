//! The text for a place in code. One worker formats a place, and all copy it from then on.

use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use perfpipe_common::text::printable;
use perfpipe_engine::model::BinaryId;
use perfpipe_engine::padding::{Append, json_string};
use perfpipe_engine::workers::lock;
use perfpipe_engine::{CodeAddress, Detail, Frame, Hit, Piece, Place, Resolver, SharedCache};

use super::Shared;
use super::fields::Fields;
use super::texts::{Fetched, TextId, Texts};

/// Texts that have grown beyond this start again, so that an endless pipe needs no endless memory.
const MOST_TEXT: usize = 32 << 20;
/// So many frames of a callchain take each step together, so that their cache misses overlap.
const TOGETHER: usize = 16;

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

impl Text {
    fn tag(self) -> u32 {
        self.binary.map_or(0, |binary| binary.0 + 1) << 1 | u32::from(self.is_named)
    }

    #[inline(always)]
    fn of_tag(tag: u32) -> Text {
        Text { binary: (tag >> 1).checked_sub(1).map(BinaryId), is_named: tag & 1 == 1 }
    }
}

#[derive(Debug, Default)]
pub struct CodeTexts {
    stores: boxcar::Vec<Store>,
    names_version: u32,
}

impl CodeTexts {
    /// Call it before each run of records.
    pub fn catch_up(&mut self, names_version: u32) {
        let bytes: usize = self.stores.iter().map(|(_, store)| store.texts.bytes()).sum();
        if bytes > MOST_TEXT || self.names_version != names_version {
            *self = CodeTexts { names_version, ..CodeTexts::default() };
        }
    }

    /// Two workers may each add a store for one style, of which only the first will be used again.
    #[inline]
    pub fn in_style(&self, style: Style) -> &Store {
        let known = (0..).map_while(|number| self.stores.get(number)).find(|store| store.style == style);
        known.unwrap_or_else(|| &self.stores[self.stores.push(Store { style, ..Store::default() })])
    }
}

/// A place, and the only one of its frames that is wanted.
type Wanted = (Place, Option<u32>);

/// The texts of one style.
#[derive(Debug, Default)]
pub struct Store {
    style: Style,
    cache: LazyLock<SharedCache>,
    /// The cache forgets, and without these a place would be stored anew each time that it does. Its hash picks one.
    ids: [Mutex<HashMap<Wanted, TextId>>; 32],
    texts: Texts,
}

impl Store {
    #[inline]
    pub fn write(&self, code: CodeAddress, shared: &Shared<'_>, out: &mut Vec<u8>) -> Text {
        Text::of_tag(self.find(&self.cache, code, shared).copy_to(out))
    }

    /// Appends the frame that a sample counts for. `before` is told its address first.
    #[inline(always)]
    pub fn write_own(
        &self,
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

    /// Gives the text of the first frame. `chain` is only room to work in.
    #[inline]
    pub fn write_stack(
        &self,
        chain: &mut Vec<CodeAddress>,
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
        let (cache, mut first) = (&*self.cache, None);
        chain.clear();
        resolver.walk(hit, shared.max_stack, |code| {
            cache.prefetch(code);
            chain.push(code);
        });
        let mut found = [Fetched::default(); TOGETHER];
        for codes in chain.chunks(TOGETHER) {
            found.iter_mut().zip(codes).for_each(|(found, &code)| *found = self.find(cache, code, shared));
            found[..codes.len()].iter().for_each(|text| _ = first.get_or_insert(text.copy_to(out)));
        }
        first.map(Text::of_tag)
    }

    /// Appends one of the frames at an address.
    fn write_piece(&self, piece: Piece, shared: &Shared<'_>, out: &mut Vec<u8>) -> Text {
        let id = self.id_of((Place::of(piece.code, &shared.index.model), Some(piece.within as u32)), shared);
        Text::of_tag(self.texts.fetch(id).copy_to(out))
    }

    #[inline(always)]
    fn find(&self, cache: &SharedCache, code: CodeAddress, shared: &Shared<'_>) -> Fetched<'_> {
        self.texts
            .fetch(TextId(cache.get(code, &shared.index.model, |place| self.id_of((place, None), shared).0)))
    }

    fn id_of(&self, wanted: Wanted, shared: &Shared<'_>) -> TextId {
        let ids = &self.ids[FixedState::default().hash_one(wanted) as usize % self.ids.len()];
        let known = lock(ids).get(&wanted).copied();
        known.unwrap_or_else(|| {
            // This may load a binary, and the other workers must not wait for that.
            let mut text = Vec::with_capacity(128);
            let is_named = format(wanted, self.style, shared, &mut text);
            let tag = Text { binary: wanted.0.binary, is_named }.tag();
            *lock(ids).entry(wanted).or_insert_with(|| self.texts.add(&text, tag))
        })
    }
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
    for frame in frames.iter().skip(only.unwrap_or(0) as usize).take(only.map_or(usize::MAX, |_| 1)) {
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

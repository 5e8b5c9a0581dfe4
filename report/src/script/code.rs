//! The text for a place in code. Each worker formats a place once, and copies it from then on.

use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_common::{ByteOrder, Cursor, Encoder};
use perfpipe_symbols::Symbol;
use prefetch_index::prefetch_index;

use super::Shared;
use super::fields::Fields;
use crate::model::BinaryId;
use crate::resolve::{AddressCache, CodeAddress, Place, Source, SourceLine};
use crate::writing::{Append, json_string};

/// A store that has grown beyond this starts again, so that an endless pipe needs no endless memory.
const MOST_TEXT: usize = 16 << 20;
/// Most texts are longer than this, and shorter than twice as much.
const SHORT: usize = 48;

/// What to say of a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn in_style(&mut self, style: Style) -> &mut Store {
        let position = self.0.iter().position(|store| store.style == style).unwrap_or_else(|| {
            self.0.push(Store::new(style));
            self.0.len() - 1
        });
        let store = &mut self.0[position];
        if store.bytes.len() > MOST_TEXT {
            *store = Store::new(style);
        }
        store
    }
}

/// The texts of one style.
#[derive(Debug)]
pub struct Store {
    style: Style,
    cache: AddressCache,
    /// The cache forgets, and without this a place would be stored anew each time that it does.
    numbers: HashMap<Place, u32>,
    texts: Vec<Text>,
    /// For each place: the length of its text, its position in `texts`, and the text. The cache gives the start.
    bytes: Vec<u8>,
    /// Demangling is slow, and a function has many addresses.
    functions: HashMap<(BinaryId, Symbol), String>,
    /// The callchain that is being written.
    chain: Vec<CodeAddress>,
    found: Vec<u32>,
}

impl Store {
    fn new(style: Style) -> Store {
        Store {
            style,
            cache: AddressCache::default(),
            numbers: HashMap::default(),
            texts: Vec::new(),
            bytes: Vec::new(),
            functions: HashMap::default(),
            chain: Vec::new(),
            found: Vec::new(),
        }
    }

    #[inline]
    pub fn write(&mut self, code: CodeAddress, shared: &Shared<'_>, out: &mut Vec<u8>) -> Text {
        let start = self.find(code, shared);
        self.texts[self.copy(start, out)]
    }

    /// Adds a frame for [`write_chain`](Self::write_chain).
    #[inline]
    pub fn push(&mut self, code: CodeAddress) {
        self.cache.prefetch(code);
        self.chain.push(code);
    }

    /// Gives the text of the first frame. Each step is taken for all frames, so that their cache misses overlap.
    #[inline]
    pub fn write_chain(&mut self, shared: &Shared<'_>, out: &mut Vec<u8>) -> Option<Text> {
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

    #[inline(always)]
    fn find(&mut self, code: CodeAddress, shared: &Shared<'_>) -> u32 {
        let (model, library) = (&shared.index.model, shared.library);
        let mut store = |place: Place| {
            let located = library.locate(model, place);
            let is_named = located.map_or(place.marker().is_some(), |(symbol, _)| symbol.is_listed());
            let function = place.binary.zip(located).map(|(binary, (symbol, into))| {
                let name =
                    self.functions.entry((binary, symbol)).or_insert_with(|| library.name(binary, symbol));
                (name.as_str(), into)
            });
            let start = self.bytes.len();
            Encoder::native(&mut self.bytes).u32(0).u32(self.texts.len() as u32);
            let function = function.or(place.marker().map(|name| (name, 0)));
            Named { place, function, shared }.format(self.style, &mut self.bytes);
            let length = (self.bytes.len() - start - 8) as u32;
            self.bytes[start..][..4].copy_from_slice(&length.to_ne_bytes());
            self.texts.push(Text { binary: place.binary, is_named });
            start as u32
        };
        self.cache.get(code, model, |place| *self.numbers.entry(place).or_insert_with(|| store(place)))
    }
}

struct Named<'a> {
    place: Place,
    /// With how far into it the place is.
    function: Option<(&'a str, u64)>,
    shared: &'a Shared<'a>,
}

impl Named<'_> {
    fn format(&self, style: Style, out: &mut Vec<u8>) {
        let source =
            |inlines, lines| self.shared.library.source(&self.shared.index.model, self.place, inlines, lines);
        match style {
            Style::Frame(fields) => {
                let source = source(true, fields.contains(Fields::SRCLINE));
                for (name, line) in &source.inlined {
                    self.inlined(name).symbol_field(fields, out.put("\t").hex(self.place.offset.0, 16));
                    line_field(line.as_ref(), fields, out);
                    out.put(" (inlined)\n");
                }
                self.names(fields, &source, out.put("\t").hex(self.place.offset.0, 16));
                out.put("\n");
            }
            Style::Names(fields) => self.names(fields, &source(false, fields.contains(Fields::SRCLINE)), out),
            Style::BranchSymbol(fields) => {
                self.symbol(true, out);
                if fields.intersects(Fields::DSO | Fields::DSOFF) {
                    write_binary(self.place, fields, self.shared, out);
                }
            }
            Style::JsonFrame => {
                let source = source(true, self.shared.library.inlines);
                for (name, line) in &source.inlined {
                    self.inlined(name).json_members(line.as_ref(), out.put("{"));
                    out.put(r#","inlined":true},"#);
                }
                self.json_members(source.line.as_ref(), out.put("{"));
                out.put("},");
            }
            Style::JsonMembers => {
                self.json_members(source(false, self.shared.library.inlines).line.as_ref(), out)
            }
        }
    }

    /// As in perf, an inlined function shows the offset in the real one.
    fn inlined<'n>(&'n self, name: &'n str) -> Named<'n> {
        Named { function: Some((name, self.function.map_or(0, |(_, into)| into))), ..*self }
    }

    fn names(&self, fields: Fields, source: &Source, out: &mut Vec<u8>) {
        self.symbol_field(fields, out);
        if fields.intersects(Fields::DSO | Fields::DSOFF) {
            write_binary(self.place, fields, self.shared, out.put(" "));
        }
        line_field(source.line.as_ref(), fields, out);
    }

    fn symbol_field(&self, fields: Fields, out: &mut Vec<u8>) {
        if fields.contains(Fields::SYM) {
            self.symbol(fields.contains(Fields::SYMOFF), out.put(" "));
        }
    }

    fn symbol(&self, with_offset: bool, out: &mut Vec<u8>) {
        match self.function {
            Some((name, into)) if with_offset => out.put(name).put("+0x").hex(into, 0),
            Some((name, _)) => out.put(name),
            None => out.put("[unknown]"),
        };
    }

    fn json_members(&self, line: Option<&SourceLine>, out: &mut Vec<u8>) {
        match self.function {
            Some((name, into)) => {
                json_string(out.put(r#""sym":"#), name);
                out.put(r#","symoff":"#).decimal(into, 0);
            }
            None => _ = out.put(r#""sym":null,"symoff":null"#),
        }
        match self.place.binary.map(|id| &self.shared.index.model.binaries()[id.0 as usize]) {
            Some(binary) => {
                json_string(out.put(r#","dso":"#), &printable(&binary.short_name()));
                json_string(out.put(r#","path":"#), &printable(&binary.path));
            }
            None => _ = out.put(r#","dso":null,"path":null"#),
        }
        out.put(r#","dsoff":"0x"#).hex(self.place.offset.0, 0).put("\"");
        if let Some(line) = line {
            json_string(out.put(r#","file":"#), &line.path);
            out.put(r#","line":"#).decimal(line.number, 0);
        }
    }
}

fn line_field(line: Option<&SourceLine>, fields: Fields, out: &mut Vec<u8>) {
    if let Some(line) = line.filter(|_| fields.contains(Fields::SRCLINE)) {
        out.put("\n  ").put(line.to_string());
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

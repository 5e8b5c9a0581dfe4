//! The functions of a binary's file: those that have a symbol, and those that only its unwind tables show.

use std::ops::Range;
use std::sync::OnceLock;

use perfpipe_symbols::{Image, LinkAddr, Symbol};
use perfpipe_unwind::{Architecture, FrameTables};

/// Joins a binary's name and an offset. Readers of `script` would strip a `+0x`, and shells leave this alone.
const AT_OFFSET: &str = "@0x";

/// For a name that was made up for a function without a symbol, the part that stands for its binary.
pub fn binary_in_made_up_name(name: &str) -> Option<&str> {
    let digits = name.bytes().rev().take_while(u8::is_ascii_hexdigit).count();
    let binary = name[..name.len() - digits].strip_suffix(AT_OFFSET)?;
    (digits > 0 && binary.chars().all(is_harmless)).then_some(binary)
}

/// Readers of `script` and of folded stacks give a meaning to spaces, brackets, `;` and `->`.
fn is_harmless(character: char) -> bool {
    character.is_alphanumeric() || "._+-".contains(character)
}

#[derive(Debug)]
pub struct Program {
    pub image: Image,
    /// How made-up names start.
    stem: String,
    tables: OnceLock<Option<FrameTables>>,
}

impl Program {
    pub fn new(image: Image, short_name: &[u8]) -> Program {
        let name = String::from_utf8_lossy(short_name);
        let name = name.trim_end_matches(" (deleted)").trim_matches(['[', ']']);
        Program {
            image,
            stem: name.replace(|character| !is_harmless(character), "_"),
            tables: OnceLock::new(),
        }
    }

    pub fn architecture(&self) -> Option<Architecture> {
        Architecture::of_processor(self.image.processor())
    }

    pub fn tables(&self) -> Option<&FrameTables> {
        self.tables.get_or_init(|| Some(FrameTables::new(&self.image, self.architecture()?))).as_ref()
    }

    /// The unwind tables are read only where no symbol's size covers the address.
    pub fn function_at(&self, address: LinkAddr) -> Option<Symbol> {
        let symbols = self.image.symbols();
        let listed = symbols.find(address);
        if listed.is_some_and(|symbol| symbols.is_within_size(symbol, address)) {
            return listed;
        }
        // A symbol without a size reaches to the next one, over any functions that have lost theirs.
        let is_another = |bounds: &Range<LinkAddr>| listed.is_none_or(|symbol| symbol.start < bounds.start);
        self.bounds(address).filter(is_another).map(|bounds| Symbol::unlisted(bounds.start)).or(listed)
    }

    /// Addresses around this one that [`function_at`](Self::function_at) and, a byte later,
    /// [`caller_at`](Self::caller_at) give its `function` for.
    pub fn stretch(&self, address: LinkAddr, function: Symbol) -> Option<Range<LinkAddr>> {
        let symbols = self.image.symbols();
        let stretch = symbols.stretch(address);
        if function.is_listed() {
            let is_within =
                symbols.find(address) == Some(function) && symbols.is_within_size(function, address);
            return is_within.then_some(stretch);
        }
        let (start, end) = (stretch.start.max(function.start), stretch.end.min(self.bounds(address)?.end));
        // Another entry of the unwind tables may start within this one.
        (end.0 > start.0 + 1 && self.bounds(LinkAddr(end.0 - 1))?.start == function.start)
            .then_some(start..end)
    }

    /// The function that made the call which returns to `address`.
    pub fn caller_at(&self, address: LinkAddr) -> Option<Symbol> {
        let caller = self.function_at(LinkAddr(address.0.checked_sub(1)?))?;
        // The unwind entry of the code that a signal handler returns to starts a byte before its symbol.
        let is_lead_in = !caller.is_listed() && caller.start.0 + 1 == address.0;
        is_lead_in.then(|| self.function_at(address)).flatten().or(Some(caller))
    }

    /// Those of the function at `address`, by the unwind tables.
    pub fn bounds(&self, address: LinkAddr) -> Option<Range<LinkAddr>> {
        let bounds = self.tables()?.function(address)?;
        self.image.offset_of(bounds.start).map(|_| bounds)
    }

    pub fn name(&self, function: Symbol, demangled: bool) -> Vec<u8> {
        if function.is_listed() {
            return self.image.symbols().name(function.index, demangled);
        }
        let offset = self.image.offset_of(function.start).unwrap_or_default();
        format!("{}{AT_OFFSET}{:x}", self.stem, offset.0).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_names_are_told_from_real_ones() {
        assert_eq!(binary_in_made_up_name("libstdc++.so.6@0xa1f0"), Some("libstdc++.so.6"));
        for real in ["puts@plt", "face", "memcpy@GLIBC_2.14", "app@0x", "JS:*f /app.js@0x10", "é"] {
            assert_eq!(binary_in_made_up_name(real), None, "{real}");
        }
    }
}

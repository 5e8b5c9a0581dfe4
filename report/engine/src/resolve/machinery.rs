//! Leaves a runtime's own machinery out of the stacks that have its frames.

use perfpipe_common::records::{Language, RuntimeFrameId};

use super::{AddressCache, CodeAddress, Library, Place};
use crate::model::{BinaryKind, Model};

/// What is cached of a place: these two bits, one for each language that it is an exception of, and its binary.
const IS_GENERATED: u32 = 1;
const IS_C_LIBRARY: u32 = 2;
const FIRST_EXCEPTION: u32 = 4;
const MOST_LANGUAGES: usize = 8;
const BINARY_SHIFT: u32 = 10;

#[derive(Debug, Default)]
pub struct Machinery {
    traits: AddressCache,
    /// How many languages the cache knows of.
    languages: usize,
}

pub fn is_of_runtime(code: &CodeAddress) -> bool {
    RuntimeFrameId::at(code.address).is_some()
}

impl Machinery {
    /// `frames` are innermost first.
    pub fn remove(&mut self, frames: &mut Vec<CodeAddress>, model: &Model, library: &Library) {
        let Some(innermost) = frames.iter().position(is_of_runtime) else { return };
        let Some((number, language)) = language_of(frames[innermost], model) else { return };
        if std::mem::replace(&mut self.languages, model.languages().len()) != self.languages {
            self.traits = AddressCache::default();
        }
        let mut traits = |code| self.traits.get(code, model, |place| traits_of(place, model, library));
        let host = frames[innermost..]
            .iter()
            .find(|code| !is_of_runtime(code))
            .map(|&host| traits(host) >> BINARY_SHIFT);
        let (mut kept, mut follows_runtime) = (Vec::with_capacity(frames.len()), false);
        let mut needed = 0;
        for &code in frames.iter() {
            let is_host = std::mem::replace(&mut follows_runtime, is_of_runtime(&code));
            let own = if follows_runtime || code.mode.is_kernel() { 0 } else { traits(code) };
            let is_exception = own & FIRST_EXCEPTION << number != 0;
            let is_machinery = if language.is_whole_binary {
                Some(own >> BINARY_SHIFT) == host && !is_exception
            } else {
                is_exception
            };
            if follows_runtime
                || code.mode.is_kernel()
                || !(is_host || is_machinery || own & IS_GENERATED != 0)
            {
                kept.push(code);
                needed = if own & IS_C_LIBRARY == 0 { kept.len() } else { needed };
            }
        }
        // That the C library started the thread is no news.
        kept.truncate(needed);
        *frames = kept;
    }
}

fn language_of(code: CodeAddress, model: &Model) -> Option<(usize, &Language)> {
    let BinaryKind::Source { language, .. } = model.binary(model.runtime_frame_at(code.address)?.binary).kind
    else {
        return None;
    };
    language.filter(|&number| number < MOST_LANGUAGES).map(|number| (number, &model.languages()[number]))
}

fn traits_of(place: Place, model: &Model, library: &Library) -> u32 {
    let Some((id, binary)) = place.binary.map(|id| (id, model.binary(id))) else { return 0 };
    let mut traits = (id.0 + 1) << BINARY_SHIFT;
    if binary.is_of_jit() || binary.may_hold_generated_code() {
        return traits | IS_GENERATED;
    }
    let file = binary.short_name();
    if ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|start| file.starts_with(start.as_bytes())) {
        return traits | IS_C_LIBRARY;
    }
    let name = library.function_at(model, place).map(|(name, _)| name).unwrap_or_default();
    if name == "_start" {
        return traits | IS_C_LIBRARY;
    }
    for (number, language) in model.languages().iter().take(MOST_LANGUAGES).enumerate() {
        if language.exceptions.iter().any(|start| name.starts_with(start)) {
            traits |= FIRST_EXCEPTION << number;
        }
    }
    traits
}

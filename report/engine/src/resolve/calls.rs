//! What symbols and machine code tell of functions and the calls between them, as one worker caches it.

use std::hash::Hash;

use foldhash::HashMap;
use perfpipe_common::VirtAddr;
use perfpipe_symbols::{Image, LinkAddr, Symbol};
use perfpipe_unwind::{
    Architecture, FrameTables, ReturnSlot, Scratch, direct_callee, returns_from, successor,
};

use super::{AddressCache, CodeAddress, Library, Place};
use crate::interner::Interner;
use crate::model::{BinaryId, Model};

/// All the code of a binary that has no symbol counts as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    binary: BinaryId,
    start: Option<LinkAddr>,
}

/// How things stand at an instruction that was about to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub architecture: Architecture,
    pub slot: ReturnSlot,
    /// It is x86's `push %rbp` or `endbr64`.
    pub looks_like_entry: bool,
}

/// The direct calls of one function by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSites {
    None,
    /// It returns this far into the caller.
    One(u64),
    Several,
}

/// The answers that a worker has had, for all processes.
#[derive(Debug, Default)]
pub struct CallCache {
    functions: ByPlace<Option<Function>>,
    standings: ByPlace<Option<Standing>>,
    /// These two hold distances from the address that was asked about.
    callees: ByPlace<Option<i32>>,
    successors: ByPlace<Option<i32>>,
    sites: HashMap<(Function, Function), CallSites>,
    scratch: Scratch,
}

/// The code of a recording's processes.
pub struct Calls<'a> {
    pub cache: &'a mut CallCache,
    pub model: &'a Model,
    pub library: &'a Library,
}

impl Calls<'_> {
    /// `None` if nothing is mapped there.
    #[inline]
    pub fn function(&mut self, code: CodeAddress) -> Option<Function> {
        self.cache.functions.get(code, self.model, |place| {
            let start = self.library.locate(self.model, place).map(|(symbol, _)| symbol.start);
            Some(Function { binary: place.binary?, start })
        })
    }

    #[inline]
    pub fn standing(&mut self, code: CodeAddress) -> Option<Standing> {
        const PUSH_FRAME_POINTER: [u8; 1] = [0x55];
        const END_BRANCH: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
        let (model, library) = (self.model, self.library);
        self.cache.standings.get(code, model, |place| {
            let site = Site::of(place, model, library)?;
            let architecture = site.architecture;
            let rule = library.unwind_rule(model, place, architecture, &mut self.cache.scratch);
            let into = site.symbol.map(|(_, into)| into);
            let length = into.unwrap_or(u64::MAX).min(ReturnSlot::CODE_BEFORE);
            let start = LinkAddr(site.address.0.wrapping_sub(length));
            let before = site.image.bytes_at(start).and_then(|code| code.slice(0, length));
            let slot = match (&rule, into) {
                (None, Some(0)) => ReturnSlot::at_entry(architecture),
                _ => ReturnSlot::of(rule.as_ref(), before.as_deref().unwrap_or_default(), architecture),
            };
            let looks_like_entry = architecture != Architecture::Aarch64
                && (site.image.bytes_at(site.address)).is_some_and(|code| {
                    code.starts_with(&PUSH_FRAME_POINTER) || code.starts_with(&END_BRANCH)
                });
            Some(Standing { architecture, slot, looks_like_entry })
        })
    }

    /// The start of what the call before a return address calls, if that is a direct call.
    pub fn callee(&mut self, returned: CodeAddress) -> Option<CodeAddress> {
        let distance = self.cache.callees.get(returned, self.model, |place| {
            let site = Site::of(place, self.model, self.library)?;
            let target = direct_callee(site.image, site.address, site.architecture)?;
            let is_start = site.image.symbols().find(target).is_none_or(|symbol| symbol.start == target);
            site.distance_to(target).filter(|_| is_start)
        })?;
        Some(moved(returned, distance))
    }

    /// Whether the call before a return address is one of `function`, if it is a direct call.
    pub fn returns_from(&mut self, returned: CodeAddress, function: CodeAddress) -> Option<bool> {
        let callee = self.callee(returned)?;
        Some(self.function(callee) == self.function(function))
    }

    /// The function in another binary that the PLT stub at `code` leads to.
    pub fn stub_target(&self, code: CodeAddress) -> Option<String> {
        Some(self.name(code)?.strip_suffix("@plt")?.to_owned())
    }

    pub fn name(&self, code: CodeAddress) -> Option<String> {
        let place = Place::of(code, self.model);
        Some(self.library.name(place.binary?, self.library.locate(self.model, place)?.0))
    }

    /// Where the function of `caller` calls that of `callee`.
    pub fn sites(&mut self, caller: CodeAddress, callee: CodeAddress) -> CallSites {
        let Some(pair) = self.function(caller).zip(self.function(callee)) else { return CallSites::None };
        let find = || {
            let target = pair.1.start.filter(|_| pair.0.binary == pair.1.binary)?;
            let site = Site::of(Place::of(caller, self.model), self.model, self.library)?;
            let (symbol @ Symbol { index, start }, _) = site.symbol?;
            let function = if symbol.is_listed() {
                start..site.image.symbols().end(index)
            } else {
                site.tables.function(start)?
            };
            let mut returns = returns_from(site.image, target, function, site.architecture);
            let first = returns.next()?;
            Some(if returns.next().is_none() {
                CallSites::One(first.0 - start.0)
            } else {
                CallSites::Several
            })
        };
        *self.cache.sites.entry(pair).or_insert_with(|| find().unwrap_or(CallSites::None))
    }

    /// An instruction whose unwind rule suits the registers that the one at `code` leaves behind.
    pub fn successor(&mut self, code: CodeAddress) -> Option<CodeAddress> {
        let distance = self.cache.successors.get(code, self.model, |place| {
            let site = Site::of(place, self.model, self.library)?;
            site.distance_to(successor(site.image, site.address, site.architecture)?)
        })?;
        Some(moved(code, distance))
    }
}

fn moved(code: CodeAddress, distance: i32) -> CodeAddress {
    let address = VirtAddr(code.address.0.wrapping_add_signed(distance.into()));
    CodeAddress { address, is_return: false, ..code }
}

/// A place in a binary whose file is at hand.
struct Site<'a> {
    image: &'a Image,
    tables: &'a FrameTables,
    architecture: Architecture,
    address: LinkAddr,
    symbol: Option<(Symbol, u64)>,
}

impl<'a> Site<'a> {
    fn of(place: Place, model: &Model, library: &'a Library) -> Option<Site<'a>> {
        // This also loads the binary.
        let symbol = library.locate(model, place);
        let architecture = Architecture::of_processor(library.image(place.binary?)?.processor())?;
        let (image, tables, address) = library.frame_tables(model, place, architecture)?;
        Some(Site { image, tables, architecture, address, symbol })
    }

    fn distance_to(&self, target: LinkAddr) -> Option<i32> {
        target.0.checked_signed_diff(self.address.0)?.try_into().ok()
    }
}

/// An [`AddressCache`] of values that are no numbers.
#[derive(Debug)]
struct ByPlace<T> {
    numbers: AddressCache,
    values: Interner<T>,
}

impl<T> Default for ByPlace<T> {
    fn default() -> Self {
        ByPlace { numbers: AddressCache::default(), values: Interner::default() }
    }
}

impl<T: Copy + Eq + Hash> ByPlace<T> {
    #[inline]
    fn get(&mut self, code: CodeAddress, model: &Model, compute: impl FnOnce(Place) -> T) -> T {
        let number = self.numbers.get(code, model, |place| self.values.intern(compute(place)));
        self.values.values()[number as usize]
    }
}

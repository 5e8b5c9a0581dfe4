//! Which code a listing is of.

use perfpipe_symbols::{ImageOffset, LinkAddr};

use crate::profile::{Addresses, Frame, ModuleId, Profile};
use crate::resolve::Code;

/// Where nothing tells the bounds of functions, samples in an aligned block of this size are shown together.
const BLOCK: u64 = 256;

/// It stays valid in later snapshots of a live profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub module: ModuleId,
    pub(super) start: LinkAddr,
    pub(super) bounds: Bounds,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bounds {
    Symbol(String),
    UnwindRules { end: LinkAddr },
    Unknown,
}

impl Function {
    /// `None` if the frame is in no binary. It must not be inlined.
    pub(super) fn of(frame: &Frame, addresses: &Addresses) -> Option<Function> {
        let module = frame.module?;
        let (start, bounds) = match &frame.function {
            Some(name) => (LinkAddr(frame.address), Bounds::Symbol(name.clone())),
            None => around(frame, &addresses.code[module.0 as usize]),
        };
        Some(Function { module, start, bounds })
    }

    /// One with no symbol is named by its address.
    pub fn name(&self) -> String {
        match &self.bounds {
            Bounds::Symbol(name) => name.clone(),
            _ => format!("{:#x}", self.start.0),
        }
    }

    pub(super) fn code<'a>(&self, addresses: &'a Addresses) -> &'a Code {
        &addresses.code[self.module.0 as usize]
    }

    pub(super) fn holds(&self, leaf: &Frame, code: &Code) -> bool {
        leaf.module == Some(self.module)
            && match (&self.bounds, &leaf.function) {
                (Bounds::Symbol(name), Some(other)) => leaf.address == self.start.0 && name == other,
                (Bounds::Symbol(_), None) | (_, Some(_)) => false,
                (bounds, None) => around(leaf, code) == (self.start, bounds.clone()),
            }
    }

    /// How an error about it starts.
    pub(super) fn refusal(&self, profile: &Profile) -> String {
        format!("cannot annotate {} in {}", self.name(), profile.modules[self.module.0 as usize].path)
    }
}

fn around(unnamed: &Frame, code: &Code) -> (LinkAddr, Bounds) {
    let address = code.address_at(ImageOffset(unnamed.address)).unwrap_or(LinkAddr(unnamed.address));
    match code.unnamed_function(address) {
        Some(range) => (range.start, Bounds::UnwindRules { end: range.end }),
        None => (LinkAddr(address.0 - address.0 % BLOCK), Bounds::Unknown),
    }
}

//! Which code a listing is of.

use perfpipe_engine::{Code, Frame, ModuleId};
use perfpipe_profile::{Addresses, Profile};
use perfpipe_symbols::{ImageOffset, LinkAddr};

/// Where nothing tells the bounds of functions, samples in an aligned block of this size are shown together.
const BLOCK: u64 = 256;

/// It stays valid in later snapshots of a live profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The binary that it is in.
    pub module: ModuleId,
    pub(super) start: LinkAddr,
    pub(super) bounds: Bounds,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bounds {
    Symbol(String),
    UnwindRules { name: String, end: LinkAddr },
    Unknown,
}

impl Function {
    /// `None` if the frame is in no binary. It must not be inlined.
    pub(super) fn of(frame: &Frame, addresses: &Addresses) -> Option<Function> {
        let module = frame.module?;
        let (start, code) = (LinkAddr(frame.address), &addresses.code[module.0 as usize]);
        let Some(name) = frame.function.clone() else {
            return Some(Function { module, start: block(frame, code), bounds: Bounds::Unknown });
        };
        let bounds = match (!frame.has_real_name()).then(|| code.unnamed_function(start)).flatten() {
            Some(range) => Bounds::UnwindRules { name, end: range.end },
            None => Bounds::Symbol(name),
        };
        Some(Function { module, start, bounds })
    }

    /// One with no known bounds is named by its address.
    pub(crate) fn name(&self) -> String {
        match &self.bounds {
            Bounds::Symbol(name) | Bounds::UnwindRules { name, .. } => name.clone(),
            Bounds::Unknown => format!("{:#x}", self.start.0),
        }
    }

    pub(super) fn code<'a>(&self, addresses: &'a Addresses) -> &'a Code {
        &addresses.code[self.module.0 as usize]
    }

    pub(super) fn holds(&self, leaf: &Frame, code: &Code) -> bool {
        leaf.module == Some(self.module)
            && match (&self.bounds, &leaf.function) {
                (Bounds::Symbol(name) | Bounds::UnwindRules { name, .. }, other) => {
                    leaf.address == self.start.0 && Some(name) == other.as_ref()
                }
                (Bounds::Unknown, other) => other.is_none() && block(leaf, code) == self.start,
            }
    }

    /// How an error about it starts.
    pub(super) fn refusal(&self, profile: &Profile) -> String {
        format!("cannot annotate {} in {}", self.name(), profile.modules[self.module.0 as usize].path)
    }
}

fn block(unnamed: &Frame, code: &Code) -> LinkAddr {
    let address = code.address_at(ImageOffset(unnamed.address)).unwrap_or(LinkAddr(unnamed.address));
    LinkAddr(address.0 - address.0 % BLOCK)
}

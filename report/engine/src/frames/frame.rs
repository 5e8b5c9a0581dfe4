//! What a frame is, and which frames a place in code has.

use perfpipe_common::abi::CpuMode;
use perfpipe_symbols::{ImageOffset, Symbol};

use crate::model::{BinaryId, BinaryKind, Model};
use crate::resolve::{Library, Place, SourceLine, binary_in_made_up_name};

/// CPython gives the stubs of its functions such names in a perf map.
const PYTHON_PREFIX: &str = "py::";

/// A position in [`Catalog::modules`](super::Catalog::modules).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

/// What sort of code a frame stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// Machine code of a file or of the kernel, or an address that nothing maps.
    #[default]
    Native,
    /// A function that the compiler copied into the frame after it. All copies in one binary are one frame.
    Inlined,
    /// Machine code that a JIT compiler made.
    Generated,
    /// A function of a runtime such as Python or Java, which is known by its source.
    Interpreted,
    /// No code at all, but a note such as `[cut stack]` or `[sleeping]`.
    Marker,
}

/// A function, or an address that lies in none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// What sort of code it is.
    pub kind: FrameKind,
    /// `None` if nothing was mapped there.
    pub module: Option<ModuleId>,
    /// `None` if no symbol covers it.
    pub function: Option<String>,
    /// Few frames have any.
    pub spellings: Option<Box<Spellings>>,
    /// The function's start, which tells apart those of one name; without a function, the address.
    pub address: u64,
    /// The privilege level that it ran at.
    pub mode: CpuMode,
    /// Only with [`Detail::lines`].
    pub line: Option<Box<SourceLine>>,
    /// Only with [`Detail::exact`], and not for an inlined frame.
    pub exact: Option<Box<Exact>>,
}

/// The other names of a frame's function. At least one is there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spellings {
    symbol: Option<Box<[u8]>>,
    label: Option<Box<str>>,
}

impl Spellings {
    pub(crate) fn of_symbol(symbol: Box<[u8]>) -> Box<Spellings> {
        Box::new(Spellings { symbol: Some(symbol), label: None })
    }
}

/// The very instruction that a frame is at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Exact {
    /// In the binary, or else the address itself.
    pub offset: ImageOffset,
    /// From the start of the function.
    pub into: u64,
    /// Whether a call returns there.
    pub(crate) is_return: bool,
}

/// What tells frames apart besides their function. Each makes for more of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Inlined functions are frames, unless the user has asked for none.
    pub inlined: bool,
    /// Each line of source is a frame of its own.
    pub lines: bool,
    /// Each instruction is.
    pub exact: bool,
}

impl Frame {
    /// A frame with only a name, as far as its module does not give it more.
    pub fn named(kind: FrameKind, module: Option<ModuleId>, name: String) -> Frame {
        Frame {
            kind,
            module,
            function: Some(name),
            spellings: None,
            address: 0,
            mode: CpuMode::User,
            line: None,
            exact: None,
        }
    }

    /// For a function of C++, its symbol, which has the parameters that tell overloads apart.
    pub fn symbol(&self) -> Option<&[u8]> {
        self.spellings.as_ref()?.symbol.as_deref()
    }

    /// What a person is shown in place of the function's name, once a profile's names have been shortened.
    #[inline]
    pub fn label(&self) -> Option<&str> {
        self.spellings.as_ref()?.label.as_deref()
    }

    /// Gives it a [`label`](Self::label), or takes that away.
    pub fn set_label(&mut self, label: Option<String>) {
        let symbol = self.spellings.take().and_then(|spellings| spellings.symbol);
        let has_any = symbol.is_some() || label.is_some();
        self.spellings = has_any.then(|| Box::new(Spellings { symbol, label: label.map(Into::into) }));
    }

    /// Its label, or else its function's name.
    #[inline]
    pub fn shown(&self) -> Option<&str> {
        self.label().or(self.function.as_deref())
    }

    /// Whether the compiler copied it into its caller.
    #[inline]
    pub fn is_inlined(&self) -> bool {
        self.kind == FrameKind::Inlined
    }

    /// Whether a symbol or debug information names it, and not just its place in its binary.
    pub fn has_real_name(&self) -> bool {
        self.function.as_deref().is_some_and(|name| binary_in_made_up_name(name).is_none())
    }

    /// Its module in the model of a recording.
    pub fn binary(&self) -> Option<BinaryId> {
        self.module.map(|module| BinaryId(module.0))
    }

    /// Its instruction, which is all zeros without [`Detail::exact`].
    pub fn instruction(&self) -> Exact {
        self.exact.as_deref().copied().unwrap_or_default()
    }

    /// A JIT can write the name of its code after the samples in it have been read.
    pub(crate) fn name_belatedly(&mut self, model: &Model, library: &Library) {
        if self.kind == FrameKind::Generated && self.function.is_none() {
            let (binary, offset) = (self.binary(), ImageOffset(self.address));
            let place = Place { binary, offset, mode: self.mode, is_return: self.instruction().is_return };
            let symbol = library.locate(model, place).map(|(symbol, _)| symbol);
            *self = Frame { exact: self.exact.take(), ..Frame::of_function(place, symbol, model, library) };
        }
    }

    /// The function that [`Library::locate`] has found at `place`, or the lack of one.
    pub(super) fn of_function(
        place: Place,
        symbol: Option<Symbol>,
        model: &Model,
        library: &Library,
    ) -> Frame {
        let located = place.binary.zip(symbol).map(|(binary, symbol)| library.name(binary, symbol));
        let function = located.or(place.marker().map(String::from));
        let is_generated = place.binary.is_some_and(|binary| model.binary(binary).is_of_jit());
        let kind = match &function {
            Some(_) if place.binary.is_none() => FrameKind::Marker,
            _ if place
                .binary
                .is_some_and(|id| matches!(model.binary(id).kind, BinaryKind::Source { .. })) =>
            {
                FrameKind::Interpreted
            }
            Some(name) if is_generated && name.starts_with(PYTHON_PREFIX) => FrameKind::Interpreted,
            _ if is_generated => FrameKind::Generated,
            _ => FrameKind::Native,
        };
        let cpp_symbol =
            place.binary.zip(symbol).and_then(|(binary, symbol)| library.cpp_symbol(binary, symbol));
        Frame {
            kind,
            module: place.binary.map(|binary| ModuleId(binary.0)),
            function,
            spellings: cpp_symbol.map(Spellings::of_symbol),
            address: symbol.map_or(place.offset.0, |symbol| symbol.start.0),
            mode: place.mode,
            line: None,
            exact: None,
        }
    }
}

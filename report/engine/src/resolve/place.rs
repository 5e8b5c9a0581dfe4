//! An address of code: in a process, and in a binary.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::{VirtAddr, Words};
use perfpipe_symbols::ImageOffset;

use crate::model::{BinaryId, Mapping, Model, SpaceId};

/// An address of code, with all that is needed to name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress {
    /// The maps that it is looked up in.
    pub space: SpaceId,
    /// The privilege level that it ran at.
    pub mode: CpuMode,
    /// As the process saw it.
    pub address: VirtAddr,
    /// It is where a call will return to. If the call ends its function, that is in the next one.
    pub is_return: bool,
}

const MARKERS: [(CodeAddress, &str); 3] = [
    (CodeAddress::CUT, "[cut stack]"),
    (CodeAddress::MISSING_CALLER, "[missing caller]"),
    (CodeAddress::HIDDEN, ALL_HIDDEN),
];
/// The frame of a stack whose every frame is hidden.
pub const ALL_HIDDEN: &str = "[hidden]";

impl CodeAddress {
    /// The frame at the root of a stack that lacks its outer frames. No call returns to this address.
    pub(crate) const CUT: CodeAddress = CodeAddress {
        space: SpaceId::EMPTY,
        mode: CpuMode::User,
        address: VirtAddr(u64::MAX),
        is_return: true,
    };
    /// Stands for a caller that the kernel's chain skips, and that nothing names.
    pub(crate) const MISSING_CALLER: CodeAddress =
        CodeAddress { address: VirtAddr(u64::MAX - 1), ..CodeAddress::CUT };
    pub(crate) const HIDDEN: CodeAddress =
        CodeAddress { address: VirtAddr(u64::MAX - 2), ..CodeAddress::CUT };

    /// A return address in the same space.
    #[inline(always)]
    pub(crate) fn caller_at(self, address: VirtAddr) -> CodeAddress {
        CodeAddress { address, is_return: true, ..self }
    }

    /// This one, and then its `callers`.
    #[inline(always)]
    pub(crate) fn with_callers(self, callers: Words<'_>) -> impl Iterator<Item = CodeAddress> {
        [self].into_iter().chain(callers.iter().map(move |word| self.caller_at(VirtAddr(word))))
    }
}

/// How many bytes before an address its function is looked up. The kernel's chains also hold interrupted
/// instructions, and its functions are padded anyway.
#[inline(always)]
pub fn step_to_call(is_return: bool, mode: CpuMode) -> u64 {
    u64::from(is_return && !mode.is_kernel())
}

/// Where an address lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// `None` if nothing was mapped there.
    pub binary: Option<BinaryId>,
    /// In the binary, or else the address itself.
    pub offset: ImageOffset,
    pub(crate) mode: CpuMode,
    pub(crate) is_return: bool,
}

impl Place {
    /// Looks an address up in its maps.
    pub fn of(code: CodeAddress, model: &Model) -> Place {
        if let Some(Mapping { binary, offset, .. }) = model.runtime_frame_at(code.address) {
            return Place { binary: Some(binary), offset, mode: code.mode, is_return: false };
        }
        Place::within(Place::code_at(code, model), code)
    }

    /// The map that names an address, unless that is of a runtime's frame.
    #[inline]
    pub(crate) fn code_at(code: CodeAddress, model: &Model) -> Option<Mapping> {
        let in_kernel_image =
            || code.mode.is_kernel().then(|| model.kernel_image_at(code.space, code.address))?.copied();
        model.code_at(code.space, code.address, code.is_return).or_else(in_kernel_image)
    }

    #[inline]
    pub(crate) fn within(mapping: Option<Mapping>, code: CodeAddress) -> Place {
        Place {
            binary: mapping.map(|mapping| mapping.binary),
            offset: mapping.map_or(ImageOffset(code.address.0), |mapping| mapping.offset_of(code.address)),
            mode: code.mode,
            is_return: code.is_return,
        }
    }

    /// The name of a frame that stands for no code.
    pub(crate) fn marker(self) -> Option<&'static str> {
        let (_, name) = MARKERS.into_iter().find(|(code, _)| self.offset.0 == code.address.0)?;
        (self.binary.is_none() && self.is_return).then_some(name)
    }
}

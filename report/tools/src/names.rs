//! Turns the numbers in events into text.

use std::borrow::Cow;

use perfpipe_common::abi::CpuMode;
use perfpipe_common::{Metadata, Timestamp, VirtAddr};
use perfpipe_engine::model::{MachineId, Model, Moment, SpaceId, ThreadName};
use perfpipe_engine::{Catalog, CodeAddress, Frame, Library, Place, Scene, StackId, TimeRanges, TimeSpan};

/// All that is known of the recording so far.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub(crate) metadata: &'a Metadata,
    pub(crate) model: &'a Model,
    pub(crate) library: &'a Library,
    pub(crate) catalog: &'a Catalog,
    /// `None` once the recording has been read.
    pub(crate) scene: Option<&'a Scene<'a>>,
}

/// One address of a callchain.
#[derive(Clone, Debug)]
pub struct Site<'a> {
    /// The real function.
    pub(crate) frame: &'a Frame,
    /// What was inlined there, innermost first.
    pub(crate) inlined: Vec<&'a str>,
    /// The binary's path.
    pub(crate) binary: Option<&'a str>,
}

impl<'a> Names<'a> {
    pub(crate) fn thread(&self, name: ThreadName) -> Cow<'a, str> {
        self.model.name(name)
    }

    /// The times that `--time` stands for in this recording.
    pub(crate) fn span(&self, time: &TimeRanges) -> TimeSpan {
        time.only_span(self.scene.map_or(Timestamp(0), |scene| scene.index.start()))
    }

    pub(crate) fn kernel_at(&self, moment: Moment) -> SpaceId {
        self.model.kernel_at(MachineId::Host, moment, &mut (Moment::FIRST..Moment::LAST))
    }

    /// The function or variable at an address that a field holds, and how far into it that is. It is not cached.
    pub(crate) fn kernel_symbol(&self, address: VirtAddr, moment: Moment) -> Option<(String, u64)> {
        let code =
            CodeAddress { space: self.kernel_at(moment), mode: CpuMode::Kernel, address, is_return: false };
        self.library.function_at(self.model, Place::of(code, self.model))
    }

    /// From the leaf outward.
    pub(crate) fn sites(&self, stack: StackId) -> impl Iterator<Item = Site<'a>> + Clone + use<'a> {
        let (names, catalog) = (*self, self.catalog);
        let sites = catalog.stack(stack).split_inclusive(|&frame| !catalog.frame(frame).is_inlined());
        sites.filter_map(move |frames| names.site(frames.iter().map(|&frame| catalog.frame(frame))))
    }

    /// `frames` are those of one address.
    pub(crate) fn site(&self, mut frames: impl DoubleEndedIterator<Item = &'a Frame>) -> Option<Site<'a>> {
        let frame = frames.next_back()?;
        let inlined = frames.filter_map(|frame| frame.function.as_deref()).collect();
        Some(Site { frame, inlined, binary: self.catalog.module(frame).map(|module| module.path.as_str()) })
    }
}

impl<'a> Site<'a> {
    pub(crate) fn name(&self) -> Option<&'a str> {
        self.frame.function.as_deref()
    }

    /// The name, and how far into that function the address is.
    pub(crate) fn function(&self) -> Option<(String, u64)> {
        Some((self.name()?.to_owned(), self.frame.instruction().into))
    }

    /// In the binary, or else the address itself.
    pub(crate) fn offset(&self) -> u64 {
        self.frame.instruction().offset.0
    }

    pub(crate) fn is_kernel(&self) -> bool {
        self.frame.mode == CpuMode::Kernel
    }
}

//! How a recording holds the frames of Python, Java and other runtimes.
//!
//! A callchain has each as an address that no process can have, just before the native frame that ran it. A tagged
//! record says what that address means.

use twox_hash::XxHash3_128;

use super::{Record, RecordTooLong, tagged};
use crate::{Encoder, VirtAddr};

/// The top byte of such an address. The rest is a hash of the frame, so recordings and their parts agree on it.
const MARK: u64 = 0x7e << 56;

/// Stands for a [`RuntimeFrame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrameId(pub(super) u64);

impl RuntimeFrameId {
    /// It ends a callchain that lacks its runtime's frames, because they could not be read or did not fit it.
    pub const UNREAD: RuntimeFrameId = RuntimeFrameId(MARK);

    /// `None` for an address of code.
    #[inline]
    pub fn at(address: VirtAddr) -> Option<RuntimeFrameId> {
        (address.0 >> 56 == MARK >> 56).then_some(RuntimeFrameId(address.0))
    }

    /// What a callchain has for it.
    pub fn address(self) -> VirtAddr {
        VirtAddr(self.0)
    }
}

/// A line of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuntimeFrame<'a> {
    /// The name of its [`Language`].
    pub language: &'a [u8],
    /// With its class.
    pub function: &'a [u8],
    /// The path of its source.
    pub file: &'a [u8],
    /// What tables call that file.
    pub module: &'a [u8],
    /// Where the function starts, or 0.
    pub first_line: u32,
    /// Where it is running, or 0.
    pub line: u32,
}

impl<'a> RuntimeFrame<'a> {
    const TAG: &'static [u8; 8] = b"PPframes";

    /// `None` for any other record.
    pub fn of(record: &Record<'a>) -> Option<(RuntimeFrameId, RuntimeFrame<'a>)> {
        let mut fields = tagged::fields(record, Self::TAG)?;
        let (id, first_line, line) =
            (RuntimeFrameId::at(VirtAddr(fields.u64()?))?, fields.u32()?, fields.u32()?);
        let mut texts = fields.rest().split(|&byte| byte == 0);
        let (language, function, file, module) = (texts.next()?, texts.next()?, texts.next()?, texts.next()?);
        Some((id, RuntimeFrame { language, function, file, module, first_line, line }))
    }

    /// Equal frames have the same.
    pub fn id(&self) -> RuntimeFrameId {
        let lines = [self.first_line, self.line].map(u32::to_le_bytes);
        RuntimeFrameId(
            MARK | XxHash3_128::oneshot(&[lines.as_flattened(), &self.texts()].concat()) as u64 >> 8 | 1,
        )
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        tagged::encode(out, Self::TAG, |out| {
            _ = out.u64(self.id().0).u32(self.first_line).u32(self.line).c_string(&self.texts())
        })
    }

    fn texts(&self) -> Vec<u8> {
        [self.language, self.function, self.file, self.module].join(&0)
    }
}

/// Says which native frames are only a runtime's machinery, in a stack that has frames of that runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Language {
    /// Such as `Python`.
    pub name: String,
    /// Whether that is all of the binary that runs its frames, or none of it.
    pub is_whole_binary: bool,
    /// How the names of the functions start to which the opposite applies.
    pub exceptions: Vec<String>,
}

impl Language {
    const TAG: &'static [u8; 8] = b"PPlangue";

    /// The exceptions are separated by spaces.
    pub fn new(name: &str, is_whole_binary: bool, exceptions: &str) -> Language {
        let exceptions = exceptions.split_whitespace().map(str::to_owned).collect();
        Language { name: name.to_owned(), is_whole_binary, exceptions }
    }

    /// `None` for any other record.
    pub fn of(record: &Record<'_>) -> Option<Language> {
        let mut fields = tagged::fields(record, Self::TAG)?;
        let is_whole_binary = fields.u64()? != 0;
        let (name, exceptions) = str::from_utf8(fields.c_string()).ok()?.split_once('\n')?;
        Some(Language::new(name, is_whole_binary, exceptions))
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        let text = format!("{}\n{}", self.name, self.exceptions.join(" "));
        tagged::encode(out, Self::TAG, |out| {
            _ = out.u64(self.is_whole_binary.into()).c_string(text.as_bytes())
        })
    }
}

//! Says how far the answer for one place in a binary holds for its neighbours.

use std::ops::Range;

use perfpipe_symbols::{ImageOffset, LinkAddr, Symbol};

use super::{Library, Loaded};
use crate::model::{BinaryId, Model};

impl Library {
    /// The offsets of a binary that may have [`stretch`](Self::stretch)es. With `inlined` frames, one that has debug
    /// information has none.
    pub(crate) fn plain_offsets(
        &self,
        model: &Model,
        id: BinaryId,
        inlined: bool,
    ) -> Option<Range<ImageOffset>> {
        match self.loaded(model, id) {
            Loaded::Image(program) if inlined && self.inlines && program.image.has_debug_info() => None,
            Loaded::Image(program) => program.image.code_offsets(),
            loaded @ (Loaded::Kernel { shift, .. } | Loaded::Module { shift, .. }) => {
                Some(shifted_back(loaded.table()?.span()?, *shift))
            }
            _ => None,
        }
    }

    /// Offsets around that of an instruction, which all lie in its `function` and in no other.
    pub(crate) fn stretch(
        &self,
        id: BinaryId,
        offset: ImageOffset,
        function: Symbol,
    ) -> Option<Range<ImageOffset>> {
        match self.hit(id)? {
            Loaded::Image(program) => {
                let (image, address) = (&program.image, program.image.address_at(offset)?);
                let stretch = program.stretch(address, function)?;
                let offsets = shifted_back(stretch.clone(), address.0.wrapping_sub(offset.0));
                let is_in_one_segment = image.address_at(offsets.start)? == stretch.start
                    && image.address_at(ImageOffset(offsets.end.0.checked_sub(1)?))?.0 == stretch.end.0 - 1;
                is_in_one_segment.then_some(offsets)
            }
            loaded @ (Loaded::Kernel { shift, .. } | Loaded::Module { shift, .. }) => {
                let (table, address) = (loaded.table()?, LinkAddr(offset.0.wrapping_add(*shift)));
                (table.find(address) == Some(function)).then(|| shifted_back(table.stretch(address), *shift))
            }
            _ => None,
        }
    }
}

fn shifted_back(addresses: Range<LinkAddr>, shift: u64) -> Range<ImageOffset> {
    ImageOffset(addresses.start.0.wrapping_sub(shift))..ImageOffset(addresses.end.0.wrapping_sub(shift))
}

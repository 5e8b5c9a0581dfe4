//! Gives binaries that could not be loaded another chance, while their recording goes on.

use std::sync::OnceLock;

use super::{Library, Loaded};
use crate::model::{BinaryKind, Model};

impl Library {
    /// Gives whether one has turned up. Workers must then forget what they know of its addresses.
    pub(crate) fn look_again(&mut self, model: &Model) -> bool {
        let mut has_found = false;
        for (id, binary) in model.numbered_binaries() {
            if binary.kind == BinaryKind::File && self.missing(id).is_some() {
                self.binaries[id.0 as usize] = OnceLock::new();
                has_found |= !matches!(self.loaded(model, id), Loaded::Nothing(_));
            }
        }
        has_found
    }
}

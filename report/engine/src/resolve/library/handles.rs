//! Gives out handles to the code of binaries, which outlive the library.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use perfpipe_common::abi::CpuMode;
use perfpipe_symbols::{Bytes, KernelSymbols, Missing};

use super::{Library, Loaded};
use crate::model::{Binary, BinaryId, BinaryKind, Model};
use crate::resolve::code::{Code, KernelPart, ListedKernel, Store};
use crate::resolve::jit::JitSymbols;

impl Library {
    /// A handle for each binary of the model. Only those of binaries that were hit lead anywhere.
    pub fn code(&self, model: &Model) -> Vec<Code> {
        let binaries = model.numbered_binaries();
        binaries.map(|(id, binary)| Code { store: self.store(id, binary), demangle: self.demangle }).collect()
    }

    /// For each binary of the model: when it was built, or else recorded.
    pub fn built_at(&self, model: &Model) -> Vec<Option<SystemTime>> {
        let of_file = |id| {
            if let Loaded::Image(program) = self.hit(id)? { program.image.bytes().written_at() } else { None }
        };
        model.numbered_binaries().map(|(id, _)| of_file(id).or(self.search.recorded_at)).collect()
    }

    /// A handle for one binary, which is loaded if it has not been hit.
    pub fn code_of(&self, model: &Model, id: BinaryId) -> Code {
        self.loaded(model, id);
        Code { store: self.store(id, model.binary(id)), demangle: self.demangle }
    }

    /// For a binary whose file is not ELF, and so has no symbols but may still be its code.
    pub fn plain_code(&self, model: &Model, id: BinaryId) -> Option<Bytes> {
        let is_plain = matches!(self.loaded(model, id), Loaded::Nothing(Some(Missing::NotElf)));
        is_plain.then(|| self.search.plain_file(&model.binary(id).path))?
    }

    fn store(&self, id: BinaryId, binary: &Binary) -> Store {
        let nowhere = |reason: &str| Store::Nowhere(reason.to_owned());
        let listed = |symbols: &Arc<KernelSymbols>, shift, part, id| {
            let (symbols, search, file) = (symbols.clone(), self.search.clone(), OnceLock::new());
            Store::Kernel(Arc::new(ListedKernel { symbols, shift, part, id, search, file }))
        };
        match (self.hit(id), &binary.kind) {
            (Some(Loaded::Image(program)), _) => Store::File(program.clone()),
            _ if binary.mode == CpuMode::GuestKernel => {
                nowhere("the code of a guest's kernel is not at hand; name its file with --guestvmlinux")
            }
            (Some(Loaded::Kernel { symbols, shift }), BinaryKind::Kernel { anchor }) => {
                let part = KernelPart::Core { anchor: anchor.clone() };
                listed(symbols, *shift, part, self.kernel_id.or(binary.build_id))
            }
            (Some(Loaded::Module { symbols, name, shift }), &BinaryKind::Module { start }) => {
                let part = KernelPart::Module { name: name.clone(), path: binary.path.clone(), start };
                listed(symbols, *shift, part, binary.build_id)
            }
            (Some(Loaded::Source(file)), _) => Store::Source(file.clone()),
            (Some(Loaded::Jit(JitSymbols::Dump(dump))), _) => Store::Jit(dump.clone()),
            (Some(Loaded::Jit(JitSymbols::Map { .. })), _) => nowhere(
                "a perf map has names but no code; have the JIT write a jitdump, as node does with --perf-prof, and record with -k mono",
            ),
            (Some(Loaded::Nothing(Some(Missing::OtherKernel | Missing::HiddenAddresses))), _) => nowhere(
                "it is not the running kernel, or is hidden; name its file with --vmlinux, and those of modules with --symfs",
            ),
            (Some(Loaded::Nothing(Some(missing))), _) => Store::Nowhere(missing.to_string()),
            _ => nowhere("its code is in no file, and the recording has no copy of it"),
        }
    }
}

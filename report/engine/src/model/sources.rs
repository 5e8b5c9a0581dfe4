//! The functions of Python, Java and other runtimes, as the recording defines them. Each source file is a binary.

use std::sync::{Arc, PoisonError, RwLock};

use foldhash::HashMap;
use perfpipe_common::VirtAddr;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::{Language, RuntimeFrame, RuntimeFrameId};
use perfpipe_symbols::{ImageOffset, LinkAddr, SourceFrame, Symbol, SymbolIndex};

use super::{Binary, BinaryId, BinaryKind, Mapping, Model};
use crate::interner::Interner;

/// A name and a first line.
type Function = (Vec<u8>, u32);

/// The functions of one file. A place in it has a function's number above a line's.
#[derive(Clone, Debug, Default)]
pub struct SourceFile {
    path: Vec<u8>,
    functions: Arc<RwLock<Interner<Function>>>,
}

#[derive(Debug, Default)]
pub struct Sources {
    languages: Vec<Language>,
    files: HashMap<BinaryId, SourceFile>,
    places: HashMap<RuntimeFrameId, (BinaryId, ImageOffset)>,
}

impl SourceFile {
    pub(crate) fn path(&self) -> &[u8] {
        &self.path
    }

    pub(crate) fn function_at(offset: ImageOffset) -> Symbol {
        Symbol { index: SymbolIndex((offset.0 >> 32) as u32), start: LinkAddr(offset.0 >> 32 << 32) }
    }

    /// Its name and its first line.
    pub(crate) fn function(&self, index: SymbolIndex) -> Function {
        let functions = self.functions.read().unwrap_or_else(PoisonError::into_inner);
        functions.values().get(index.0 as usize).cloned().unwrap_or_default()
    }

    /// `None` if the runtime gave no line.
    pub(crate) fn line_at(&self, offset: ImageOffset) -> Option<SourceFrame> {
        let line = Some(offset.0 as u32).filter(|&line| line > 0)?;
        let (_, first_line) = self.function(SourceFile::function_at(offset).index);
        Some(SourceFrame {
            function: None,
            file: Some(self.path.clone()),
            line: Some(line),
            function_start: Some(first_line),
        })
    }
}

impl Model {
    /// The languages whose frames the callchains may have.
    pub(crate) fn languages(&self) -> &[Language] {
        &self.sources.languages
    }

    pub(crate) fn source_file(&self, binary: BinaryId) -> SourceFile {
        self.sources.files.get(&binary).cloned().unwrap_or_default()
    }

    pub(super) fn add_language(&mut self, language: Language) {
        if !self.sources.languages.iter().any(|known| known.name == language.name) {
            self.sources.languages.push(language);
        }
    }

    pub(super) fn add_runtime_frame(&mut self, (id, frame): (RuntimeFrameId, RuntimeFrame<'_>)) {
        let language =
            self.sources.languages.iter().position(|known| known.name.as_bytes() == frame.language);
        let kind = BinaryKind::Source { name: frame.module.to_vec(), language };
        let binary = BinaryId(self.binaries.intern(Binary::new(kind, CpuMode::User, frame.file.to_vec())));
        let file = self
            .sources
            .files
            .entry(binary)
            .or_insert_with(|| SourceFile { path: frame.file.to_vec(), ..SourceFile::default() });
        let mut functions = file.functions.write().unwrap_or_else(PoisonError::into_inner);
        let function = functions.intern((frame.function.to_vec(), frame.first_line));
        self.sources
            .places
            .insert(id, (binary, ImageOffset(u64::from(function) << 32 | u64::from(frame.line))));
    }

    /// A map of just the address that stands for a runtime's frame.
    pub(crate) fn runtime_frame_at(&self, start: VirtAddr) -> Option<Mapping> {
        let &(binary, offset) = self.sources.places.get(&RuntimeFrameId::at(start)?)?;
        Some(Mapping { start, end: VirtAddr(start.0 + 1), offset, binary, is_data: false })
    }
}

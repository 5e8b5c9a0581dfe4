//! The symbols of generated code. Unlike those of a file, they can grow while a pipe is read.

use std::path::PathBuf;

use perfpipe_common::Pid;
use perfpipe_common::text::printable;
use perfpipe_symbols::{
    ImageOffset, JitFile, JitSearch, JitTrouble, LinkAddr, Missing, PerfMap, Symbol, SymbolIndex, demangle,
};

use crate::model::{BinaryId, BinaryKind, Model, SharedDump};

#[derive(Debug)]
pub enum JitSymbols {
    Map { pid: Pid, map: Box<PerfMap>, missing: Option<Missing> },
    Dump(SharedDump),
}

impl JitSymbols {
    /// A forked child's map lies over those of its ancestors.
    pub fn of_perf_map(id: BinaryId, pid: Pid, model: &Model, search: &JitSearch) -> JitSymbols {
        let parent = |&id: &BinaryId| match model.binary(id).kind {
            BinaryKind::Jit { parent, .. } => parent,
            _ => None,
        };
        let lineage: Vec<BinaryId> = std::iter::successors(Some(id), parent).collect();
        let mut map = Box::<PerfMap>::default();
        lineage
            .iter()
            .rev()
            .filter_map(|&id| model.jit_writer(id))
            .for_each(|writer| map.add(search, writer));
        JitSymbols::Map { pid, missing: reason(&map, pid, model), map }
    }

    /// Gives whether an address may now have another name.
    pub fn refresh(&mut self, model: &Model, search: &JitSearch) -> bool {
        let JitSymbols::Map { pid, map, missing } = self else { return false };
        let has_grown = map.refresh(search);
        *missing = reason(map, *pid, model);
        has_grown
    }

    /// The symbol at an offset, and how far into it that is.
    pub fn find(&self, offset: ImageOffset) -> Option<(Symbol, u64)> {
        let symbol = match self {
            JitSymbols::Map { map, .. } => map.find(LinkAddr(offset.0)),
            JitSymbols::Dump(dump) => dump.read().function_at(offset),
        };
        symbol.map(|symbol| (symbol, offset.0 - symbol.start.0))
    }

    pub fn count(&self) -> usize {
        match self {
            JitSymbols::Map { map, .. } => map.len(),
            JitSymbols::Dump(dump) => dump.read().function_count(),
        }
    }

    /// perf demangles the names of a dump, and not those of a map.
    pub fn name(&self, index: SymbolIndex, demangled: bool) -> Vec<u8> {
        match self {
            JitSymbols::Map { map, .. } => map.name(index).to_vec(),
            JitSymbols::Dump(dump) if demangled => demangle(dump.read().name(index)).into_owned(),
            JitSymbols::Dump(dump) => dump.read().name(index).to_vec(),
        }
    }

    pub fn missing(&self) -> Option<&Missing> {
        match self {
            JitSymbols::Map { missing, .. } => missing.as_ref(),
            JitSymbols::Dump(_) => None,
        }
    }

    /// For each file that was read, its path beneath `--symfs`, and where it is now.
    pub fn files(&self) -> Vec<(PathBuf, PathBuf)> {
        let paths = |file: &JitFile| (file.recorded.clone(), file.found.clone());
        match self {
            JitSymbols::Map { map, .. } => map.files().map(paths).collect(),
            JitSymbols::Dump(dump) => dump.read().file().map(paths).into_iter().collect(),
        }
    }
}

/// A process that writes a jitdump needs no map, so what it lacks is the dump's fault.
fn reason(map: &PerfMap, pid: Pid, model: &Model) -> Option<Missing> {
    let trouble = match (map.trouble()?, model.jit_dump_of(pid)) {
        (JitTrouble::NoMap, Some((binary, dump))) => JitTrouble::InDump {
            path: printable(&binary.path).into_owned(),
            trouble: Box::new(dump.read().trouble()?.clone()),
        },
        (trouble, _) => trouble.clone(),
    };
    Some(Missing::Jit(trouble))
}

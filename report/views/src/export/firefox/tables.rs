//! The tables that all threads share: stacks, frames, functions, binaries and strings.
//!
//! Stacks are sorted by the names of their frames, so no row depends on the workers, and each stack has as
//! much in common with the one before as with any earlier one. That makes the tree of them in one pass.

use perfpipe_common::abi::CpuMode;
use perfpipe_engine::Catalog;
use perfpipe_engine::model::Model;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Frame, FrameKind, Interner};
use perfpipe_profile::folded::frame_name;
use prefetch_index::prefetch_index;
use serde::Serialize;
use serde_json::{Value, json};

use super::collect::{Collector, Kind};
use crate::classes::Classes;

/// Sorted stacks lie all over memory, and are fetched so many ahead.
const LOOKAHEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Other,
    User,
    Kernel,
    Jit,
}

impl Category {
    /// In the order of the variants. The grey one is the viewer's default.
    pub fn all() -> Value {
        let all = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange"), ("JIT", "green")];
        all.iter()
            .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}))
            .collect()
    }

    fn of(frame: &Frame, model: &Model) -> Category {
        match (
            frame.kind == FrameKind::Interpreted
                || frame.binary().is_some_and(|id| model.binary(id).is_of_jit()),
            frame.mode,
        ) {
            (true, _) => Category::Jit,
            (_, CpuMode::User | CpuMode::GuestUser) => Category::User,
            (_, CpuMode::Kernel | CpuMode::GuestKernel) => Category::Kernel,
            (_, CpuMode::Hypervisor | CpuMode::Unknown) => Category::Other,
        }
    }
}

/// A row of the table of frames. It names frames by their class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameRow {
    class: u32,
    /// The real function that it was inlined into, and how deeply.
    host: u32,
    inline_depth: u32,
}

#[derive(Default, Serialize)]
pub struct StackTable {
    frame: Vec<u32>,
    prefix: Vec<Option<u32>>,
    length: usize,
}

pub struct Tables<'a> {
    catalog: &'a Catalog,
    model: &'a Model,
    classes: Classes,
    frames: Interner<FrameRow>,
    /// For each class, the row that it had last, with its number. That spares most lookups.
    last_rows: Vec<Option<(FrameRow, u32)>>,
    pub stacks: StackTable,
}

impl<'a> Tables<'a> {
    /// Takes the collectors' stacks, and points their samples at the rows that those become.
    pub fn new(
        collectors: &mut [Collector],
        catalog: &'a Catalog,
        model: &'a Model,
        workers: Workers,
    ) -> Self {
        let classes = Classes::new(catalog.frames.iter().map(|frame| {
            (
                binary_of(catalog, frame),
                frame_name(catalog, frame),
                Category::of(frame, model),
                frame.is_inlined(),
            )
        }));
        let mut rows: Vec<Vec<u32>> =
            collectors.iter().map(|collector| vec![0; collector.stacks.len()]).collect();
        let spelled = workers.map(collectors.iter_mut(), |collector| {
            let (mut all, stacks) = (Vec::new(), std::mem::take(&mut collector.stacks));
            let places = Vec::from_iter(stacks.into_iter().map(|(stack, number)| {
                all.extend(stack.iter().rev().map(|frame| classes.of[frame.0 as usize]));
                (all.len() - stack.len()..all.len(), number)
            }));
            (all, places)
        });
        let mut stacks = Vec::with_capacity(rows.iter().map(Vec::len).sum());
        for ((all, places), worker) in spelled.iter().zip(0_u32..) {
            stacks.extend(places.iter().map(|(place, number)| (&all[place.clone()], worker, *number)));
        }
        workers.sort_by(&mut stacks, |a, b| a.0.cmp(b.0));

        let (frames, last_rows) = (Interner::default(), vec![None; classes.examples.len()]);
        let mut tables = Tables { catalog, model, classes, frames, last_rows, stacks: StackTable::default() };
        let mut path = Vec::new();
        for (position, &(stack, worker, number)) in stacks.iter().enumerate() {
            stacks.get(position + LOOKAHEAD).inspect(|later| prefetch_index(later.0, later.0.len() / 2));
            rows[worker as usize][number as usize] = tables.add(stack, &mut path);
        }
        workers.map(collectors.iter_mut().zip(&rows), |(collector, rows)| {
            for incident in &mut collector.incidents {
                if let Kind::Sample { stack, .. } = &mut incident.kind {
                    *stack = rows[*stack as usize];
                }
            }
        });
        tables
    }

    /// `path` holds the rows of the stack before, from its root, and then those of this one.
    fn add(&mut self, stack: &[u32], path: &mut Vec<(FrameRow, u32)>) -> u32 {
        let common = path.iter().zip(stack).take_while(|((frame, _), class)| frame.class == **class).count();
        path.truncate(common);
        for &class in &stack[common..] {
            let frame = match path.last() {
                Some((caller, _)) if self.frame(class).is_inlined() => {
                    FrameRow { class, host: caller.host, inline_depth: caller.inline_depth + 1 }
                }
                _ => FrameRow { class, host: class, inline_depth: 0 },
            };
            let last = &mut self.last_rows[class as usize];
            last.take_if(|(last, _)| *last != frame);
            self.stacks.frame.push(last.get_or_insert_with(|| (frame, self.frames.intern(frame))).1);
            self.stacks.prefix.push(path.last().map(|&(_, row)| row));
            path.push((frame, self.stacks.length as u32));
            self.stacks.length += 1;
        }
        path.last().map_or(0, |&(_, row)| row)
    }

    fn frame(&self, class: u32) -> &'a Frame {
        &self.catalog.frames[self.classes.examples[class as usize] as usize]
    }

    /// The list of binaries, and the shared tables other than the stacks. Their strings follow the `first`.
    pub fn describe(&self, first: &[String]) -> (Value, Value) {
        let mut strings = Interner::default();
        let mut string = |text: &str| first.len() + strings.intern(text.to_owned()) as usize;
        let (mut binaries, mut functions, mut symbols) =
            (Interner::default(), Interner::default(), Interner::default());
        let mut function = |class| {
            let frame = self.frame(class);
            (string(&frame_name(self.catalog, frame)), binaries.intern(binary_of(self.catalog, frame)))
        };
        let rows = self.frames.values();
        let func: Vec<u32> = rows.iter().map(|row| functions.intern(function(row.class))).collect();
        // The viewer marks a function as inlined only if it knows the symbol that holds it.
        let symbol = |row: &FrameRow| (row.inline_depth > 0).then(|| symbols.intern(function(row.host)));
        let native_symbol: Vec<Option<u32>> = rows.iter().map(symbol).collect();
        let category = rows.iter().map(|row| Category::of(self.frame(row.class), self.model) as u8);

        let same = |value: Value, length: usize| Value::Array(vec![value; length]);
        let nulls = |length| same(Value::Null, length);
        let frame_table = json!({
            "func": func,
            "category": Value::from_iter(category),
            "subcategory": same(0.into(), rows.len()),
            "inlineDepth": Value::from_iter(rows.iter().map(|row| row.inline_depth)),
            "nativeSymbol": native_symbol,
            "address": same((-1).into(), rows.len()),
            "innerWindowID": nulls(rows.len()),
            "line": nulls(rows.len()),
            "column": nulls(rows.len()),
            "length": rows.len(),
        });
        let (names, resources): (Vec<_>, Vec<_>) = functions.into_values().into_iter().unzip();
        let func_table = json!({
            "name": names,
            "resource": resources,
            "isJS": same(false.into(), names.len()),
            "relevantForJS": same(false.into(), names.len()),
            "source": nulls(names.len()),
            "lineNumber": nulls(names.len()),
            "columnNumber": nulls(names.len()),
            "length": names.len(),
        });
        let (names, libraries): (Vec<_>, Vec<_>) = symbols.into_values().into_iter().unzip();
        let native_symbols = json!({
            "name": names,
            "libIndex": libraries,
            "address": same(0.into(), names.len()),
            "functionSize": nulls(names.len()),
            "length": names.len(),
        });
        const LIBRARY: u8 = 1;
        let binaries = binaries.into_values();
        let resource_table = json!({
            "name": Value::from_iter(binaries.iter().map(|(name, _)| string(name))),
            "lib": Value::from_iter(0..binaries.len()),
            "type": same(LIBRARY.into(), binaries.len()),
            "host": nulls(binaries.len()),
            "length": binaries.len(),
        });
        let libraries = binaries.iter().map(|(name, path)| {
            json!({"name": name, "path": path, "debugName": name, "debugPath": path, "breakpadId": "", "codeId": null, "arch": ""})
        });
        let tables = [
            ("frameTable", frame_table),
            ("funcTable", func_table),
            ("nativeSymbols", native_symbols),
            ("resourceTable", resource_table),
            ("sources", json!({"filename": [], "id": [], "length": 0})),
            ("stringArray", first.iter().cloned().chain(strings.into_values()).collect()),
        ];
        (libraries.collect(), tables.into_iter().collect())
    }
}

/// The name and the path.
fn binary_of<'a>(catalog: &'a Catalog, frame: &Frame) -> (&'a str, &'a str) {
    (catalog.module_name(frame), catalog.module(frame).map_or("", |module| &module.path))
}

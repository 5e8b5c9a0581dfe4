//! The methods that .NET has written down so far.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use perfpipe_common::records::RuntimeFrameId;

use super::prologue::{Prologue, size_after_replacement};
use crate::memory::{Pointer, View};
use crate::names::{Function, LONGEST_NAME, Names};

const MOST_METHODS: usize = 1 << 21;
/// So much of the map is read for one sample. A longer line is skipped.
const PIECE: usize = 1 << 20;

#[derive(Debug)]
pub struct Methods {
    map: File,
    read_to: u64,
    by_start: BTreeMap<Pointer, Method>,
}

#[derive(Debug)]
struct Method {
    end: Pointer,
    /// Where its name is in the map.
    name_at: u64,
    /// Once that has been read. A stub has none.
    facts: Option<Option<Facts>>,
}

/// What is known of a method.
#[derive(Debug)]
pub struct Facts {
    pub start: Pointer,
    pub frame: RuntimeFrameId,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Shape {
    Usual(Prologue),
    /// See [`size_after_replacement`].
    Replacement(Option<u64>),
}

impl Methods {
    pub fn new(map: File) -> Methods {
        Methods { map, read_to: 0, by_start: BTreeMap::new() }
    }

    /// Takes in what the map has gained.
    pub fn read_on(&mut self) -> Option<()> {
        let unread = self.map.metadata().ok()?.len().checked_sub(self.read_to)?;
        let mut text = vec![0; PIECE.min(unread as usize)];
        self.map.read_exact_at(&mut text, self.read_to).ok()?;
        for line in text
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n") || line.len() == PIECE)
        {
            self.read_to += line.len() as u64;
            let mut words = line.splitn(3, |&byte| byte == b' ');
            let mut number =
                || u64::from_str_radix(str::from_utf8(words.next()?).ok()?.trim_start_matches("0x"), 16).ok();
            if let (Some(start), Some(size), Some(name)) = (number().map(Pointer), number(), words.next())
                && self.by_start.len() < MOST_METHODS
            {
                let (end, name_at) = (start + size, self.read_to - name.len() as u64);
                self.by_start.extract_if(start..end.max(start), |_, _| true).for_each(drop);
                self.by_start.insert(start, Method { end, name_at, facts: None });
            }
        }
        Some(())
    }

    pub fn at(&mut self, address: Pointer, memory: &mut View<'_>, names: &mut Names<'_>) -> Option<&Facts> {
        let (&start, method) =
            self.by_start.range_mut(..=address).next_back().filter(|(_, method)| address < method.end)?;
        let read = || {
            let mut text = vec![0; LONGEST_NAME];
            self.map.read_at(&mut text, method.name_at).ok()?;
            let text = String::from_utf8_lossy(text.split(|&byte| byte == b'\n').next()?);
            let frame = names.frame(&parse(&text)?, 0);
            let shape = if text.ends_with("OSR]") {
                Shape::Replacement(size_after_replacement(start, method.end.beyond(start)?, memory))
            } else {
                Shape::Usual(Prologue::read(start, memory)?)
            };
            Some(Facts { start, frame, shape })
        };
        method.facts.get_or_insert_with(read).as_ref()
    }
}

/// From `instance void [Shop] Shop.Cart::Add(int32)[Optimized]`. A result's type can name an assembly too.
fn parse(text: &str) -> Option<Function> {
    let (owner, method) = text.split_once("::")?;
    let (before, class) = owner.rsplit_once("] ").filter(|(before, _)| before.contains(" ["))?;
    let assembly = format!("{}.dll", before.rsplit_once(" [")?.1);
    let name = format!("{class}.{}", method.split_once('(')?.0);
    Some(Function { name, module: assembly.clone(), file: assembly, first_line: 0 })
}

#[test]
fn a_method_is_known_by_its_class_and_its_assembly() {
    let parsed = |text| parse(text).map(|function| format!("{} in {}", function.name, function.module));
    let generic = "instance class [System.Runtime]List`1<!0> [Shop] Shop.Cart`1[System.Int32]::Items(int32)[QuickJitted]";
    assert_eq!(parsed(generic).as_deref(), Some("Shop.Cart`1[System.Int32].Items in Shop.dll"));
    assert_eq!(parsed("stub<12> GenerateResolveStub<VirtualCallStubManager::Resolve>"), None);
}

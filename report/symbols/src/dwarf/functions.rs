//! Which function covers an address, and which calls were inlined there.

use std::sync::OnceLock;

use gimli::UnitOffset;

use super::spans::Spans;
use super::units::{Entry, Unit};

/// Compilers stop far short of this. It bounds the frames that one address can stand for.
const DEEPEST: usize = 1024;
/// Entries can share a list of ranges, so a small file could claim ranges without end. Real ones need
/// several bytes of entries for each.
const RANGES_PER_BYTE: usize = 4;

/// The functions of one unit. The inside of each is read when it is first hit.
#[derive(Debug)]
pub struct Functions {
    spans: Spans<usize>,
    bodies: Vec<(UnitOffset, OnceLock<Option<Body>>)>,
}

/// A function itself, or a call that was inlined into it.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub entry: UnitOffset,
    /// Where the enclosing scope makes the call.
    pub call_file: Option<u64>,
    pub call_line: u32,
    parent: usize,
    depth: usize,
}

/// The scopes of a function, starting with its own.
#[derive(Debug)]
pub struct Body {
    scopes: Vec<Scope>,
    spans: Spans<usize>,
}

/// Debug information that cannot be right.
#[derive(Clone, Copy, Debug)]
pub struct Damaged;

impl From<gimli::Error> for Damaged {
    fn from(_: gimli::Error) -> Damaged {
        Damaged
    }
}

impl Functions {
    pub fn read(unit: &Unit<'_>) -> Result<Functions, Damaged> {
        let (mut spans, mut bodies) = (Vec::new(), Vec::new());
        let (mut entries, mut entry) = (unit.raw.entries_raw(None)?, Entry::null());
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(shape) = entries.read_abbreviation()? else { continue };
            let has_code = shape.tag() == gimli::DW_TAG_subprogram
                && (shape.attributes().iter())
                    .any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges));
            entries.skip_attributes(shape.attributes())?;
            if has_code {
                unit.raw.entries_raw(Some(offset))?.read_entry(&mut entry)?;
                unit.ranges(&entry, |range| spans.push((range, bodies.len())))?;
                bodies.push((offset, OnceLock::new()));
                check_count(spans.len(), unit)?;
            }
        }
        Ok(Functions { spans: Spans::new(spans), bodies })
    }

    pub fn body_at(&self, unit: &Unit<'_>, address: u64) -> Result<Option<&Body>, Damaged> {
        let Some(index) = self.spans.covering(address).next() else { return Ok(None) };
        let (offset, body) = &self.bodies[index];
        body.get_or_init(|| Body::read(unit, *offset).ok()).as_ref().ok_or(Damaged).map(Some)
    }
}

impl Body {
    fn read(unit: &Unit<'_>, offset: UnitOffset) -> Result<Body, Damaged> {
        let (mut entries, mut entry) = (unit.raw.entries_raw(Some(offset))?, Entry::null());
        entries.read_entry(&mut entry)?;
        let mut scopes = vec![Scope { entry: offset, call_file: None, call_line: 0, parent: 0, depth: 0 }];
        let mut spans = Vec::new();
        // The inlined calls that enclose the next entry, each with its depth among all entries.
        let mut open: Vec<(isize, usize)> = Vec::new();
        // A function within this one has its own body.
        let mut foreign_below = isize::MAX;
        while entries.next_depth() > 0 && !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(shape) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(shape.attributes())?;
            if depth > foreign_below {
                continue;
            }
            foreign_below = if shape.tag() == gimli::DW_TAG_subprogram { depth } else { isize::MAX };
            while open.pop_if(|(opened, _)| *opened >= depth).is_some() {}
            if shape.tag() != gimli::DW_TAG_inlined_subroutine {
                continue;
            }
            if open.len() == DEEPEST {
                return Err(Damaged);
            }
            unit.raw.entries_raw(Some(offset))?.read_entry(&mut entry)?;
            unit.ranges(&entry, |range| spans.push((range, scopes.len())))?;
            check_count(spans.len(), unit)?;
            let number = |name| entry.attr(name)?.udata_value();
            let parent = open.last().map_or(0, |&(_, scope)| scope);
            open.push((depth, scopes.len()));
            scopes.push(Scope {
                entry: offset,
                call_file: number(gimli::DW_AT_call_file),
                call_line: number(gimli::DW_AT_call_line).and_then(|line| line.try_into().ok()).unwrap_or(0),
                parent,
                depth: open.len(),
            });
        }
        Ok(Body { scopes, spans: Spans::new(spans) })
    }

    /// Innermost first, and ending with the function itself.
    pub fn scopes_at(&self, address: u64) -> impl Iterator<Item = &Scope> {
        let innermost = self.spans.covering(address).max_by_key(|&index| self.scopes[index].depth);
        let enclosing = |scope: &&Scope| (scope.depth > 0).then(|| &self.scopes[scope.parent]);
        std::iter::successors(Some(&self.scopes[innermost.unwrap_or(0)]), enclosing)
    }
}

fn check_count(ranges: usize, unit: &Unit<'_>) -> Result<(), Damaged> {
    let is_plausible = ranges <= (1 << 16) + RANGES_PER_BYTE * unit.raw.header.unit_length();
    if is_plausible { Ok(()) } else { Err(Damaged) }
}

//! The pieces of code that a JVM has generated, which it calls blobs, and the methods that were compiled into them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use foldhash::HashMap;
use perfpipe_common::records::RuntimeFrameId;

use super::RECHECK_AFTER;
use super::methods::Methods;
use super::tables::Fields;
use crate::memory::Pointer;
use crate::names::Names;

const MOST_BLOBS: usize = 1 << 15;
const MOST_HEAPS: u64 = 8;
/// Each entry of a heap's map leads back by up to 254 segments, and a free segment has 255.
const FREE: u8 = 0xff;
const MOST_HOPS: usize = 1 << 14;
const LARGEST_SCOPE_TABLE: u64 = 4 << 20;
const DEEPEST_INLINING: usize = 256;

#[derive(Debug, Default)]
pub struct CodeCache(BTreeMap<Pointer, Blob>);

#[derive(Debug)]
pub struct Blob {
    pub code: Range<Pointer>,
    /// In bytes, with the return address. A stub may state none.
    pub frame_size: u64,
    pub kind: Kind,
    checked_at: Instant,
}

#[derive(Debug)]
pub enum Kind {
    Interpreter,
    Stub,
    Compiled(Box<Compiled>),
}

#[derive(Debug)]
pub struct Compiled {
    id: u64,
    method: Pointer,
    /// The instructions that make its frame.
    pub prologue: Range<Pointer>,
    /// Where in its frame the return address is kept once the code has been given up.
    pub saved_return: u64,
    metadata: Pointer,
    scope_data: Pointer,
    /// For some offsets in the code, where in `scope_data` the innermost method there is described.
    scopes: Vec<(u32, u32)>,
    frames: HashMap<u32, Vec<RuntimeFrameId>>,
}

impl CodeCache {
    /// The blob whose code holds an address.
    pub fn at(&mut self, address: Pointer, now: Instant, fields: &mut Fields<'_, '_>) -> Option<&mut Blob> {
        let known = self.0.range(..=address).next_back().filter(|(_, blob)| blob.code.contains(&address));
        let start = match known.map(|(&start, blob)| (start, now - blob.checked_at <= RECHECK_AFTER)) {
            Some((start, true)) => start,
            known => {
                let old = known.and_then(|(start, _)| self.0.remove_entry(&start));
                let start = find(address, fields)?;
                let id = fields.u32(start, "nmethod::_compile_id");
                let old = old.filter(|(at, blob)| {
                    *at == start && matches!(&blob.kind, Kind::Compiled(it) if Some(it.id) == id)
                });
                let blob = old.map(|(_, blob)| blob).or_else(|| Blob::read(start, address, now, fields))?;
                if self.0.len() == MOST_BLOBS {
                    self.0.clear();
                }
                // Blobs that were freed may have lain within it.
                self.0.extract_if(start..=blob.code.end.max(start), |_, _| true).for_each(drop);
                self.0.insert(start, Blob { checked_at: now, ..blob });
                start
            }
        };
        self.0.get_mut(&start)
    }
}

/// The start of the blob that holds an address.
fn find(address: Pointer, fields: &mut Fields<'_, '_>) -> Option<Pointer> {
    let heaps = fields.pointer(Pointer::NULL, "CodeCache::_heaps")?;
    let list = fields.pointer(heaps, "GrowableArray<int>::_data")?;
    for number in 0..fields.u32(heaps, "GrowableArrayBase::_len")?.min(MOST_HEAPS) {
        let heap = fields.memory.pointer(list + 8 * number)?;
        let (space, map) =
            (heap + fields.tables.get("CodeHeap::_memory")?, heap + fields.tables.get("CodeHeap::_segmap")?);
        let (low, high) =
            (fields.pointer(space, "VirtualSpace::_low")?, fields.pointer(space, "VirtualSpace::_high")?);
        if !(low..high).contains(&address) {
            continue;
        }
        let (map, bits) = (
            fields.pointer(map, "VirtualSpace::_low")?,
            fields.u32(heap, "CodeHeap::_log2_segment_size")? % 32,
        );
        let mut segment = address.beyond(low)? >> bits;
        for _ in 0..MOST_HOPS {
            match fields.memory.u8(map + segment).filter(|&hop| hop != FREE)? {
                0 => break,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        let block = low + (segment << bits);
        let is_used = fields.memory.u8(block + fields.tables.get("HeapBlock::Header::_used")?)? != 0;
        return is_used.then_some(block + fields.tables.get("HeapBlock")?);
    }
    None
}

impl Blob {
    /// `None` unless its code holds `address`.
    fn read(start: Pointer, address: Pointer, now: Instant, fields: &mut Fields<'_, '_>) -> Option<Blob> {
        let first = fields
            .pointer(start, "CodeBlob::_code_begin")
            .or_else(|| Some(start + fields.u32(start, "CodeBlob::_code_offset")?))?;
        let code = Some(first..start + fields.u32(start, "CodeBlob::_data_offset")?)
            .filter(|code| code.contains(&address))?;
        let name = fields.pointer(start, "CodeBlob::_name")?;
        let kind = match &*fields.memory.c_string(name, 256)? {
            "Interpreter" => Kind::Interpreter,
            "nmethod" | "native nmethod" => Kind::Compiled(Box::new(Compiled::read(start, &code, fields)?)),
            _ => Kind::Stub,
        };
        let words = u64::try_from(fields.u32(start, "CodeBlob::_frame_size")? as i32).unwrap_or(0);
        Some(Blob { code, frame_size: 8 * words, kind, checked_at: now })
    }
}

impl Compiled {
    fn read(start: Pointer, code: &Range<Pointer>, fields: &mut Fields<'_, '_>) -> Option<Compiled> {
        let first_scope = fields.u32(start, "nmethod::_scopes_pcs_offset")?;
        // From 23 on, the tables lie outside the blob, and from 25 on the metadata too.
        let (scopes, scope_data, metadata) = match fields.pointer(start, "nmethod::_immutable_data") {
            None => (
                start + first_scope..start + fields.u32(start, "nmethod::_dependencies_offset")?,
                fields.pointer(start, "CompiledMethod::_scopes_data_begin")?,
                start + fields.u32(start, "nmethod::_metadata_offset")?,
            ),
            Some(tables) => {
                let scope_data = tables + fields.u32(start, "nmethod::_scopes_data_offset")?;
                let metadata = match fields.pointer(start, "CodeBlob::_mutable_data") {
                    Some(data) => data + fields.u32(start, "CodeBlob::_relocation_size")?,
                    None => code.end + fields.u16(start, "nmethod::_metadata_offset")?,
                };
                (tables + first_scope..scope_data, scope_data, metadata)
            }
        };
        let table =
            fields.memory.bytes(scopes.start, scopes.end.beyond(scopes.start)?.min(LARGEST_SCOPE_TABLE))?;
        let (at, scope) =
            (fields.tables.get("PcDesc::_pc_offset")?, fields.tables.get("PcDesc::_scope_decode_offset")?);
        let entries = table.chunks(fields.tables.get("PcDesc").filter(|&size| size > 0)? as usize);
        let entries = entries
            .map(|entry| (Pointer::within(entry, at).0 as u32, Pointer::within(entry, scope).0 as u32));
        let entry = fields
            .pointer(start, "nmethod::_verified_entry_point")
            .or_else(|| Some(code.start + fields.u16(start, "nmethod::_verified_entry_offset")?))?;
        let complete = fields.u16(start, "CodeBlob::_frame_complete_offset")? as i16;
        Some(Compiled {
            id: fields.u32(start, "nmethod::_compile_id")?,
            method: fields
                .memory
                .pointer(start + fields.tables.any(["nmethod::_method", "CompiledMethod::_method"])?)?,
            prologue: entry..code.start + u64::try_from(complete).unwrap_or(0),
            saved_return: fields.u32(start, "nmethod::_orig_pc_offset")?,
            metadata,
            scope_data,
            scopes: entries.filter(|&(_, scope)| scope != 0).collect(),
            frames: HashMap::default(),
        })
    }

    pub fn has_call_before(&self, offset: u64) -> bool {
        self.scopes.binary_search_by_key(&offset, |&(at, _)| at.into()).is_ok()
    }

    /// The methods at the instruction that ends at or after `offset`, innermost first. Without one, the method itself.
    pub fn frames(
        &mut self,
        offset: Option<u64>,
        (methods, now): (&mut Methods, Instant),
        fields: &mut Fields<'_, '_>,
        names: &mut Names<'_>,
    ) -> Option<Vec<RuntimeFrameId>> {
        let next = offset.and_then(|offset| {
            self.scopes.get(self.scopes.partition_point(|&(at, _)| u64::from(at) < offset))
        });
        let innermost = next.map_or(0, |&(_, scope)| scope);
        if !self.frames.contains_key(&innermost) {
            let (mut frames, mut scope) = (Vec::new(), innermost);
            while scope != 0 {
                let place = &mut (self.scope_data + scope.into());
                let (caller, method, index) =
                    (fields.packed(place)?, fields.packed(place)?, fields.packed(place)?);
                let method = fields.memory.pointer(self.metadata + 8 * u64::from(method.checked_sub(1)?))?;
                frames.push(methods.at(method, now, fields)?.frame(index.checked_sub(1), names));
                scope = Some(caller).filter(|_| frames.len() < DEEPEST_INLINING)?;
            }
            if frames.is_empty() {
                frames.push(methods.at(self.method, now, fields)?.frame(None, names));
            }
            self.frames.insert(innermost, frames);
        }
        self.frames.get(&innermost).cloned()
    }
}

//! What Java methods are called, and which lines their bytecodes are on.

use std::ops::Range;
use std::time::Instant;

use foldhash::HashMap;
use perfpipe_common::records::RuntimeFrameId;

use super::RECHECK_AFTER;
use super::tables::Fields;
use crate::memory::Pointer;
use crate::names::{Function, Names};

const MOST_METHODS: usize = 1 << 16;
const MOST_LINES: usize = 1 << 16;
const HAS_LINES: u64 = 1;
/// In a table of lines, two whole numbers follow it.
const LONG_ENTRY: u8 = 0xff;

#[derive(Debug, Default)]
pub struct Methods(HashMap<Pointer, Method>);

#[derive(Debug)]
pub struct Method {
    /// Its constant part, its class and its name. A class can be unloaded, and another take its place.
    identity: [Pointer; 3],
    checked_at: Instant,
    pub bytecode: Range<Pointer>,
    function: Function,
    /// Where in the bytecode each line starts.
    lines: Vec<(u32, u32)>,
    frames: HashMap<Option<u32>, RuntimeFrameId>,
}

impl Methods {
    pub fn at(&mut self, address: Pointer, now: Instant, fields: &mut Fields<'_, '_>) -> Option<&mut Method> {
        if self.0.get(&address).is_none_or(|method| now - method.checked_at > RECHECK_AFTER) {
            if self.0.len() == MOST_METHODS {
                self.0.clear();
            }
            let known = self.0.remove(&address);
            let constant = fields.pointer(address, "Method::_constMethod")?;
            let pool = fields.pointer(constant, "ConstMethod::_constants")?;
            let class = fields.pointer(pool, "ConstantPool::_pool_holder")?;
            let name = fields.u16(constant, "ConstMethod::_name_index")?;
            let identity =
                [constant, fields.pointer(class, "Klass::_name")?, constant_in(pool, name, fields)?];
            let method = known
                .filter(|method| method.identity == identity)
                .or_else(|| Method::read(identity, pool, now, fields))?;
            self.0.insert(address, Method { checked_at: now, ..method });
        }
        self.0.get_mut(&address)
    }
}

impl Method {
    /// `index` is a place in its bytecode.
    pub fn frame(&mut self, index: Option<u32>, names: &mut Names<'_>) -> RuntimeFrameId {
        let Method { function, lines, frames, .. } = self;
        *frames.entry(index).or_insert_with(|| {
            let line = lines.iter().filter(|&&(start, _)| Some(start) <= index).max();
            names.frame(function, line.map_or(function.first_line, |&(_, line)| line))
        })
    }

    fn read(
        identity: [Pointer; 3],
        pool: Pointer,
        now: Instant,
        fields: &mut Fields<'_, '_>,
    ) -> Option<Method> {
        let [constant, class, name] = identity;
        let start = constant + fields.tables.get("ConstMethod")?;
        let bytecode = start..start + fields.u16(constant, "ConstMethod::_code_size")?;
        let flags = fields
            .memory
            .u16(constant + fields.tables.any(["ConstMethod::_flags._flags", "ConstMethod::_flags"])?)?;
        let lines =
            if u64::from(flags) & HAS_LINES != 0 { read_lines(bytecode.end, fields)? } else { Vec::new() };
        let (class, name) = (symbol(class, fields)?, symbol(name, fields)?);
        // A hidden class, such as a lambda's, ends in its address, which differs in every run.
        let class = class.split("+0x").next().unwrap_or_default();
        let source = fields.u16(pool, "ConstantPool::_source_file_name_index").filter(|&index| index != 0);
        let source = source.and_then(|index| symbol(constant_in(pool, index, fields)?, fields));
        let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
        let file = source.map_or_else(|| class.to_owned(), |source| format!("{package}{source}"));
        let first_line = lines.iter().map(|&(_, line)| line).min().unwrap_or(0);
        let function = Function {
            name: format!("{}.{name}", class.replace('/', ".")),
            module: file.clone(),
            file,
            first_line,
        };
        Some(Method { identity, checked_at: now, bytecode, function, lines, frames: HashMap::default() })
    }
}

fn constant_in(pool: Pointer, index: u64, fields: &mut Fields<'_, '_>) -> Option<Pointer> {
    fields.memory.pointer(pool + fields.tables.get("ConstantPool")? + 8 * index)
}

fn symbol(symbol: Pointer, fields: &mut Fields<'_, '_>) -> Option<String> {
    let length = fields.u16(symbol, "Symbol::_length").filter(|&length| length > 0)?;
    let bytes = fields.memory.bytes(symbol + fields.tables.get("Symbol::_body")?, length)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_lines(mut place: Pointer, fields: &mut Fields<'_, '_>) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut last) = (Vec::new(), [0_u32; 2]);
    while let entry @ 1.. = fields.memory.u8(place).filter(|_| lines.len() < MOST_LINES)? {
        place = place + 1;
        let mut signed =
            || fields.packed(&mut place).map(|number| (number >> 1) ^ (number & 1).wrapping_neg());
        let steps =
            if entry == LONG_ENTRY { [signed()?, signed()?] } else { [entry >> 3, entry & 7].map(u32::from) };
        last = [0, 1].map(|part| last[part].wrapping_add(steps[part]));
        lines.push(last.into());
    }
    Some(lines)
}

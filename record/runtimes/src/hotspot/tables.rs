//! Where a JVM keeps the fields that are read. It describes its own structures, for debuggers.

use foldhash::HashMap;

use crate::binary::Binary;
use crate::memory::{Pointer, View};

const MOST_ENTRIES: u64 = 8192;
const LONGEST_NAME: u64 = 256;

/// By `Type::field`, an offset or the address of a static field. By `Type`, its size.
#[derive(Debug, Default)]
pub struct Tables(HashMap<String, u64>);

impl Tables {
    /// `None` until the JVM has been relocated.
    pub fn read(binary: &Binary, bias: u64, memory: &mut View<'_>) -> Option<Tables> {
        let mut tables = Tables::default();
        let mut setting = |name: &str| memory.u64(binary.address(&format!("gHotSpotVM{name}"))? + bias);
        let of_fields = [
            "Structs",
            "StructEntryArrayStride",
            "StructEntryTypeNameOffset",
            "StructEntryFieldNameOffset",
            "StructEntryIsStaticOffset",
            "StructEntryOffsetOffset",
            "StructEntryAddressOffset",
        ];
        let [fields, stride, type_name, field_name, is_static, offset, address] = of_fields.map(&mut setting);
        let [types, type_stride, name, size] =
            ["Types", "TypeEntryArrayStride", "TypeEntryTypeNameOffset", "TypeEntrySizeOffset"].map(setting);
        for number in 0..MOST_ENTRIES {
            let entry = Pointer(fields?) + number.wrapping_mul(stride?);
            let Some(owner) = memory.pointer(entry + type_name?)?.non_null() else { break };
            let field = memory.pointer(entry + field_name?)?;
            let key = format!(
                "{}::{}",
                memory.c_string(owner, LONGEST_NAME)?,
                memory.c_string(field, LONGEST_NAME)?
            );
            let place = if memory.u32(entry + is_static?)? != 0 { address } else { offset };
            tables.0.insert(key, memory.u64(entry + place?)?);
        }
        for number in 0..MOST_ENTRIES {
            let entry = Pointer(types?) + number.wrapping_mul(type_stride?);
            let Some(name) = memory.pointer(entry + name?)?.non_null() else { break };
            tables.0.insert(memory.c_string(name, LONGEST_NAME)?, memory.u64(entry + size?)?);
        }
        tables.get("nmethod").map(|_| tables)
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    /// The first of these that this version has.
    pub fn any(&self, names: [&str; 2]) -> Option<u64> {
        names.into_iter().find_map(|name| self.get(name))
    }
}

/// Reads the fields of a JVM's structures by their names.
pub struct Fields<'a, 'm> {
    pub tables: &'a Tables,
    pub memory: &'a mut View<'m>,
}

impl Fields<'_, '_> {
    /// For a static field, the object is null.
    pub fn pointer(&mut self, object: Pointer, field: &str) -> Option<Pointer> {
        self.memory.pointer(object + self.tables.get(field)?)
    }

    pub fn u32(&mut self, object: Pointer, field: &str) -> Option<u64> {
        self.memory.u32(object + self.tables.get(field)?).map(u64::from)
    }

    pub fn u16(&mut self, object: Pointer, field: &str) -> Option<u64> {
        self.memory.u16(object + self.tables.get(field)?).map(u64::from)
    }

    /// Such as 17.
    pub fn version(&mut self) -> Option<u64> {
        self.u32(Pointer::NULL, "Abstract_VM_Version::_vm_major_version")
    }

    /// Takes one of the numbers that HotSpot packs into one to five bytes. From 20 on, none of those is 0.
    pub fn packed(&mut self, place: &mut Pointer) -> Option<u32> {
        let excluded = u32::from(self.version()? >= 20);
        let mut sum = 0_u32;
        for position in 0..5 {
            let byte = u32::from(self.memory.u8(*place)?);
            *place = *place + 1;
            sum = sum.wrapping_add(byte.checked_sub(excluded)? << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }
}

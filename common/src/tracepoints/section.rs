//! The TRACING_DATA section, which holds the text of each tracepoint's format.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ByteOrder, Cursor, Encoder};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The text of each `format` file.
type Formats<'a> = BTreeSet<&'a [u8]>;

/// The formats, and around them what is the same for all recordings of one boot.
#[derive(Debug)]
pub struct TracingData<'a> {
    /// The version, the word and page sizes, and the layout of the kernel's trace buffer.
    head: &'a [u8],
    /// That of the recorded machine, in bytes.
    pub page_size: u32,
    ftrace: Formats<'a>,
    systems: BTreeMap<&'a [u8], Formats<'a>>,
    /// Kernel symbols, printk formats and saved task names.
    tail: &'a [u8],
}

impl<'a> TracingData<'a> {
    /// Splits the section without parsing its formats. `None` if it is damaged.
    pub fn decode(section: &'a [u8], order: ByteOrder) -> Option<TracingData<'a>> {
        let mut fields = Cursor::new(section.strip_prefix(MAGIC)?, order);
        let _version = word(&mut fields)?;
        let (_order, _long_size, page_size) = (fields.u8()?, fields.u8()?, fields.u32()?);
        for name in [b"header_page".as_slice(), b"header_event"] {
            word(&mut fields).filter(|&found| found == name)?;
            sized(&mut fields)?;
        }
        let head = &section[..section.len() - fields.rest().len()];
        let ftrace = decode_formats(&mut fields)?;
        let mut systems: BTreeMap<_, Formats<'_>> = BTreeMap::new();
        for _ in 0..fields.u32()? {
            systems.entry(word(&mut fields)?).or_default().extend(decode_formats(&mut fields)?);
        }
        Some(TracingData { head, page_size, ftrace, systems, tail: fields.rest() })
    }

    /// Each format's system, and its text.
    pub fn formats(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let systems = self.systems.iter().map(|(system, formats)| (*system, formats));
        let systems = [(b"ftrace".as_slice(), &self.ftrace)].into_iter().chain(systems);
        systems.flat_map(|(system, formats)| formats.iter().map(move |text| (system, *text)))
    }

    /// The size of a `long` in the recorder. The byte order comes before it.
    pub fn long_size(&self) -> Option<u8> {
        let version = self.head.get(MAGIC.len()..)?;
        version.iter().skip_while(|&&byte| byte != 0).nth(2).copied()
    }

    /// The kernel's constant strings that tracepoints store only the address of. Its escapes are left in them.
    pub fn strings(&self, order: ByteOrder) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut fields = Cursor::new(self.tail, order);
        let mut list = || fields.u32().and_then(|size| fields.bytes(size.into()));
        let (_symbols, strings) = (list(), list());
        // A line is `0xffffffff82825f24 : "text"`.
        strings.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(|line| {
            let (address, text) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            let address = u64::from_str_radix(str::from_utf8(address).ok()?.strip_prefix("0x")?, 16).ok()?;
            let text = text.strip_prefix(b" : \"")?.strip_suffix(b"\"")?;
            Some((address, text.strip_suffix(b"\\n").unwrap_or(text)))
        })
    }

    /// Takes in the formats of another recording of the same boot.
    pub fn add(&mut self, other: TracingData<'a>) {
        self.ftrace.extend(other.ftrace);
        for (system, formats) in other.systems {
            self.systems.entry(system).or_default().extend(formats);
        }
    }

    /// Appends the whole section.
    pub fn encode(&self, out: &mut Encoder<'_>) {
        encode_formats(&self.ftrace, out.bytes(self.head));
        out.u32(self.systems.len() as u32);
        for (system, formats) in &self.systems {
            encode_formats(formats, out.bytes(system).u8(0));
        }
        out.bytes(self.tail);
    }
}

/// The numbers of the tracepoints that a section has formats for.
pub fn ids(section: &[u8]) -> impl Iterator<Item = u64> {
    let id_in = |line: &[u8]| str::from_utf8(line.strip_prefix(b"ID: ")?).ok()?.parse().ok();
    section.split(|&byte| byte == b'\n').filter_map(id_in)
}

/// A section in which each tracepoint is named after its number, and has only the fields that all have.
pub fn stand_ins(ids: &BTreeSet<u64>, order: ByteOrder) -> Vec<u8> {
    const LONG_SIZE: u8 = 8;
    const PAGE_SIZE: u32 = 4096;
    const COMMON_FIELDS: &str = "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
                                 \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n";
    // No sample depends on the layout of the kernel's trace buffer, but perf insists on having one.
    const PAGE_FIELDS: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
                               \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
                               \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
                               \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";
    let mut head = Vec::new();
    let mut out = Encoder::new(&mut head, order);
    out.bytes(MAGIC).bytes(b"0.6\0").u8((order == ByteOrder::Big).into()).u8(LONG_SIZE).u32(PAGE_SIZE);
    out.bytes(b"header_page\0").u64(PAGE_FIELDS.len() as u64).bytes(PAGE_FIELDS.as_bytes());
    out.bytes(b"header_event\0").u64(0);

    let format = |id| format!("name: {id}\nID: {id}\nformat:\n{COMMON_FIELDS}\n\nprint fmt: \"\"\n");
    let formats: Vec<String> = ids.iter().map(format).collect();
    let systems =
        BTreeMap::from([(b"tracepoint".as_slice(), formats.iter().map(String::as_bytes).collect())]);
    // The tail is the sizes of its three lists, all empty.
    let data =
        TracingData { head: &head, page_size: PAGE_SIZE, ftrace: Formats::new(), systems, tail: &[0; 16] };
    let mut section = Vec::new();
    data.encode(&mut Encoder::new(&mut section, order));
    section
}

/// A string that ends with one NUL and no padding.
fn word<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = fields.rest().iter().position(|&byte| byte == 0)?;
    fields.bytes(length as u64 + 1)?.get(..length)
}

fn sized<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = fields.u64()?;
    fields.bytes(size)
}

fn decode_formats<'a>(fields: &mut Cursor<'a>) -> Option<Formats<'a>> {
    (0..fields.u32()?).map(|_| sized(fields)).collect()
}

fn encode_formats(formats: &Formats<'_>, out: &mut Encoder<'_>) {
    out.u32(formats.len() as u32);
    formats.iter().for_each(|format| _ = out.u64(format.len() as u64).bytes(format));
}

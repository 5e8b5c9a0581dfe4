//! Names allocation flags. Their values change between kernels, so the recording's own print format does that.

use std::collections::{BTreeMap, BTreeSet};

use perfpipe_common::ByteOrder;
use perfpipe_common::tracepoints::Tracepoint;
use perfpipe_tracepoints::{Nameless, Printer};

const FIELD: &str = "gfp_flags";

/// The abbreviations that perf's users know.
const SHORT_NAMES: [(&str, &str); 35] = [
    ("GFP_ATOMIC", "A"),
    ("GFP_DMA", "D"),
    ("GFP_DMA32", "D32"),
    ("GFP_HIGHUSER", "HU"),
    ("GFP_HIGHUSER_MOVABLE", "HUM"),
    ("GFP_KERNEL", "K"),
    ("GFP_KERNEL_ACCOUNT", "KAC"),
    ("GFP_NOFS", "NF"),
    ("GFP_NOIO", "NI"),
    ("GFP_NOWAIT", "NW"),
    ("GFP_TRANSHUGE", "THP"),
    ("GFP_TRANSHUGE_LIGHT", "THL"),
    ("GFP_USER", "U"),
    ("__GFP_ACCOUNT", "AC"),
    ("__GFP_ATOMIC", "_A"),
    ("__GFP_COMP", "C"),
    ("__GFP_DIRECT_RECLAIM", "DR"),
    ("__GFP_FS", "F"),
    ("__GFP_HARDWALL", "HW"),
    ("__GFP_HIGH", "H"),
    ("__GFP_HIGHMEM", "HM"),
    ("__GFP_IO", "I"),
    ("__GFP_KSWAPD_RECLAIM", "KR"),
    ("__GFP_MEMALLOC", "MA"),
    ("__GFP_MOVABLE", "M"),
    ("__GFP_NOFAIL", "NF"),
    ("__GFP_NOMEMALLOC", "NMA"),
    ("__GFP_NORETRY", "NR"),
    ("__GFP_NOWARN", "NWR"),
    ("__GFP_RECLAIM", "R"),
    ("__GFP_RECLAIMABLE", "RC"),
    ("__GFP_RETRY_MAYFAIL", "R"),
    ("__GFP_THISNODE", "TN"),
    ("__GFP_WRITE", "WR"),
    ("__GFP_ZERO", "Z"),
];

pub struct GfpName {
    pub full: String,
    pub short: String,
}

pub type GfpNames = BTreeMap<u64, GfpName>;

pub fn names(values: &BTreeSet<u64>, format: Option<&Tracepoint>, order: ByteOrder) -> GfpNames {
    let printer = format.map(|format| (format, Printer::new(format, size_of::<u64>())));
    let name = |&value: &u64| {
        let full = printer
            .as_ref()
            .and_then(|(format, printer)| printed(value, format, printer, order))
            .unwrap_or_else(|| format!("{value:#x}"));
        (value, GfpName { short: full.split('|').map(shorten).collect::<Vec<_>>().join("|"), full })
    };
    values.iter().map(name).collect()
}

fn shorten(flag: &str) -> &str {
    let known = SHORT_NAMES.iter().find(|(full, _)| *full == flag);
    known.map_or_else(|| flag.trim_start_matches('_').trim_start_matches("GFP_"), |(_, short)| short)
}

/// Prints the field of a sample that holds nothing else.
fn printed(value: u64, format: &Tracepoint, printer: &Printer, order: ByteOrder) -> Option<String> {
    let (field, (id, _)) = (format.field(FIELD)?, printer.fields().find(|(_, name)| *name == FIELD)?);
    let mut bytes = value.to_le_bytes().get(..field.size)?.to_vec();
    if order == ByteOrder::Big {
        bytes.reverse();
    }
    let raw = [vec![0; u16::try_from(field.offset).ok()?.into()], bytes].concat();
    let mut text = Vec::new();
    printer.write_field(id, &raw, &mut Nameless, &mut text);
    String::from_utf8(text).ok().filter(|text| !text.is_empty())
}

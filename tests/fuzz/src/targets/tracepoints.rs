//! The formats of tracepoints, and samples printed by them.

use perfpipe_common::tracepoints::{Tracepoint, TracingData};
use perfpipe_common::{ByteOrder, FeatureId, Recording};
use perfpipe_tests::{Scratch, released};
use perfpipe_tracepoints::{Nameless, Printer};

use super::testdata;

const ORDER: ByteOrder = ByteOrder::Little;
const FORMAT: &str = r#"name: probe
ID: 7
format:
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:char comm[8];	offset:8;	size:8;	signed:1;
	field:__data_loc char[] path;	offset:16;	size:4;	signed:1;
	field:__rel_loc u8[] mac;	offset:20;	size:4;	signed:0;
	field:long state;	offset:24;	size:8;	signed:1;
	field:u32 words[2];	offset:32;	size:8;	signed:0;

print fmt: "%-8s %.*s %pS %pM %pI4 %#lx %s %s %s %s", REC->comm, 3, __get_str(path), (void *)REC->state, __get_rel_dynamic_array(mac), REC->words, (REC->state << 2) / (int)REC->words[1] % 7, REC->state & 3 ? __print_flags(REC->state, "|", { 1, "S" }, { 2, "D" }) : "R", __print_symbolic(-REC->state, { 0, "none" }), __print_hex(REC->comm, 4), __print_array(REC->words, 2, sizeof(u32))
"#;

/// Whole sections, and single formats.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![FORMAT.into()];
    for recording in testdata("corpus/files")
        .into_iter()
        .chain(released::recordings())
        .flat_map(|path| Recording::open(&path))
    {
        let section = recording
            .metadata
            .features
            .get(FeatureId::TRACING_DATA)
            .map_or(&[][..], |section| section.rest());
        let Some(data) = TracingData::decode(section, ORDER) else { continue };
        seeds.extend(data.formats().map(|(_, text)| text.to_vec()));
        seeds.push(section[..section.len().min(16 << 10)].to_vec());
    }
    seeds
}

pub fn feed(input: &[u8], _: &Scratch) -> bool {
    let data = TracingData::decode(input, ORDER);
    data.iter().for_each(|data| _ = (data.long_size(), data.strings(ORDER).count()));
    let formats = data.iter().flat_map(TracingData::formats).map(|(_, text)| text).chain([input]);
    let tracepoints: Vec<_> = formats.filter_map(|text| Tracepoint::parse(b"system", text, ORDER)).collect();
    let small_numbers = [8, 0, 4, 0].repeat(32);
    for (_, tracepoint) in &tracepoints {
        let (printer, mut out) = (Printer::new(tracepoint, 8), Vec::new());
        for raw in
            [&[0; 128], &[0xff; 128], &small_numbers[..], &input[input.len().saturating_sub(128)..], &[]]
        {
            printer.write(raw, &mut Nameless, &mut out);
            for (field, _) in printer.fields() {
                printer.write_field(field, raw, &mut Nameless, &mut out);
                printer.value(field, raw, &Nameless);
            }
        }
        let text = String::from_utf8(out).expect("a printer writes UTF-8");
        assert!(!text.contains(|letter: char| letter.is_control() && letter != '\t'), "{text:?}");
    }
    !tracepoints.is_empty()
}

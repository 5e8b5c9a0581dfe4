//! Perf maps and jitdumps, each read once while it grows and once whole. kallsyms has lines much like a map's.

use std::fs;
use std::path::Path;

use perfpipe_common::{ByteOrder, Encoder, Pid, VirtAddr};
use perfpipe_symbols::{JitDump, JitProcess, JitSearch, KernelSymbols, LinkAddr, PerfMap};
use perfpipe_tests::Scratch;

const PROCESS: JitProcess = JitProcess { pid: Pid(7), landmarks: [VirtAddr(0); 2], user: None };
const ADDRESSES: [u64; 6] = [0, 0x1000, 0x1028, 0x2000, 0xffff_ffff_8100_0010, u64::MAX];

fn search(scratch: &Scratch) -> JitSearch {
    JitSearch { symfs: Some(scratch.folder().into()), ..JitSearch::default() }
}

pub fn map_seeds() -> Vec<Vec<u8>> {
    let map = "\u{feff}1000 40 JS:*parse app.js:3\r\n\r\n0x1020 0X10 Lcom/A;::run\n2000 ffffffffffffffff all";
    let kallsyms = "ffffffff81000000 T _text\nffffffff81000040 t helper\nffffffffc0001000 t mount\t[ext4]\n";
    vec![map.into(), kallsyms.into()]
}

pub fn feed_map(input: &[u8], scratch: &Scratch) -> bool {
    fs::create_dir_all(scratch.path("tmp")).expect("the folder can be made");
    let (mut map, search) = (PerfMap::default(), search(scratch));
    scratch.write("tmp/perf-7.map", &input[..input.len() / 2]);
    map.add(&search, PROCESS);
    scratch.write("tmp/perf-7.map", input);
    map.refresh(&search);
    let kernel = KernelSymbols::parse(input.to_vec());
    for address in ADDRESSES.map(LinkAddr) {
        map.find(address).map(|symbol| map.name(symbol.index));
        kernel.iter().for_each(|list| {
            _ = list.core().find(address).map(|symbol| list.core().name(symbol.index, true))
        });
    }
    !map.is_empty() || kernel.is_ok()
}

pub fn dump_seeds() -> Vec<Vec<u8>> {
    let dump = |order| {
        let mut bytes = Vec::new();
        let out = &mut Encoder::new(&mut bytes, order);
        out.u32(0x4a69_5444).u32(1).u32(40).u32(62).u32(0).u32(7).u64(1).u64(0);
        // A table of one line, and one of unwind rules, for the function that follows.
        out.u32(2).u32(56).u64(0).u64(0x1000).u64(1).u64(0x1004).u32(3).u32(0).c_string(b"a.js");
        out.u32(4).u32(56).u64(0).u64(16).u64(4).u64(0).zeros(16);
        for start in [0x1000, 0x1020] {
            out.u32(0)
                .u32(80)
                .u64(start)
                .u64(0)
                .u64(start)
                .u64(start)
                .u64(16)
                .u64(1)
                .c_string(b"parse")
                .zeros(16);
        }
        out.u32(1).u32(64).u64(0x3000).u64(0).u64(0x2000).u64(0x1000).u64(0x2000).u64(16).u64(1);
        out.u32(3).u32(16).u64(0x4000);
        bytes
    };
    [ByteOrder::Little, ByteOrder::Big].map(dump).into()
}

pub fn feed_dump(input: &[u8], scratch: &Scratch) -> bool {
    scratch.write("jit-7.dump", &input[..input.len() / 2]);
    let mut dump = JitDump::find(&search(scratch), PROCESS, Path::new("/jit-7.dump"));
    let mut changes = dump.read_on();
    scratch.write("jit-7.dump", input);
    changes.extend(dump.read_on());
    for change in &changes {
        let function = dump.function_at(change.code).or(dump.function_loaded_at(change.start));
        _ = (
            function.map(|function| (dump.name(function.index), dump.end(function.index))),
            dump.code(change.code),
            dump.line_at(change.code),
            dump.unwind_table_at(change.code),
        );
    }
    !changes.is_empty()
}

//! Listings of real programs, against perf's and objdump's.

use std::collections::BTreeMap;
use std::fs::{self, File};

use perfpipe_common::abi::{CpuMode, Misc, SampleFormat};
use perfpipe_common::records::{Mmap, Sample, SampleId, SampleTail, Trailer};
use perfpipe_common::{ByteOrder, Encoder, Event, EventAttr, Metadata, Pid, Tid, VirtAddr, Writer};
use perfpipe_tests::{Scratch, Tool, needs};
use serde_json::Value;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");
const SOURCE: &str = include_str!("../programs/hot_line.c");

fn line_with(mark: &str) -> usize {
    1 + SOURCE.lines().position(|line| line.ends_with(mark)).unwrap()
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// The first column of each instruction, in the layout that both tools have.
fn shares(text: &str) -> BTreeMap<u64, String> {
    let row = |line: &str| {
        let mut parts = line.splitn(3, ':');
        let share = parts.next().filter(|share| share.trim().parse::<f64>().is_ok())?;
        Some((hex(parts.next()?)?, share.trim().to_owned()))
    };
    text.lines().filter_map(row).collect()
}

fn functions(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    let text = scratch.perfpipe("annotate --format json").args(arguments).text();
    serde_json::from_str::<Value>(&text).unwrap()["events"][0]["functions"].as_array().unwrap().clone()
}

fn instructions(function: &Value) -> &[Value] {
    function["instructions"].as_array().unwrap()
}

fn assert_hot_line(scratch: &Scratch) {
    let hottest = &functions(scratch, "churn")[0]["lines"][0];
    assert_eq!(hottest["line"], line_with("the hot line"), "{hottest}");
    assert!(hottest["text"].as_str().unwrap().ends_with("the hot line"), "{hottest}");
}

fn recorded(options: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_as("app", "hot_line.c", options);
    scratch.record(&Tool::perfpipe(), "./app");
    scratch
}

fn assert_same_as_perf(scratch: &Scratch, flags: &str) {
    let ours = shares(&scratch.perfpipe("annotate --stdio -s churn").args(flags).text());
    assert!(ours.len() > 20, "{ours:?}");
    assert_eq!(ours, shares(&scratch.perf("annotate --stdio -s churn").args(flags).text()), "{flags}");
}

#[test]
fn instructions_and_their_shares_are_those_of_perf() {
    let scratch = recorded("-pie -fPIE");
    for flags in ["", "-n", "--show-total-period", "--percent-type local-hits"] {
        assert_same_as_perf(&scratch, flags);
    }
    assert_hot_line(&scratch);

    let text = scratch.perfpipe("annotate churn").text();
    let call = format!("hot_line.c:{}", line_with("the call"));
    for expected in ["<state>", "<syscall@plt>", "<give_up>", "<churn+0x", "inlined from scramble", &call] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    assert!(scratch.perfpipe("annotate scramble").text().contains("scramble (inlined into churn)"));
    scratch.perfpipe("annotate chrun").run().assert_refusal(&["close names: churn"]);
}

#[test]
fn a_program_at_a_fixed_address_names_its_calls_through_the_offset_table() {
    let scratch = recorded("-no-pie -fno-plt");
    assert_same_as_perf(&scratch, "");
    assert!(scratch.perfpipe("annotate churn").text().contains("<syscall@got>"));
}

#[test]
fn a_32_bit_program_is_read_as_such() {
    if needs::x86_32_bit() {
        let scratch = recorded("-m32 -idirafter /usr/include/x86_64-linux-gnu");
        assert_same_as_perf(&scratch, "");
        assert_hot_line(&scratch);
    }
}

#[test]
fn a_stripped_library_has_its_own_code_and_the_lines_of_its_debug_file() {
    let scratch = Scratch::new();
    scratch.build_as("libhot.so", "hot_line.c", "-shared -fPIC");
    scratch.job("objcopy", "--only-keep-debug libhot.so libhot.debug").succeeds();
    scratch.job("objcopy", "--strip-all --add-gnu-debuglink=libhot.debug libhot.so").succeeds();
    scratch.job("cc", "-o app -L. -lhot -Wl,-rpath,$ORIGIN").succeeds();
    scratch.record(&Tool::perfpipe(), "./app");
    assert_same_as_perf(&scratch, "");
    assert_hot_line(&scratch);

    fs::copy(scratch.path("libhot.debug"), scratch.path("libhot.so")).unwrap();
    let outcome = scratch.perfpipe("annotate -d libhot.so").run();
    outcome.assert_refusal(&["cannot annotate", "libhot.so"]);
}

#[test]
fn a_function_without_a_symbol_gets_its_bounds_from_its_unwind_rules() {
    let scratch = recorded("");
    let named = &functions(&scratch, "churn")[0];
    scratch.job("strip", "app").succeeds();
    let unnamed = &functions(&scratch, named["address"].as_str().unwrap())[0];
    let rows = |function| {
        instructions(function).iter().map(|row| (&row["bytes"], &row["samples"])).collect::<Vec<_>>()
    };
    assert_eq!(rows(unnamed), rows(named));
}

#[test]
fn a_rebuilt_program_is_annotated_from_the_cache_or_not_at_all() {
    let scratch = recorded("");
    scratch.perfpipe("record -e cpu-clock -o cached.data ./app").succeeds();
    let before = functions(&scratch, "churn -i cached.data");
    fs::remove_file(scratch.path("app")).unwrap();
    scratch.build_as("app", "hot_line.c", "-O0");
    assert_eq!(functions(&scratch, "churn -i cached.data"), before);

    fs::remove_dir_all(scratch.path(".debug")).unwrap();
    scratch.perfpipe("annotate churn").run().assert_refusal(&["not the build that was recorded"]);
}

#[test]
fn without_a_build_id_even_an_older_file_that_was_moved_in_is_refused() {
    let scratch = Scratch::new();
    scratch.build_as("other", "hot_line.c", "-O0 -Wl,--build-id=none");
    scratch.build_as("app", "hot_line.c", "-Wl,--build-id=none");
    scratch.record(&Tool::perfpipe(), "./app");
    scratch.perfpipe("annotate churn").succeeds();
    // File times are as coarse as the kernel's tick.
    let written = fs::metadata(scratch.path("app")).unwrap().modified().unwrap();
    File::open(scratch.path("perf.data")).unwrap().set_modified(written).unwrap();
    fs::rename(scratch.path("other"), scratch.path("app")).unwrap();
    scratch.perfpipe("annotate churn").run().assert_refusal(&["not the build that was recorded"]);
}

#[test]
fn source_is_found_where_it_moved_and_stays_text_whatever_it_holds() {
    let scratch = recorded(&format!("-fdebug-prefix-map={PROGRAMS}=/gone/away"));
    let run = |flags: &str| scratch.perfpipe("annotate churn").args(flags).succeeds();
    let (moved, hot_line) =
        ("--prefix . --prefix-strip 2", format!("hot_line.c:{}", line_with("the hot line")));
    let lost = run("");
    assert!(lost.stderr.contains("/gone/away/hot_line.c (like 1 more) was not found"), "{lost}");
    assert!(lost.text().contains(&hot_line));
    assert!(!run("--no-source").stderr.contains("source file"));

    let odd = SOURCE.replace('\n', "\r\n").replace("the hot line", "a\tb\x1b[2J\0");
    let odd = odd.bytes().map(|byte| if byte == 0 { 0xff } else { byte });
    scratch.write("hot_line.c", Vec::from_iter(odd));
    let found = run(moved);
    assert!(found.stderr.contains("hot_line.c is newer than its binary"), "{found}");
    let text = String::from_utf8(found.stdout).unwrap();
    assert!(text.contains(" b\\x1b[2J\\xff\n") && !text.contains(['\r', '\x1b']), "{text}");

    fs::remove_file(scratch.path("hot_line.c")).unwrap();
    scratch.job("mkfifo", "hot_line.c").succeeds();
    std::os::unix::fs::symlink("/dev/zero", scratch.path("spin.h")).unwrap();
    assert_eq!(run(moved).stderr.matches("not a regular file").count(), 2);
}

#[test]
fn the_vdso_is_annotated() {
    let scratch = Scratch::new();
    scratch.build("clocks.c");
    scratch.record(&Tool::perfpipe(), "./clocks");
    let report = scratch.perfpipe("report --format json --sort dso -d [vdso]").text();
    let expected = &serde_json::from_str::<Value>(&report).unwrap()["events"][0]["rows"][0]["samples"];
    let functions = functions(&scratch, "-d [vdso]");
    let samples = functions.iter().flat_map(instructions).map(|row| row["samples"].as_u64().unwrap());
    assert_eq!(*expected, samples.sum::<u64>());
}

/// One sample at each address of a static program.
fn write_recording(scratch: &Scratch, addresses: impl Iterator<Item = u64>) {
    let attr = EventAttr {
        sample_type: SampleFormat::IP | SampleFormat::TID,
        sample_period: 1,
        ..EventAttr::default()
    };
    let mut records = Vec::new();
    let out = &mut Encoder::new(&mut records, ByteOrder::Little);
    let (pid, tid, mode, path) = (Pid(1), Tid(1), CpuMode::User, scratch.path("app"));
    let (start, path) = (VirtAddr(0x40_0000), path.as_os_str().as_encoded_bytes());
    let map =
        Mmap { mode, pid, tid, start, length: 1 << 22, protection: Mmap::PROT_EXEC, path, ..Mmap::default() };
    map.encode(Trailer::Synthesized, out).unwrap();
    for address in addresses {
        let origin = SampleId { task: Some((pid, tid)), ..SampleId::default() };
        let sample =
            Sample { misc: Misc::new(mode), origin, ip: Some(VirtAddr(address)), ..Sample::default() };
        sample.encode(&SampleTail::default(), &attr, out).unwrap();
    }
    let mut metadata = Metadata::new(ByteOrder::Little);
    metadata.events.push(Event { attr, ..Event::default() });
    let file = File::create(scratch.path("perf.data")).unwrap();
    let mut writer = Writer::file(&file, &metadata).unwrap();
    writer.write(&records).unwrap();
    writer.finish(&metadata).unwrap();
}

#[test]
fn boundaries_and_targets_in_a_c_library_are_those_of_objdump() {
    for tools in ["", "aarch64-linux-gnu-"] {
        let scratch = Scratch::new();
        scratch
            .job(format!("{tools}gcc"), "-O1 -g -static -o app")
            .arg(format!("{PROGRAMS}/hot_line.c"))
            .succeeds();
        let dump = scratch.job(format!("{tools}objdump"), "-dz -j .text --no-show-raw-insn app").text();
        let rows = dump.lines().filter_map(|line| line.split_once(":\t"));
        let theirs: BTreeMap<u64, &str> =
            rows.filter_map(|(address, text)| Some((hex(address)?, text))).collect();
        let starts = dump.lines().filter(|line| line.ends_with(">:"));
        let starts =
            starts.enumerate().filter(|(number, line)| number % 16 == 0 || line.ends_with("<churn>:"));
        write_recording(&scratch, starts.filter_map(|(_, line)| hex(line.split(' ').next()?)));

        let (functions, mut branches) = (functions(&scratch, ""), 0);
        for function in &functions {
            let address = |row: &Value| hex(row["address"].as_str().unwrap()).unwrap();
            let ours: Vec<u64> = instructions(function).iter().map(address).collect();
            let expected = theirs.range(ours[0]..=ours[ours.len() - 1]).map(|(address, _)| *address);
            assert_eq!(ours, Vec::from_iter(expected), "{tools}{}", function["sym"]);
            for row in instructions(function).iter().filter(|row| row["target"].is_object()) {
                let (target, text) = (format!("{:x} <", address(&row["target"])), theirs[&address(row)]);
                let is_branch = row["target"]["kind"] != "data";
                assert!(!is_branch || text.contains(&target), "{row} is not {text}");
                branches += usize::from(is_branch);
            }
        }
        assert!(branches > 500, "{branches}");
        assert!(scratch.perfpipe("annotate churn").text().contains("<state>"), "{tools}");
    }
}

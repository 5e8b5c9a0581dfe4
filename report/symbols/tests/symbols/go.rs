//! A stripped Go program has the names, lines and inlined calls that binutils find in the unstripped one.

use std::fs;

use perfpipe_symbols::{LinkAddr, Problem, SourceFrame};

use crate::workshop::{Workshop, has, name_at, text};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/go");
/// It outlives the test, because another processor's runtime takes seconds to compile.
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
/// addr2line 2.40 finds no inlined calls in the DWARF 5 of Go 1.25 and later. Earlier ones lack the switch.
const OLDER_DWARF: &str = "if GOEXPERIMENT=nodwarf5 go env GOROOT; then export GOEXPERIMENT=nodwarf5; fi";

/// Leaves the program as `full`, and a stripped copy as `app`.
fn build(command: &str, binutils: &str) -> Workshop {
    let shop = Workshop::new();
    shop.run(&format!(
        "cp {SOURCES}/*.go .; export GOCACHE={CACHE}; {OLDER_DWARF}; {command}; {binutils}objcopy --strip-all full app"
    ));
    shop
}

/// The first and last address of each function of Go's that is surely not the linker's own.
fn functions(shop: &Workshop) -> Vec<([LinkAddr; 2], String)> {
    let function = |line: &str| {
        let [start, size, "T" | "t", name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let is_plain =
            (name.starts_with("main.") || name.starts_with("runtime.")) && !name.contains(['[', '·']);
        let name = name.trim_end_matches(".abi0").trim_end_matches(".abiinternal").to_owned();
        (is_plain && size > 0).then(|| ([start, start + size - 1].map(LinkAddr), name))
    };
    shop.run("nm -S full").lines().filter_map(function).collect()
}

fn assert_as_unstripped(shop: &Workshop, binutils: &str, case: &str) {
    let (image, functions) = (shop.app(), functions(shop));
    assert!(functions.len() > 500, "{case}");
    for (ends, name) in &functions {
        for &address in ends {
            assert_eq!(
                name_at(&image, address).map(|name| name.replace('·', ".")).as_ref(),
                Some(name),
                "{case}"
            );
        }
    }
    let ([first, last], _) = functions.iter().find(|(_, name)| name == "main.checksum").unwrap();
    let addresses = (first.0..last.0).step_by(4);
    let spell = |frame: SourceFrame| {
        format!(
            "{}\n{}:{}\n",
            text(&frame.function.unwrap()),
            text(&frame.file.unwrap()),
            frame.line.unwrap()
        )
    };
    let ours: String =
        addresses.clone().flat_map(|at| image.inlined(LinkAddr(at), true)).map(spell).collect();
    let list: String = addresses.map(|address| format!(" {address:x}")).collect();
    // When addr2line first meets an inlined call, it gives the symbol's name. So it is asked twice.
    let twice = shop.run(&format!("{binutils}addr2line -fi -e full{list}{list}"));
    assert_eq!(2 * ours.lines().count(), twice.lines().count(), "{case}");
    assert!(twice.ends_with(&ours), "{case}: {ours} is not the end of {twice}");
    assert!(ours.contains("main.mix\n") && ours.contains("main.round\n"), "{case}: {ours}");
    assert_eq!(image.problems(), [], "{case}");
}

#[test]
fn however_it_is_linked() {
    if !has(&["ld.lld"]) {
        return;
    }
    for flags in [
        "work.go",
        "-buildmode=pie work.go",
        "work.go calls_c.go",
        // lld leaves every pointer to the loader.
        "-buildmode=pie -ldflags=-extldflags=-fuse-ld=lld work.go calls_c.go",
    ] {
        assert_as_unstripped(&build(&format!("go build -o full {flags}"), ""), "", flags);
    }
}

#[test]
fn on_aarch64() {
    let binutils = "aarch64-linux-gnu-";
    if has(&["aarch64-linux-gnu-objcopy"]) {
        assert_as_unstripped(&build("GOARCH=arm64 go build -o full work.go", binutils), binutils, "aarch64");
    }
}

#[test]
fn damaged_tables_cost_only_names() {
    let shop = build("go build -o full work.go", "");
    let (sound, functions) = (fs::read(shop.path("app")).unwrap(), functions(&shop));
    let range = shop.app().section_range(".gopclntab").unwrap();
    let start = shop.app().offset_of(range.start).unwrap().0 as usize;
    let word = |index: usize| usize::from_le_bytes(*sound[start + 8 * index..].first_chunk().unwrap());
    let list = start + word(8)..start + word(8) + 8 * word(1) + 4;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..40 {
        let mut bytes = sound.clone();
        let (length, changes) = if round % 2 == 0 { (72, 1) } else { (range.end.0 - range.start.0, 20_000) };
        (0..changes).for_each(|_| bytes[start + random.usize(..length as usize)] = random.u8(..));
        // Disorder in the list of functions would have the tables refused as a whole.
        bytes[list.clone()].copy_from_slice(&sound[list.clone()]);
        fs::write(shop.path("app"), bytes).unwrap();
        let image = shop.app();
        for address in functions.iter().map(|(ends, _)| ends[1]) {
            _ = (name_at(&image, address), image.inlined(address, true));
            let function = image.go_function(address);
            assert!(function.is_none_or(|function| function.start <= address));
            function.map(|function| function.frame_size(address));
        }
    }

    let mut of_a_later_release = sound;
    of_a_later_release[start] = 0xf2;
    fs::write(shop.path("app"), of_a_later_release).unwrap();
    let image = shop.app();
    assert_eq!(name_at(&image, functions[0].0[0]), None);
    assert_eq!(image.problems(), [Problem::UnreadableGoTables]);
}

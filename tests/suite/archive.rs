//! An archive stands in for the machine that a recording was made on.

use std::fs;

use perfpipe_tests::{Scratch, Tool, needs};

const VIEWS: [&str; 3] = ["report --stdio", "report --format folded", "script -F +srcline"];

with_each_perf!(perf_reads_the_archive);

fn unpack(scratch: &Scratch, archive: &str) {
    fs::create_dir(scratch.path("root")).unwrap();
    scratch.job("tar", "xf").args(archive).args("-C root").succeeds();
}

/// Archives `perf.data`, removes the files whose names start with `app`, and gives the script's text.
#[track_caller]
fn assert_same_from_archive(scratch: &Scratch) -> String {
    let here = VIEWS.map(|view| scratch.perfpipe(view).text());
    let archived = scratch.perfpipe("archive -o out.tar").succeeds();
    assert!(!archived.stderr.contains("not in the archive"), "{archived}");
    unpack(scratch, "out.tar");
    for name in scratch.files().iter().filter(|name| name.starts_with("app")) {
        fs::remove_file(scratch.path(name)).unwrap();
    }
    assert_eq!(VIEWS.map(|view| scratch.perfpipe(view).args("--symfs root").text()), here);
    let [.., script] = here;
    script
}

fn recorded(options: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_as("app", "app.c", options);
    scratch.perfpipe("record -N -F 500").args(flags).arg("./app").succeeds();
    scratch
}

#[test]
fn copied_stacks_and_split_dwarf() {
    let script =
        assert_same_from_archive(&recorded("-gsplit-dwarf", "-e cpu-clock:u --call-graph dwarf,8192"));
    assert!(script.contains("spin") && script.contains("_start"), "{script}");
}

#[test]
fn a_binary_and_its_debug_file_without_a_build_id() {
    let scratch = Scratch::new();
    scratch.build_as("app", "app.c", "-Wl,--build-id=none");
    scratch.job("objcopy", "--only-keep-debug app app.debug").succeeds();
    scratch.job("objcopy", "--strip-all --add-gnu-debuglink=app.debug app").succeeds();
    scratch.perfpipe("record -N -F 500 -e cpu-clock:u -g ./app").succeeds();
    assert!(assert_same_from_archive(&scratch).contains("spin.h"));
}

#[test]
fn the_kernel_and_the_vdso_with_and_without_the_table_of_ids() {
    if !needs::kernel_samples() {
        return;
    }
    for flag in ["-N", "-B"] {
        let scratch = Scratch::new();
        scratch.build("clocks.c");
        scratch
            .perfpipe("record -e cpu-clock -F 1000 --call-graph dwarf,8192")
            .args(flag)
            .arg("./clocks")
            .succeeds();
        let script = assert_same_from_archive(&scratch);
        assert!(script.contains("[vdso]") && script.contains("sys_clock_gettime"), "{script}");
    }
}

#[test]
fn what_is_missing_is_named() {
    let scratch = recorded("", "-e cpu-clock:u -o named.data");
    fs::remove_file(scratch.path("app")).unwrap();
    let archived = scratch.perfpipe("archive named.data").succeeds();
    assert!(archived.stderr.contains("/app is not in the archive: the file was not found"), "{archived}");
    assert!(scratch.read("named.data.tar.zst").starts_with(b"\x28\xb5\x2f\xfd"));
    assert!(scratch.perfpipe("archive named.data -o x.tar.bz2").run().stderr.contains("cannot compress"));
}

#[test]
fn a_stripped_binary_with_a_debug_file_beside_it() {
    let scratch = recorded("", "-e cpu-clock:u -g");
    scratch.job("objcopy", "--only-keep-debug app app.debug").succeeds();
    scratch.job("objcopy", "--strip-all --add-gnu-debuglink=app.debug app").succeeds();
    assert!(assert_same_from_archive(&scratch).contains("spin.h"));
}

fn perf_reads_the_archive(perf: &Tool) {
    let scratch = recorded("", "-e cpu-clock:u -g");
    scratch.perfpipe("archive --all -o out.tar.gz").succeeds();
    unpack(&scratch, "out.tar.gz");
    fs::remove_file(scratch.path("app")).unwrap();
    for flags in ["script --symfs root", "--buildid-dir root/.debug script"] {
        let script = scratch.tool(perf, flags).args("-i root/perf.data -F ip,sym").text();
        assert!(script.contains("long_path"), "{flags}: {script}");
    }
}

#[test]
fn a_package_goes_in_and_a_link_to_another_file_stays_out() {
    let scratch = recorded("-gdwarf-4 -gsplit-dwarf", "-e cpu-clock:u -g");
    let split = scratch.files().into_iter().find(|name| name.ends_with(".dwo")).unwrap();
    scratch.job("dwp", "-e app -o package").succeeds();
    for name in [&split, "app.dwp"] {
        _ = fs::remove_file(scratch.path(name));
        std::os::unix::fs::symlink("/bin/sh", scratch.path(name)).unwrap();
    }
    let listing = || {
        scratch.perfpipe("archive -o out.tar").succeeds();
        scratch.job("tar", "tf out.tar").text()
    };
    assert!(!listing().contains(".dw"));
    fs::rename(scratch.path("package"), scratch.path("app.dwp")).unwrap();
    assert!(listing().contains("app.dwp"));
    assert!(assert_same_from_archive(&scratch).contains("spin"));
}

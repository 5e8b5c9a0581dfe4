//! The build-id cache keeps every build under load, stays within its bound, and leaves perf's entries alone.

use std::fs;

use perfpipe_tests::{Job, Scratch, Tool};

const RECORD: &str = "record -q -e cpu-clock:u";

/// So many programs `vNUMBER` that differ only in their build ids, and do nothing.
fn builds(count: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("main.c", "char filler[1 << 20] = {1}; int main(void) { return 0; }");
    scratch.job("cc", &format!("main.c -o first -Wl,--build-id=0x{}", id(255))).succeeds();
    let first = scratch.read("first");
    let place = first.windows(20).position(|bytes| bytes == [255; 20]).unwrap();
    for number in 0..count {
        let name = scratch.path(&format!("v{number}"));
        fs::copy(scratch.path("first"), &name).unwrap();
        fs::write(name, [&first[..place], &[number as u8 + 1; 20], &first[place + 20..]].concat()).unwrap();
    }
    scratch
}

fn id(byte: usize) -> String {
    format!("{byte:02x}").repeat(20)
}

fn kept(scratch: &Scratch) -> Vec<usize> {
    let list = scratch.perfpipe("buildid-cache --list").text();
    (0..100).filter(|number| list.contains(&id(number + 1))).collect()
}

#[test]
fn every_one_of_many_quick_rebuilds_is_kept() {
    let scratch = builds(30);
    scratch.write("loop.sh", "for build in v*; do rm -f app; cp $build app; ./app; sleep 0.1; done");
    scratch.perfpipe(RECORD).args("sh loop.sh").succeeds();
    assert_eq!(kept(&scratch), Vec::from_iter(0..30));
}

#[test]
fn recorders_that_run_at_once_keep_all_of_theirs() {
    let scratch = builds(16);
    let record = |number| scratch.perfpipe(&format!("{RECORD} -m 16 -o {number}.data ./v{number}")).spawn();
    Vec::from_iter((0..16).map(record))
        .into_iter()
        .for_each(|recorder| _ = recorder.finish().assert_success());
    assert_eq!(kept(&scratch), Vec::from_iter(0..16));
}

#[test]
fn the_bound_spares_recent_recordings_and_what_perf_made() {
    let scratch = builds(7);
    let bounded = |job: Job| job.env("PERFPIPE_CACHE_LIMIT", "1K").succeeds();
    scratch.perf("buildid-cache --add v0").succeeds();
    bounded(scratch.perfpipe(RECORD).args("-o kept.data ./v1"));
    for build in [0, 2, 3, 4, 5] {
        bounded(scratch.perfpipe(RECORD).arg(format!("./v{build}")));
    }
    assert_eq!(kept(&scratch), [0, 1, 4, 5], "perf's, and those of kept.data, perf.data.old and perf.data");

    scratch.job("cp", "perf.data.old copy.data").succeeds();
    bounded(scratch.perfpipe(RECORD).arg("./v5"));
    assert_eq!(kept(&scratch), [0, 1, 4, 5], "the copy needs the third");

    scratch.perfpipe("buildid-cache --add v6 --remove v4").succeeds();
    assert_eq!(kept(&scratch), [0, 1, 5, 6]);
    assert!(scratch.perfpipe("buildid-cache -M copy.data").text().contains(&id(5)));
    scratch.job("find", ".debug -path */claims/* -exec touch -d").arg("8 days ago").args("{} +").succeeds();
    bounded(scratch.perfpipe("buildid-cache --prune"));
    assert_eq!(kept(&scratch), [0]);
    assert!(
        scratch.perfpipe("buildid-cache --purge-all").succeeds().stderr.contains("that perf has put there")
    );
    assert!(scratch.perf("buildid-cache --list").text().contains(&id(1)));
}

#[test]
fn a_large_program_without_an_id_is_named_from_the_cache_only_while_that_is_untouched() {
    let scratch = Scratch::new();
    scratch.build_as("app", "hot_line.c", "-Wl,--build-id=none");
    fs::write(scratch.path("app"), [scratch.read("app"), vec![0; 16 << 20]].concat()).unwrap();
    scratch.perfpipe(RECORD).arg("./app").succeeds();
    fs::remove_file(scratch.path("app")).unwrap();
    assert!(scratch.perfpipe("report").text().contains("churn"));

    std::thread::sleep(std::time::Duration::from_millis(20));
    let copy = scratch.job("find", ".debug -path */app/* -name elf").text();
    fs::write(scratch.path(copy.trim()), [scratch.read(copy.trim()), vec![1]].concat()).unwrap();
    scratch.write(&format!("{}.note", copy.trim()), "");
    assert!(!scratch.perfpipe("report").text().contains("churn"));
}

#[test]
fn a_program_that_starts_with_its_code_is_told_from_a_smaller_build_and_not_from_itself() {
    let scratch = Scratch::new();
    scratch.build_as("smaller", "hot_line.c", "-Wl,-z,noseparate-code");
    scratch.build_as("app", "hot_line.c", "-Wl,-z,noseparate-code -falign-functions=4096");
    let written_at = scratch.path("app").metadata().unwrap().modified().unwrap();
    scratch.record(&Tool::perf(), "-B -N ./app");
    // File times are as coarse as the kernel's tick.
    std::thread::sleep(std::time::Duration::from_millis(20));
    scratch.perf("buildid-cache --add app").succeeds();
    assert!(scratch.perfpipe("report").text().contains("churn"));

    fs::write(scratch.path("app"), scratch.read("smaller")).unwrap();
    fs::File::open(scratch.path("app")).unwrap().set_modified(written_at).unwrap();
    scratch.perf("buildid-cache --add app").succeeds();
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("changed since the recording"), "{report}");
}

#[test]
fn a_program_whose_id_was_not_recorded_keeps_its_names_when_it_is_cached_but_not_when_it_is_rewritten() {
    let scratch = Scratch::new();
    scratch.build_as("app", "hot_line.c", "");
    scratch.record(&Tool::perf(), "-B -N ./app");
    // File times are as coarse as the kernel's tick.
    let after_a_tick = || std::thread::sleep(std::time::Duration::from_millis(20));
    after_a_tick();
    fs::copy(scratch.path("app"), scratch.path("twin")).unwrap();
    scratch.perf("buildid-cache --add app,twin").succeeds();
    assert_eq!(std::os::unix::fs::MetadataExt::nlink(&scratch.path("app").metadata().unwrap()), 2);
    assert!(scratch.perfpipe("report").text().contains("churn"));

    // As `cp -p` does it.
    after_a_tick();
    let written_at = scratch.path("app").metadata().unwrap().modified().unwrap();
    std::fs::write(scratch.path("app"), scratch.read("app")).unwrap();
    std::fs::File::open(scratch.path("app")).unwrap().set_modified(written_at).unwrap();
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("changed since the recording"), "{report}");
    assert!(scratch.perfpipe("report --symfs /").text().contains("churn"));

    // A new link hides that, but not code of another size.
    scratch.build_as("larger", "hot_line.c", "-falign-functions=16384");
    fs::write(scratch.path("app"), scratch.read("larger")).unwrap();
    fs::File::open(scratch.path("app")).unwrap().set_modified(written_at).unwrap();
    scratch.perf("buildid-cache --add app").succeeds();
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("changed since the recording"), "{report}");
}

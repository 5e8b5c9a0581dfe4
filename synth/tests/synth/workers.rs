//! The result is the same however the work is shared out, and nothing is left behind.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::path::Path;

use perfpipe_common::Form;

use crate::described::Described;
use crate::fake_system::FakeSystem;

/// Enough for each of a few workers to write several batches.
fn crowd() -> FakeSystem {
    let system = FakeSystem::new();
    for pid in 1..=120 {
        let map = |number| format!("{number:x}000-{number:x}800 r-xp 0 00:00 0 [code of {pid}]\n");
        system.process(
            pid,
            format!("app{pid}").as_bytes(),
            (1..=2 * pid).map(map).collect::<String>().as_bytes(),
        );
    }
    system
}

#[test]
fn any_number_of_workers_describes_the_same_and_leaves_only_the_output() {
    let mut system = crowd();
    let (alone, _) = system.run();
    for jobs in [2, 7, 1000] {
        system.options.jobs = NonZeroUsize::new(jobs).unwrap();
        let (described, summary) = system.run();
        assert!(described.lines == alone.lines, "{jobs} workers");
        assert_eq!((summary.processes, summary.maps), (120, 120 * 121));
        assert_eq!(system.outputs(), ["tasks.data"]);
    }
}

#[test]
fn files_and_pipes_are_complete_with_or_without_temporary_files() {
    let mut system = crowd();
    let (expected, _) = system.run();
    system.options.jobs = NonZeroUsize::new(4).unwrap();
    for folder in ["out", "absent"] {
        system.options.temporary_folder = system.path(folder);
        assert!(system.run().0.lines == expected.lines, "a file, by way of {folder}");

        let stream = File::create(system.path("stream")).unwrap();
        system.try_run(Path::new(&format!("/proc/self/fd/{}", stream.as_raw_fd()))).unwrap();
        let piped = Described::read(&system.path("stream"));
        assert_eq!(piped.form, Form::Pipe);
        assert!(piped.lines == expected.lines, "a pipe, by way of {folder}");
    }
}

#[test]
fn a_full_output_is_an_error_that_leaves_no_temporary_file() {
    let mut system = crowd();
    system.options.jobs = NonZeroUsize::new(4).unwrap();
    let error = format!("{:#}", system.try_run(Path::new("/dev/full")).unwrap_err());
    assert!(error.starts_with("cannot write the output"), "{error}");
    assert_eq!(system.outputs(), [""; 0]);
}

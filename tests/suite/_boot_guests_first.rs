//! A guest keeps one core busy for a minute, so the guests boot first, while other tests have the rest of the
//! machine. Tests start in the order of their names, and the underscore comes before every letter.

use perfpipe_tests::guest::kernel_recording;

#[test]
fn the_guest_of_the_recorder_leaves_its_files() {
    assert!(crate::guest::GUEST.files().is_none_or(|files| files.contains_key("offline.data")));
}

#[test]
fn the_guest_of_the_kernel_tools_leaves_its_files() {
    assert!(kernel_recording("perf", "sched").is_none_or(|scratch| !scratch.read("perf.data").is_empty()));
}

#[test]
fn the_guest_of_aarch64_leaves_its_files() {
    assert!(crate::aarch64::GUEST.files().is_none_or(|files| files.contains_key("probes.data")));
}

//! Recordings from other machines, years and tools, which are kept outside the project.

use std::fs;

use perfpipe_tests::{Scratch, needs};

#[test]
fn every_recording_is_read_or_refused_in_good_order() {
    let Some(folder) = needs::testdata("corpus/files") else { return };
    let scratch = Scratch::new();
    let recordings: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!recordings.is_empty());
    for recording in recordings {
        for reader in ["report -f --kallsyms /dev/null -i", "merge -o -"] {
            let outcome = scratch.perfpipe(reader).arg(&recording).run();
            if !outcome.status.success() {
                outcome.assert_refusal(&[]);
            }
        }
    }
}

//! libFuzzer's way into the target that `PERFPIPE_FUZZ_TARGET` names. One program serves all, since each would link
//! every stage.

#![no_main]

use std::sync::LazyLock;

use perfpipe_fuzz::{TARGETS, Target};
use perfpipe_tests::Scratch;

static CHOSEN: LazyLock<(&Target, Scratch)> = LazyLock::new(|| {
    let name = std::env::var("PERFPIPE_FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    (target.expect("PERFPIPE_FUZZ_TARGET names a target"), Scratch::new())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (CHOSEN.0.feed)(input, &CHOSEN.1);
});

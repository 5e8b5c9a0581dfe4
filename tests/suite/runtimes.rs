//! Python, Java, JavaScript and .NET show their own functions, never in a stack that did not exist.

mod garbled;
mod python;

use std::fs;

use perfpipe_tests::{Known, Scratch, Verdict};
use rustix::process::Signal;

const RECORD: &str = "record -q -N -e cpu-clock -g";

/// The benchmark has the real floors. These hold for a debug build on a busy machine.
#[track_caller]
fn judge(known: &Known, scratch: &Scratch, printed: &str) -> Verdict {
    let verdict = known.judge(&scratch.perfpipe("script -F tid,ip,sym,dso").text(), printed);
    assert!(
        !scratch.read("perf.data").windows(8).any(|bytes| bytes == b"PPobserv"),
        "an observation was stored"
    );
    let Verdict { samples, with_frames, impossible, .. } = &verdict;
    assert!(*with_frames > 100 && 10 * with_frames > 7 * samples, "{known:?}: {with_frames} of {samples}");
    assert!(impossible.len() as u64 <= samples / 200, "{known:?}:\n{}", impossible.join("\n\n"));
    verdict
}

/// `stack` must be seen, and `line` must be the hottest of `function`.
fn shows_its_functions(ending: &str, stack: &str, (function, line): (&str, &str)) {
    for known in Known::all(ending) {
        let scratch = Scratch::new();
        let command = known.build(scratch.folder());
        let before = scratch.files();
        let run = scratch.perfpipe(RECORD).args(&command).arg("1").succeeds();
        assert_eq!(run.stderr, "ready\n", "{known:?}");
        let verdict = judge(&known, &scratch, &run.text());
        assert!(
            !verdict.unseen.iter().any(|unseen| unseen.ends_with(stack)),
            "{known:?}: {:?}",
            verdict.unseen
        );
        let lines = scratch.perfpipe("report -q --no-children -g none -s srcline -S").arg(function).text();
        assert!(lines.lines().next().is_some_and(|hottest| hottest.ends_with(line)), "{known:?}\n{lines}");
        assert_eq!(Vec::from_iter(scratch.files().into_iter().filter(|file| file != "perf.data")), before);
        assert!(scratch.perf("report --stdio --no-children -g none -s comm").text().contains('%'));

        let mut program = scratch.job("env", &command).arg("1000").spawn();
        program.await_message("ready");
        let wait =
            format!("while [ $(cut -d ' ' -f 14 /proc/{}/stat) -lt $1 ]; do sleep 0.05; done", program.pid());
        scratch.write("wait.sh", wait);
        scratch.job("sh", "wait.sh 50").succeeds();
        scratch.perfpipe(RECORD).args(&format!("-p {} -- sh wait.sh 120", program.pid())).succeeds();
        assert!(!fs::exists(format!("/tmp/perf-{}.map", program.pid())).unwrap());
        // Its files in /tmp go only with an orderly end.
        program.signal(Signal::TERM);
        program.finish();
        judge(&known, &scratch, "");
    }
}

#[test]
fn python_shows_its_functions() {
    shows_its_functions(".py", "reorder;weigh;divide", ("multiply", "known.py:25"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn java_shows_its_methods() {
    shows_its_functions(".java", "Known.price;Known.multiply", ("Known.multiply", "Known.java:24"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn node_shows_its_functions() {
    shows_its_functions(".js", "background;divide", ("multiply", "known.js:16"));
}

#[test]
fn dotnet_shows_its_methods() {
    shows_its_functions(".cs", "Known.Price;Known.Multiply", ("Known.Multiply", "Known.Multiply"));
}

#[test]
fn a_version_that_is_not_known_gets_a_note_and_native_frames() {
    let scratch = Scratch::new();
    let source = "char PyCode_Type[8], _PyRuntime[8], PyIter_Send; long Py_Version = 0x036300f0;
                  int main(void) { for (volatile int i = 0; i < 300000000; i++); }";
    scratch.write("future.c", source);
    scratch.job("cc", "-rdynamic future.c -o future").succeeds();
    let said = scratch.perfpipe("record -N -e cpu-clock -g ./future").succeeds().stderr;
    assert_eq!(said.matches("cannot read the frames of CPython 3.99").count(), 1, "{said}");
    assert!(scratch.perfpipe("report --format folded").text().contains(";main "));
}

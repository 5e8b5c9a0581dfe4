//! The last lines of `cargo xtask test`: what ran, what was left out and why, and what failed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::Sum;

use anyhow::{Result, ensure};

const RECORDINGS: &str = "other people's recordings";

#[derive(Default)]
pub struct Summary {
    /// With those that were left out.
    pub tests: usize,
    /// The programs in which a test failed.
    pub failed: Vec<String>,
    /// The tests that were left out, by what they need.
    left_out: BTreeMap<String, BTreeSet<String>>,
    /// How many a second run left out, which had no test data.
    left_out_by_a_clone: Option<usize>,
}

impl Summary {
    /// A test that cannot run has `printed` the line `SKIPPED name: it needs something`.
    pub fn of_program(tests: usize, printed: &str, failed: Vec<String>) -> Summary {
        let mut summary = Summary { tests, failed, ..Summary::default() };
        let skips =
            printed.lines().filter_map(|line| line.split_once("SKIPPED ")?.1.split_once(": it needs "));
        for (test, need) in skips {
            let need = if need.contains("PERFPIPE_TESTDATA") { RECORDINGS } else { need };
            summary.left_out.entry(need.to_owned()).or_default().insert(test.to_owned());
        }
        summary
    }

    pub fn add_run_without_test_data(&mut self, run: Summary) {
        self.left_out_by_a_clone = Some(run.lacking_recordings());
        self.failed.extend(run.failed.iter().map(|program| format!("{program} without the test data")));
    }

    pub fn conclude(&self) -> Result<()> {
        print!("\n{self}");
        ensure!(self.failed.is_empty(), "tests failed in {}", self.failed.join(", "));
        Ok(())
    }

    fn lacking_recordings(&self) -> usize {
        self.left_out.get(RECORDINGS).map_or(0, BTreeSet::len)
    }
}

impl Sum for Summary {
    fn sum<I: Iterator<Item = Summary>>(parts: I) -> Summary {
        let mut all = Summary::default();
        for part in parts {
            all.tests += part.tests;
            all.failed.extend(part.failed);
            for (need, tests) in part.left_out {
                all.left_out.entry(need).or_default().extend(tests);
            }
        }
        all
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Tests: {}", self.tests)?;
        write!(out, "Left out, wholly or in part, for lack of {RECORDINGS}: {}", self.lacking_recordings())?;
        match self.left_out_by_a_clone {
            Some(count) => writeln!(out, " ({count} without PERFPIPE_TESTDATA)")?,
            None => writeln!(out)?,
        }
        let mut others = self.left_out.iter().filter(|(need, _)| *need != RECORDINGS);
        others
            .try_for_each(|(need, tests)| writeln!(out, "Left out because they need {need}: {}", tests.len()))
    }
}

#[test]
fn each_test_that_is_left_out_counts_once_under_its_need() {
    let lacks =
        |test, name| format!("SKIPPED {test}: it needs PERFPIPE_TESTDATA to name a folder with `{name}`\n");
    let first = Summary::of_program(5, &(lacks("a", "corpus") + &lacks("a", "coresight")), Vec::new());
    let second =
        Summary::of_program(4, &format!("..{}SKIPPED c: it needs root\n", lacks("b", "corpus")), Vec::new());
    let expected = "Tests: 9
Left out, wholly or in part, for lack of other people's recordings: 2
Left out because they need root: 1
";
    assert_eq!([first, second].into_iter().sum::<Summary>().to_string(), expected);
}

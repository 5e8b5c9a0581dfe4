//! Programs for Python, Java, node and .NET whose possible stacks are known, and the judge of their profiles.
//!
//! Each lists its stacks in lines of `may: outer;inner`. Most print the time that each of their tasks took.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::needs;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/runtimes");
const DOTNET_LIBRARIES: [&str; 4] =
    ["Runtime", "Console", "Diagnostics.Process", "ComponentModel.Primitives"];
const DOTNET_SETTINGS: &str = r#"{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"},
    "rollForward": "LatestMajor", "configProperties": {"System.Globalization.Invariant": true}}}"#;

/// A runtime, and the program that is written for it.
#[derive(Clone, Debug)]
pub struct Known {
    /// A `python3`, `java`, `node` or `dotnet`.
    pub runtime: PathBuf,
    /// The name of the program's source.
    pub source: &'static str,
}

/// How well a profile fits its program.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// The samples of the main thread, from the first in the program's functions to the last.
    pub samples: u64,
    /// Those of them that have any of those functions.
    pub with_frames: u64,
    /// The stacks of any thread that the program cannot have had.
    pub impossible: Vec<String>,
    /// The program's stacks that no sample has in full.
    pub unseen: Vec<String>,
    /// The most points of percent by which a task's share differs from the program's own figure.
    pub largest_error: f64,
}

impl Known {
    /// Those that `cargo xtask` has installed, and whose source has this ending. None if the test is to be skipped.
    pub fn all(ending: &str) -> Vec<Known> {
        let paths = std::env::var_os("PERFPIPE_RUNTIMES").unwrap_or_default();
        let all = std::env::split_paths(&paths)
            .filter_map(Known::of)
            .filter(|known| known.source.ends_with(ending));
        let all = Vec::from_iter(all);
        needs::holds(!all.is_empty(), &format!("PERFPIPE_RUNTIMES to list a runtime for {ending}"));
        all
    }

    /// `None` for a program of any other name.
    pub fn of(runtime: PathBuf) -> Option<Known> {
        let sources =
            [("python3", "known.py"), ("java", "Known.java"), ("node", "known.js"), ("dotnet", "Known.cs")];
        let (_, source) = sources.into_iter().find(|(name, _)| runtime.ends_with(name))?;
        Some(Known { runtime, source })
    }

    /// Builds the program in `folder`. Gives the command that runs it there, and that lacks only a number of seconds.
    pub fn build(&self, folder: &Path) -> String {
        fs::copy(Path::new(SOURCES).join(self.source), folder.join(self.source))
            .expect("the source can be copied");
        let run = |program: &Path, arguments: &[String]| {
            let built = Command::new(program)
                .args(arguments)
                .arg(self.source)
                .current_dir(folder)
                .output()
                .expect("the compiler starts");
            assert!(built.status.success(), "{built:?}");
        };
        let program = match self.source {
            "Known.java" => {
                run(&self.runtime.with_file_name("javac"), &[]);
                "Known"
            }
            "Known.cs" => {
                let only = |folder: PathBuf| {
                    fs::read_dir(folder)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .next()
                        .expect("the SDK is whole")
                        .path()
                };
                let libraries =
                    only(only(self.runtime.with_file_name("packs/Microsoft.NETCore.App.Ref")).join("ref"));
                let compiler = only(self.runtime.with_file_name("sdk"))
                    .join("Roslyn/bincore/csc.dll")
                    .display()
                    .to_string();
                let references =
                    DOTNET_LIBRARIES.map(|name| format!("-r:{}/System.{name}.dll", libraries.display()));
                run(
                    &self.runtime,
                    &[&[compiler, "-optimize".to_owned(), "-out:Known.dll".to_owned()][..], &references]
                        .concat(),
                );
                fs::write(folder.join("Known.runtimeconfig.json"), DOTNET_SETTINGS).expect("there is room");
                "Known.dll"
            }
            source => source,
        };
        format!("{} {program}", self.runtime.display())
    }

    /// Judges the text of `script -F tid,ip,sym,dso`, beside what the program printed.
    pub fn judge(&self, script: &str, printed: &str) -> Verdict {
        let source = fs::read_to_string(Path::new(SOURCES).join(self.source)).expect("the source is there");
        let possible = Vec::from_iter(
            source.lines().filter_map(|line| Some(Vec::from_iter(line.split_once("may: ")?.1.split(';')))),
        );
        let (mut verdict, mut threads) = (Verdict::default(), BTreeMap::<_, Vec<_>>::new());
        for (thread, frames) in script.split("\n\n").filter_map(|sample| sample.trim_start().split_once('\n'))
        {
            let own = Vec::from_iter(
                frames
                    .lines()
                    .rev()
                    .filter_map(|frame| self.own_function(frame))
                    .filter(|name| possible.iter().any(|stack| stack.contains(name))),
            );
            // V8 has no frame for a function that it has inlined.
            let may_have_gaps = self.source.ends_with(".js") || frames.contains("[cut stack]");
            let fits = |stack: &Vec<&str>| {
                let mut rest = stack.iter();
                stack.starts_with(&own)
                    || may_have_gaps && own.iter().all(|name| rest.any(|other| other == name))
            };
            verdict.impossible.extend((!possible.iter().any(fits)).then(|| frames.to_owned()));
            threads.entry(thread.trim()).or_default().push(own);
        }
        let unseen = possible.iter().filter(|stack| !threads.values().flatten().any(|own| own == *stack));
        verdict.unseen = unseen.map(|stack| stack.join(";")).collect();
        let main = threads
            .into_values()
            .max_by_key(|stacks| stacks.iter().filter(|own| !own.is_empty()).count())
            .unwrap_or_default();
        // Starting and ending are the runtime's own work.
        let is_at_work = |own: &Vec<&str>| own.len() > 1;
        let span = main.iter().position(is_at_work).unwrap_or(0)
            ..main.iter().rposition(is_at_work).map_or(0, |last| last + 1);
        verdict.samples = span.len() as u64;
        verdict.with_frames = main[span].iter().filter(|own| !own.is_empty()).count() as u64;
        let tasks = printed.lines().filter_map(|line| line.split_once(' ')).filter_map(|(task, time)| {
            Some((main.iter().filter(|own| own.contains(&task)).count() as f64, time.parse::<f64>().ok()?))
        });
        let (samples, times): (Vec<f64>, Vec<f64>) = tasks.unzip();
        let share = |all: &[f64], task: usize| 100.0 * all[task] / all.iter().sum::<f64>();
        verdict.largest_error = (0..times.len())
            .map(|task| (share(&samples, task) - share(&times, task)).abs())
            .fold(0.0, f64::max);
        verdict
    }

    fn own_function<'a>(&self, frame: &'a str) -> Option<&'a str> {
        let (name, file) = frame.trim_start().split_once(' ')?.1.rsplit_once(" (")?;
        file.trim_end_matches(')').ends_with(&self.source.replace(".cs", ".dll")).then_some(name)
    }
}

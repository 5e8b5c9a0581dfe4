//! The row that turns copied stacks into a profile for the Firefox Profiler.

use std::fs;
use std::iter::successors;

use anyhow::{Context, Result};
use serde_json::Value;

use super::answer::Answer;
use super::arena::Arena;
use super::contest::Contest;
use super::copied_stacks::rustc;
use crate::tools;

/// Where a copy ends, and in code without rules, samply guesses at frames that perfpipe leaves out.
const SOME_GUESSES: f64 = 0.02;
const EXACT: f64 = 0.0;

/// A frame of a sample.
struct Frame<'a> {
    function: &'a str,
    binary: Option<&'a str>,
}

/// samply leaves the names of user code to its viewer. So it judges the samples and the binary of each frame,
/// and the names must be those of the folded stacks, which have their own row against perf.
pub fn race(arena: &Arena) -> Result<Contest> {
    let input = rustc(arena)?;
    let report = arena.perfpipe().args("report --no-inline -i").arg(input);
    let samply =
        arena.job(tools::samply(arena.build_of_peers())?).args("import -s --unstable-presymbolicate");
    let ours = |file| report.clone().args("--format firefox").output(file);
    let peer = |file| samply.clone().output(file).arg(input);
    ours("ours.json").run()?;
    peer("peer.json").run()?;
    let read =
        |file| Ok::<Value, anyhow::Error>(serde_json::from_slice(&fs::read(arena.folder.join(file))?)?);
    let (found, right) = (read("ours.json")?, read("peer.json")?);

    let by_thread = |tid: &str, _: &[Frame<'_>]| tid.to_owned();
    answer(&found, by_thread)?.expect(&answer(&right, by_thread)?, EXACT)?;
    let by_binaries = |tid: &str, frames: &[Frame<'_>]| {
        let binaries = frames.iter().map_while(|frame| frame.binary.filter(|&name| name != "[unknown]"));
        [tid].into_iter().chain(binaries).collect::<Vec<_>>().join(" ")
    };
    answer(&found, by_binaries)?.expect(&answer(&right, by_binaries)?, SOME_GUESSES)?;

    let by_names = |_: &str, frames: &[Frame<'_>]| {
        frames.iter().rev().map(|frame| frame.function.replace(';', ":")).collect::<Vec<_>>().join(";")
    };
    let without_command = |line: &str| {
        let (stack, count) = line.split_once(';')?.1.rsplit_once(' ')?;
        Some((stack.to_owned(), count.parse().ok()?))
    };
    let folded = report.clone().args("--format folded --weight samples").read()?;
    answer(&found, by_names)?.expect(&folded.lines().filter_map(without_command).collect(), EXACT)?;
    Ok(Contest { ours: ours("ours.json.gz"), peers: vec![("samply".to_owned(), peer("peer.json.gz"))] })
}

/// Each sample counts once, for what `describe` makes of its thread and its frames from the leaf outward.
fn answer(profile: &Value, describe: impl Fn(&str, &[Frame<'_>]) -> String) -> Result<Answer> {
    let mut statements = Vec::new();
    for thread in profile["threads"].as_array().context("the profile has no threads")? {
        // In samply's older version of the format, each thread has tables of its own.
        let tables = profile.get("shared").unwrap_or(thread);
        let cell = |table: &str, column: &str, row: u64| tables[table][column][row as usize].as_u64();
        let frame = |stack| {
            let function = cell("frameTable", "func", cell("stackTable", "frame", stack)?)?;
            let library =
                cell("funcTable", "resource", function).and_then(|row| cell("resourceTable", "lib", row));
            Some(Frame {
                function: tables["stringArray"][cell("funcTable", "name", function)? as usize].as_str()?,
                binary: library.and_then(|library| profile["libs"][library as usize]["name"].as_str()),
            })
        };
        let tid =
            thread["tid"].as_str().and_then(|tid| tid.split('.').next()).context("a thread has no id")?;
        for innermost in thread["samples"]["stack"].as_array().context("a thread has no samples")? {
            let outward = successors(innermost.as_u64(), |&stack| cell("stackTable", "prefix", stack));
            let frames: Vec<_> = outward.map(frame).collect::<Option<_>>().context("a stack is damaged")?;
            statements.push((describe(tid, &frames), 1));
        }
    }
    Ok(statements.into_iter().collect())
}

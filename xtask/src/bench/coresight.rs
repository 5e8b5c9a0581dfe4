//! The rows for CoreSight's hardware trace.

use std::{env, fs};

use anyhow::{Context, Result};

use super::answer::Answer;
use super::arena::Arena;
use super::contest::{Contest, LacksTestData};
use super::job::Job;
use super::lengthen::repeated_hardware_trace;
use super::workloads::cached;

const REPEATS: u32 = 1000;
const EXACT: f64 = 0.0;

pub fn script(arena: &Arena) -> Result<Contest> {
    race(arena, "script --itrace=b", |job| {
        Ok(Answer::of_lines(job.args("-F tid,ip,addr,flags,sym").read()?.lines()))
    })
}

pub fn report(arena: &Arena) -> Result<Contest> {
    race(arena, "report --stdio --itrace=i1000i", |job| Ok(Answer::of_samples(&job.arg("-n").read()?)))
}

fn race(arena: &Arena, command: &str, answer: impl Fn(Job) -> Result<Answer>) -> Result<Contest> {
    let folder = env::var_os("PERFPIPE_TESTDATA").and_then(|folder| std::path::absolute(folder).ok());
    let case = folder.map(|folder| folder.join("coresight/ete-cid")).filter(|case| case.exists());
    let case = case.ok_or(LacksTestData)?;
    let perf = arena.new_perf().context("this row needs Debian, or PERFPIPE_NEW_PERF")?;
    let input = cached(arena, "coresight.data", |output| {
        let long = repeated_hardware_trace(&fs::read(case.join("perf.data"))?, arena.size(REPEATS))
            .context("the recording has no hardware trace")?;
        Ok(fs::write(arena.folder.join(output), long)?)
    })?;
    let job = |tool: Job| {
        tool.args(command).arg("-i").arg(input).arg("--symfs").arg(case.join("symfs").display().to_string())
    };
    answer(job(arena.perfpipe()))?.expect(&answer(job(perf.clone()))?, EXACT)?;
    Ok(Contest { ours: job(arena.perfpipe()), peers: vec![("the new perf".to_owned(), job(perf))] })
}

//! The rows for CoreSight trace.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};

use super::answer::Answer;
use super::arena::Arena;
use super::job::Job;
use super::rows::Contest;
use super::workloads::cached;

const REPEATS: u32 = 1000;
const EXACT: f64 = 0.0;
const AUX: u64 = 11;
const AUXTRACE: u64 = 71;
const AUXTRACE_FEATURE: u64 = 1 << 18;
/// Where the file's header has the start of the records, their size, and the list of features.
const DATA_OFFSET: usize = 40;
const DATA_SIZE: usize = 48;
const FEATURES: usize = 72;

pub fn script(arena: &Arena) -> Result<Contest> {
    race(arena, "script --itrace=b", |job| {
        Ok(Answer::of_lines(job.args("-F tid,ip,addr,flags,sym").read()?.lines()))
    })
}

pub fn report(arena: &Arena) -> Result<Contest> {
    race(arena, "report --stdio --itrace=i1000i", |job| Ok(Answer::of_samples(&job.arg("-n").read()?)))
}

fn race(arena: &Arena, command: &str, answer: impl Fn(Job) -> Result<Answer>) -> Result<Contest> {
    let perf = arena.new_perf().context("this row needs PERFPIPE_NEW_PERF")?;
    let case = Path::new(&env::var_os("PERFPIPE_TESTDATA").context("this row needs PERFPIPE_TESTDATA")?)
        .join("coresight/ete-cid");
    let input = cached(arena, "trace.data", |output| {
        let long = repeated(&fs::read(case.join("perf.data"))?, arena.size(REPEATS))
            .context("the recording has no trace")?;
        Ok(fs::write(arena.folder.join(output), long)?)
    })?;
    let job = |tool: Job| {
        tool.args(command).arg("-i").arg(input).arg("--symfs").arg(case.join("symfs").display().to_string())
    };
    answer(job(arena.perfpipe()))?.expect(&answer(job(perf.clone()))?, EXACT)?;
    Ok(Contest { ours: job(arena.perfpipe()), peers: vec![("the new perf".to_owned(), job(perf))] })
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn set_word(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

/// A recording with one fragment, as if its program had run that many times.
fn repeated(recording: &[u8], times: u32) -> Option<Vec<u8>> {
    let start = word(recording, DATA_OFFSET)? as usize;
    let (mut long, mut rest) =
        (recording[..start].to_vec(), &recording[start..][..word(recording, DATA_SIZE)? as usize]);
    let (mut aux, mut copy) = (None, None);
    while let Some(header) = word(rest, 0) {
        let kind = header & 0xffff_ffff;
        let record;
        (record, rest) =
            rest.split_at(((header >> 48) + if kind == AUXTRACE { word(rest, 8)? } else { 0 }) as usize);
        match kind {
            AUX => aux = Some(record.to_vec()),
            AUXTRACE => copy = Some(record.to_vec()),
            _ => long.extend_from_slice(record),
        }
    }
    let (mut aux, mut copy, mut index) = (aux?, copy?, vec![u64::from(times)]);
    let size = word(&copy, 8)?;
    for turn in 0..u64::from(times) {
        set_word(&mut aux, 8, turn * size);
        set_word(&mut copy, 16, turn * size);
        index.extend([(long.len() + aux.len()) as u64, copy.len() as u64 - size]);
        long.extend(aux.iter().chain(&copy));
    }
    let end = long.len() as u64;
    set_word(&mut long, DATA_SIZE, end - start as u64);
    set_word(&mut long, FEATURES, AUXTRACE_FEATURE);
    long.extend([end + 16, 8 * index.len() as u64].iter().chain(&index).flat_map(|word| word.to_le_bytes()));
    Some(long)
}

//! The row that adds up the profiles of many hosts.

use std::fmt::Write;
use std::fs;

use anyhow::Result;

use super::answer::Answer;
use super::arena::Arena;
use super::contest::Contest;
use super::workloads::cached;
use crate::readers;

const HOSTS: u32 = 1000;
const STACKS_PER_HOST: usize = 20_000;
const STACKS_IN_ALL: usize = 100_000;
const FUNCTIONS_PER_LAYER: u32 = 160;
/// pprof is slow, so its answer is checked on so many.
const HOSTS_FOR_PPROF: usize = 10;
const EXACT: f64 = 0.0;

/// Each profile has its host as a label, which the sum drops, because pprof's have none.
pub fn race(arena: &Arena) -> Result<Contest> {
    let folder = cached(arena, "fleet", |folder| make(arena, folder))?;
    let files =
        |ending: &str| Vec::from_iter((0..arena.size(HOSTS)).map(|host| format!("{folder}/{host}.{ending}")));
    let ours = |files: &[String]| {
        arena.perfpipe().args("merge -q --drop-label host").output("fleet.profile").args(&files.join(" "))
    };
    let pprof = arena.job(readers::pprof()?);
    let peer = |files: &[String]| {
        pprof.clone().args("-proto -symbolize=none").args(&files.join(" ")).redirect("fleet.pb.gz")
    };

    ours(&files("profile")).run()?;
    let folded = arena.perfpipe().args("report -i fleet.profile --format folded").read()?;
    let right = fs::read_to_string(arena.folder.join(folder).join("sum.folded"))?;
    Answer::of_folded(&folded)?.expect(&Answer::of_folded(&right)?, EXACT)?;

    ours(&files("profile")[..HOSTS_FOR_PPROF]).run()?;
    arena.perfpipe().args("report -i fleet.profile").output("ours.pb.gz").run()?;
    peer(&files("pb.gz")[..HOSTS_FOR_PPROF]).run()?;
    let top = |file| -> Result<Answer> {
        let table =
            pprof.clone().args("-top -nodefraction=0 -nodecount=0 -symbolize=none").arg(file).read()?;
        Ok(Answer::of_lines(table.lines().filter(|line| line.contains("f_"))))
    };
    top("ours.pb.gz")?.expect(&top("fleet.pb.gz")?, EXACT)?;
    Ok(Contest { ours: ours(&files("profile")), peers: vec![("pprof".to_owned(), peer(&files("pb.gz")))] })
}

fn make(arena: &Arena, folder: &str) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(arena.seed);
    let mut stacks = call_tree(&mut random);
    fs::create_dir_all(arena.folder.join(folder))?;
    for host in 0..arena.size(HOSTS) {
        random.shuffle(&mut stacks);
        let mut text = String::new();
        for (stack, total) in &mut stacks[..STACKS_PER_HOST] {
            let weight = random.u64(1..50);
            *total += weight;
            writeln!(text, "{stack} {weight}")?;
        }
        fs::write(arena.folder.join("host.folded"), text)?;
        let report = arena.perfpipe().args("report -i host.folded");
        report
            .clone()
            .args(&format!("--label host=node{host}"))
            .output(&format!("{folder}/{host}.profile"))
            .run()?;
        report.output(&format!("{folder}/{host}.pb.gz")).run()?;
    }
    let sum =
        stacks.iter().filter(|(_, total)| *total > 0).map(|(stack, total)| format!("{stack} {total}\n"));
    Ok(fs::write(arena.folder.join(folder).join("sum.folded"), sum.collect::<String>())?)
}

/// Distinct stacks of 8 to 24 frames, each with a weight of 0. A function calls one of three others.
fn call_tree(random: &mut fastrand::Rng) -> Vec<(String, u64)> {
    let mut stacks = std::collections::BTreeSet::new();
    while stacks.len() < STACKS_IN_ALL {
        let (mut stack, mut function) = (String::from("app"), 0);
        for layer in 0..random.u32(8..=24) {
            function =
                (function * 37 + layer + [0, 0, 0, 53, 53, 101][random.usize(0..6)]) % FUNCTIONS_PER_LAYER;
            stack += &format!(";f_{layer}_{function}");
        }
        stacks.insert(stack);
    }
    stacks.into_iter().map(|stack| (stack, 0)).collect()
}

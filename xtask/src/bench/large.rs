//! The workloads that are large or real: a build, a binary with much debug information, and a long recording.

use std::fs::{self, File};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::job::Job;
use super::lengthen::write_repeated;
use super::workloads::{self, ENTRY_POINTS, cached, compiler, source};
use crate::process::is_root;
use crate::workspace;

const DEBUG_MEGABYTES: u32 = 520;
const RECORDING_MEGABYTES: u32 = 10_000;
const MEMORY_LIMIT: &str = "1G";

/// cargo building one of this project's programs from nothing, recorded with the default `-g`.
pub fn build(arena: &Arena) -> Result<&'static str> {
    // A recording leaves the kernel's symbols in the cache, and this one may be kept from an earlier run.
    arena.perfpipe().args("record -q").output("true.data").args("sleep 0.2").run()?;
    cached(arena, "build.data", |output| {
        let toolchain = workloads::toolchain()?;
        let in_home = || Some(env::home_dir()?.join(".cargo").into());
        let crates = env::var_os("CARGO_HOME").or_else(in_home).context("there is no home folder")?;
        let package = if arena.quick { "perfpipe-demangle" } else { "perfpipe-synth" };
        arena.job("rm").args("-rf build").run()?;
        (arena.perfpipe().args("record -q -g").output(output).arg("env"))
            .arg(format!("CARGO_HOME={}", crates.display()))
            .arg(format!("RUSTC={toolchain}/bin/rustc"))
            .arg(format!("{toolchain}/bin/cargo"))
            .args(&format!("build -q --offline --locked --target-dir build -p {package} --manifest-path"))
            .arg(workspace::root().join("Cargo.toml").display().to_string())
            .run()
    })
}

/// `deep` with so many copies of its functions, which it enters in turn, that its debug information is large.
pub fn binary(arena: &Arena) -> Result<&'static str> {
    cached(arena, "large", |output| {
        fs::write(arena.folder.join("layers.c"), workloads::call_graph_source(arena.seed)?)?;
        let compiler = compiler(arena).arg("-I").arg(source(""));
        compiler.clone().args("-c layers.c").output("layers.o").run()?;
        let wanted = u64::from(arena.size(DEBUG_MEGABYTES)) * 1_000_000;
        let copies = wanted.div_ceil(debug_bytes(arena, "layers.o")?);
        let names = Vec::from_iter((0..copies).map(|number| format!("copy_{number}")));
        for name in &names {
            let renaming = format!("--redefine-sym entry_points={name} -G {name} layers.o {name}.o");
            arena.job("objcopy").args(&renaming).run()?;
        }
        fs::write(arena.folder.join("copies.c"), entry_source(&names))?;
        let objects = format!("{}.o", names.join(".o "));
        compiler.arg(source("deep.c")).arg("copies.c").args(&objects).output(output).run()?;
        arena.job("rm").args(&objects).run()
    })
}

fn debug_bytes(arena: &Arena, object: &str) -> Result<u64> {
    let sections = arena.job("size").arg("-A").arg(object).read()?;
    let size = |line: &str| line.strip_prefix(".debug_")?.split_whitespace().nth(1)?.parse::<u64>().ok();
    Some(sections.lines().filter_map(size).sum())
        .filter(|&sum| sum > 0)
        .context("it has no debug information")
}

fn entry_source(copies: &[String]) -> String {
    format!(
        "#include \"deep.h\"
extern step *const {}[];
static step *const *const copies[] = {{{}}};
static uint64_t enter(uint64_t state) {{ return copies[(state >> 8) % {}][state % ENTRY_POINTS](state); }}
step *const entry_points[] = {{{}}};
",
        copies.join("[], *const "),
        copies.join(", "),
        copies.len(),
        ["enter"; ENTRY_POINTS].join(", ")
    )
}

/// `deep`, repeated until it is ten times the limit on memory.
pub fn recording(arena: &Arena) -> Result<&'static str> {
    let short = workloads::deep(arena)?;
    cached(arena, "long.data", |output| {
        let short = fs::read(arena.folder.join(short))?;
        let times = (u64::from(arena.size(RECORDING_MEGABYTES)) * 1_000_000).div_ceil(short.len() as u64);
        let mut long = io::BufWriter::new(File::create(arena.folder.join(output))?);
        write_repeated(&short, times, &mut long)?;
        // Only clean pages can be dropped from the cache.
        Ok(long.into_inner()?.sync_all()?)
    })
}

/// A host for [`Job::inside`] that limits memory, the page cache included, and starts with `file` on disk alone.
pub fn little_memory(arena: &Arena, file: &str) -> Result<Job> {
    ensure!(is_root(), "this row needs root, to make a control group");
    Ok(arena.job(source("with_little_memory.sh")).arg(MEMORY_LIMIT).arg(file))
}

//! Builds and records the standard workloads. Each is made when first needed, and then kept.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::arena::Arena;
use super::job::Job;
use crate::process::{Run, is_root};
use crate::tools::{self, UNSHARE};
use crate::workspace;

const DEEP_MILLISECONDS: u32 = 26_000;
const MESSAGE_LAPS: u32 = 600;
const LAYERS: usize = 24;
const FUNCTIONS_PER_LAYER: usize = 160;
/// As in `deep.h`.
pub const ENTRY_POINTS: usize = 16;
/// Out of 1,000 calls, how many go on to each of a function's callees. The rest end the stack. The
/// skew gives a few hot paths and a long tail: about one distinct stack for every three samples.
const CALLEE_SHARES: [u32; 3] = [844, 109, 24];

/// Makes the file `name` unless it is there. `make` writes under another name, so that an interrupted
/// benchmark leaves nothing that looks complete.
pub fn cached(
    arena: &Arena,
    name: &'static str,
    make: impl FnOnce(&str) -> Result<()>,
) -> Result<&'static str> {
    if !arena.folder.join(name).exists() {
        eprintln!("Making {name}");
        let partial = format!("{name}.partial");
        make(&partial)?;
        fs::rename(arena.folder.join(partial), arena.folder.join(name))?;
    }
    Ok(name)
}

pub fn source(name: &str) -> String {
    workspace::root().join("xtask/workloads").join(name).display().to_string()
}

/// The folder of the Rust toolchain. Jobs have a home folder of their own, in which rustup would find nothing.
pub fn toolchain() -> Result<String> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.trim().to_owned())
}

pub fn compiler(arena: &Arena) -> Job {
    arena
        .job("cc")
        .args("-Wall -Wextra -Werror -O1 -g -pthread -fno-omit-frame-pointer -fno-optimize-sibling-calls")
}

/// The functions of `deep`: layers in which each function calls a few of the next layer's.
pub fn call_graph_source(seed: u64) -> Result<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = String::from("#include \"deep.h\"\n");
    for (layer, number) in
        (0..LAYERS).rev().flat_map(|layer| (0..FUNCTIONS_PER_LAYER).map(move |n| (layer, n)))
    {
        writeln!(text, "__attribute__((noinline)) uint64_t f_{layer}_{number}(uint64_t state) {{")?;
        writeln!(text, "  state = scramble(state, {});", random.u32(4..60))?;
        let mut bound = 0;
        for share in CALLEE_SHARES.iter().filter(|_| layer + 1 < LAYERS) {
            bound += share;
            let callee = format!("f_{}_{}", layer + 1, random.usize(..FUNCTIONS_PER_LAYER));
            writeln!(text, "  if (state % 1000 < {bound}) return scramble({callee}(state), 1);")?;
        }
        writeln!(text, "  return state;\n}}")?;
    }
    let entry_points: Vec<_> = (0..ENTRY_POINTS).map(|number| format!("f_0_{number}")).collect();
    writeln!(text, "step *const entry_points[] = {{{}}};", entry_points.join(", "))?;
    Ok(text)
}

/// The command that runs `deep`, for `milliseconds` at full size.
pub fn deep_command(arena: &Arena, milliseconds: u32) -> Result<String> {
    let program = cached(arena, "deep", |output| {
        fs::write(arena.folder.join("layers.c"), call_graph_source(arena.seed)?)?;
        compiler(arena).arg("-I").arg(source("")).arg(source("deep.c")).arg("layers.c").output(output).run()
    })?;
    Ok(format!("./{program} {}", arena.size(milliseconds)))
}

fn perf_record(arena: &Arena, frequency: u32) -> Job {
    let options = format!("record -q --no-buildid-cache -e cpu-clock -g -F {frequency}");
    // Only root may lock enough memory for rings this large.
    arena.perf().args(&options).args(if is_root() { "-m 2048" } else { "" })
}

/// About a million samples with deep stacks.
pub fn deep(arena: &Arena) -> Result<&'static str> {
    let command = deep_command(arena, DEEP_MILLISECONDS)?;
    cached(arena, "deep.data", |output| perf_record(arena, 20_000).output(output).args(&command).run())
}

/// Another run of the same, recorded with zstd.
pub fn deep_compressed(arena: &Arena) -> Result<&'static str> {
    let command = deep_command(arena, DEEP_MILLISECONDS)?;
    cached(arena, "deep-zstd.data", |output| {
        perf_record(arena, 20_000).arg("-z").output(output).args(&command).run()
    })
}

/// Another run of the same, in the pipe form.
pub fn deep_stream(arena: &Arena) -> Result<&'static str> {
    let command = deep_command(arena, DEEP_MILLISECONDS)?;
    cached(arena, "deep-pipe.data", |output| {
        perf_record(arena, 20_000).args("-o -").args(&command).redirect(output).run()
    })
}

/// Thousands of short processes: a C build.
pub fn forks(arena: &Arena) -> Result<&'static str> {
    cached(arena, "forks.data", |output| {
        fs::copy(source("hello.c"), arena.folder.join("hello.c"))?;
        fs::create_dir_all(arena.folder.join("built"))?;
        let build = format!("seq {} | xargs -P2 -I@ cc -O2 -o built/@ hello.c", arena.size(600));
        perf_record(arena, 10_000).output(output).args("sh -c").arg(build).run()?;
        Ok(fs::remove_dir_all(arena.folder.join("built"))?)
    })
}

/// About a million of the scheduler's events, from the threads of one process only.
pub fn messages(arena: &Arena) -> Result<&'static str> {
    const EVENTS: [&str; 5] = ["switch", "waking", "wakeup_new", "stat_runtime", "migrate_task"];
    let program =
        cached(arena, "messages", |output| compiler(arena).arg(source("messages.c")).output(output).run())?;
    cached(arena, "messages.data", |output| {
        let events = EVENTS.map(|event| format!("sched:sched_{event}")).join(",");
        let record =
            arena.perf().args("record -q -B -N --no-bpf-event -m 8192 -c 1 -e").arg(events).output(output);
        record.args(&format!("./{program} {}", arena.size(MESSAGE_LAPS))).inside(&tracefs(arena)?).run()
    })
}

/// A host for [`Job::inside`]: a PID namespace that holds only a crowd of idle processes.
pub fn crowd(arena: &Arena) -> Result<Job> {
    ensure!(is_root(), "this row needs root, for a PID namespace and for `perf record -a`");
    tools::install(&[UNSHARE])?;
    let program =
        cached(arena, "crowd", |output| compiler(arena).arg(source("crowd.c")).output(output).run())?;
    // Without address randomization, every crowd has the same maps.
    let namespace = arena.job("unshare").args("--pid --fork --kill-child --mount-proc setarch -R");
    Ok(namespace.args(&format!("./{program} {} 5 200", arena.size(2000))))
}

/// A host for [`Job::inside`]: a mount namespace with tracefs.
pub fn tracefs(arena: &Arena) -> Result<Job> {
    ensure!(is_root(), "this row needs root, to mount tracefs");
    tools::install(&[UNSHARE])?;
    Ok(arena.job(workspace::root().join("tests/programs/with_tracefs.sh")))
}

/// The program that the tests flood record with.
pub fn flood(arena: &Arena) -> Result<&'static str> {
    let source = workspace::root().join("tests/programs/flood.c").display().to_string();
    cached(arena, "flood", |output| compiler(arena).arg(source).output(output).run())
}

#[cfg(test)]
mod tests {
    use super::call_graph_source;

    #[test]
    fn the_seed_alone_decides_the_program() {
        assert_eq!(call_graph_source(1).unwrap(), call_graph_source(1).unwrap());
        assert_ne!(call_graph_source(1).unwrap(), call_graph_source(2).unwrap());
    }
}

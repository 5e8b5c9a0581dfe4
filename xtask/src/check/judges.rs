//! Gets the other programs that the tests run.

use std::path::PathBuf;

use anyhow::Result;

use super::lints;
use crate::process::side_by_side;
use crate::runtimes::{self, Matrix};
use crate::tools::{self, ARM_COMPILER, ARM_EMULATOR, Build, NODE, PERF, TMUX};
use crate::{cross, dist, machines, readers, web};

/// Installs the system's packages, all at once because each call of apt takes seconds.
pub fn install() -> Result<()> {
    let groups = [
        &[PERF, ARM_COMPILER, ARM_EMULATOR, NODE, TMUX][..],
        &lints::LINTERS,
        &tools::FOR_SYMBOLS,
        &tools::FOR_GUEST,
        &tools::CLIENTS,
        &tools::FOR_CLUSTER,
        &dist::FOR_TESTS,
        &readers::PACKAGES,
        &runtimes::PACKAGES,
        &web::PACKAGES,
    ];
    tools::install(&groups.concat())?;
    tools::install_32_bit_libraries()
}

/// Fetches and compiles the rest, after [`install`], and gives the variables that name them to the tests.
pub fn prepare(matrix: Matrix) -> Result<Vec<(&'static str, PathBuf)>> {
    let (fetched, compiled) = side_by_side(|| fetch(matrix), compile);
    Ok([fetched?, compiled?].concat())
}

fn fetch(matrix: Matrix) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut variables = vec![
        ("PERFPIPE_NODE_MODULES", web::install_modules()?),
        ("PERFPIPE_CLUSTER", tools::cluster()?),
        ("PERFPIPE_SAMPLY", tools::samply(Build::Quick)?),
    ];
    variables.extend(readers::prepare()?);
    variables.extend(machines::new_perf()?.map(|perf| ("PERFPIPE_NEW_PERF", perf)));
    variables.extend(machines::new_go()?.map(|go| ("PERFPIPE_NEW_GO", go)));
    variables.push(("PERFPIPE_RUNTIMES", std::env::join_paths(runtimes::prepare(matrix)?)?.into()));
    variables.extend(machines::libpfm(std::env::consts::ARCH)?.map(|folder| ("PERFPIPE_LIBPFM", folder)));
    variables.extend(machines::libpfm("aarch64")?.map(|folder| ("PERFPIPE_AARCH64_LIBPFM", folder)));
    variables.extend(machines::new_perf_of_aarch64()?.map(|perf| ("PERFPIPE_AARCH64_PERF", perf)));
    variables.extend(machines::perfparser()?.map(|parser| ("PERFPIPE_PERFPARSER", parser)));
    machines::fetch_guests()?;
    Ok(variables)
}

fn compile() -> Result<Vec<(&'static str, PathBuf)>> {
    Ok(vec![
        ("PERFPIPE_AARCH64_DIR", cross::recorder()?),
        ("PERFPIPE_INFERNO", tools::inferno(Build::Quick)?),
        ("PERFPIPE_FLAMEGRAPH", tools::flamegraph()?),
    ])
}

//! Names such as `run/%h.%r.data`, which give each process of a parallel job a recording of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result, anyhow};
use perfpipe_common::text::printable_path;
use perfpipe_system::trust;

use crate::messages::Verbosity;

/// Slurm's comes last: under `mpirun` it counts the launcher's daemons, of which a node has one.
const RANK_VARIABLES: &[&str] =
    &["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "SLURM_PROCID"];
const JOB_VARIABLES: &[&str] = &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];
const FIELDS: &[u8] = b"hrjp%";

/// Whether a launcher of parallel jobs has started this process.
pub fn is_rank() -> bool {
    RANK_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// The path that `name` stands for in this process. The folders that a pattern leads through are made.
pub fn resolve(name: PathBuf, verbosity: Verbosity) -> Result<PathBuf> {
    // A folder that exists is meant as it is spelled: `$PWD` may well hold a `%`.
    let existing = name.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
    let pieces = split(name.strip_prefix(existing)?.as_os_str().as_bytes());
    if !pieces.iter().any(|piece| matches!(piece, Piece::Field(_))) {
        return Ok(name);
    }
    if pieces.contains(&Piece::Plain(b'%')) {
        verbosity.note(format_args!(
            "{} is taken as it is, because it has a % that is none of %h, %r, %j, %p and %%",
            printable_path(&name)
        ));
        return Ok(name);
    }
    let path = existing.join(fill(&pieces, |variable| env::var_os(variable))?);
    if let Some(folder) = path.parent() {
        trust::check_output(&path).and_then(|()| fs::create_dir_all(folder)).map_err(|error| {
            anyhow!("cannot create {}: {error}: choose another place with -o", printable_path(folder))
        })?;
    }
    Ok(path)
}

#[derive(Debug, PartialEq, Eq)]
enum Piece {
    Plain(u8),
    /// What follows a `%`.
    Field(u8),
}

fn split(name: &[u8]) -> Vec<Piece> {
    let (mut bytes, mut pieces) = (name.iter().copied().peekable(), Vec::new());
    while let Some(byte) = bytes.next() {
        let field = bytes.next_if(|next| byte == b'%' && FIELDS.contains(next));
        pieces.push(field.map_or(Piece::Plain(byte), Piece::Field));
    }
    pieces
}

fn fill(pieces: &[Piece], variable: impl Fn(&str) -> Option<OsString>) -> Result<OsString> {
    let first_of =
        |names: &[&str]| names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()));
    let required = |field: &str, meaning: &str, names: &[&str]| {
        first_of(names).with_context(|| {
            format!(
                "{field} in -o stands for the {meaning}, but none of {} is set: start record with srun or \
                 mpirun, or use %p for the process id",
                names.join(", ")
            )
        })
    };
    let mut name = Vec::new();
    for piece in pieces {
        let value = match piece {
            Piece::Plain(byte) => {
                name.push(*byte);
                continue;
            }
            // Several of Slurm's nodes can share a machine.
            Piece::Field(b'h') => first_of(&["SLURMD_NODENAME"])
                .unwrap_or_else(|| OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()).into()),
            Piece::Field(b'r') => required("%r", "rank", RANK_VARIABLES)?,
            Piece::Field(b'j') => required("%j", "job", JOB_VARIABLES)?,
            Piece::Field(b'p') => process::id().to_string().into(),
            Piece::Field(_) => "%".into(),
        };
        name.extend(value.as_bytes().iter().map(|&byte| if byte == b'/' { b'_' } else { byte }));
    }
    Ok(OsString::from_vec(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(name: &str, variables: &[(&str, &str)]) -> Result<OsString> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        fill(&split(name.as_bytes()), variable)
    }

    #[test]
    fn fields_are_filled_once_and_stay_within_their_folder() {
        let variables = [("SLURMD_NODENAME", "a/%r"), ("SLURM_PROCID", "7"), ("SLURM_JOB_ID", "12")];
        assert_eq!(filled("%j/%h.%r.%%r.%%%r", &variables).unwrap(), "12/a_%r.7.%r.%7");
    }

    #[test]
    fn the_rank_of_mpi_comes_before_that_of_the_daemon_that_slurm_started() {
        let variables = [("SLURM_PROCID", "1"), ("OMPI_COMM_WORLD_RANK", ""), ("PMI_RANK", "40")];
        assert_eq!(filled("%r", &variables).unwrap(), "40");
    }
}

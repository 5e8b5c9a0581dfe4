//! The commands of docs/tasks/many-machines.md, on a real Slurm and a real sshd in namespaces of their own.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use perfpipe_tests::{Job, Running, Scratch, needs, parse_folded};
use serde_json::Value;

use crate::batch::{assert_says, in_one_process, install_watched, take_calls};

const MANUAL: &str = include_str!("../../docs/tasks/many-machines.md");

/// Daemons that nothing outside can reach, and that end when this is dropped.
struct Cluster<'a> {
    scratch: &'a Scratch,
    path: OsString,
    namespaces: Running,
}

impl<'a> Cluster<'a> {
    fn start(scratch: &'a Scratch, packages: &Path, service: &str) -> Cluster<'a> {
        install_watched(scratch);
        scratch.build_as("app", "chain.c", "");
        let ours = [scratch.path("bin"), packages.join("usr/bin")].into_iter();
        let path = env::join_paths(ours.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
        let mut namespaces = scratch
            .job("unshare", "--net --uts --mount --pid --kill-child --mount-proc")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/programs/cluster.sh"))
            .arg(packages)
            .arg(service)
            .env("PATH", &path)
            .env("SLURM_CONF", scratch.path("slurm.conf"))
            .spawn();
        namespaces.await_message("all is up");
        Cluster { scratch, path, namespaces }
    }

    /// A line for the shell of the head node.
    fn shell(&self, line: &str) -> Job {
        let pid = self.namespaces.pid();
        let enter = format!("--target {pid} --net --uts --mount --pid=/proc/{pid}/ns/pid_for_children --wd");
        let shell = self.scratch.job("nsenter", &enter).args("sh -c").arg(line);
        shell.env("PATH", &self.path).env("SLURM_CONF", self.scratch.path("slurm.conf"))
    }
}

/// The command of the manual that starts so.
#[track_caller]
fn documented(start: &str) -> &'static str {
    MANUAL.lines().find(|line| line.starts_with(start)).expect("the manual has the command")
}

#[test]
fn three_nodes_lose_a_task_and_still_give_the_profile_of_one_process() {
    let Some(packages) = needs::cluster() else { return };
    let scratch = Scratch::new();
    let mut cluster = Cluster::start(&scratch, &packages, "slurm");
    // Four ranks are one more than the cluster's MaxArraySize.
    cluster.shell(&documented("srun ").replace("srun", "srun -N 3 -n 4 --distribution=cyclic")).succeeds();
    let recordings = ["run/node1.0.data", "run/node1.3.data", "run/node2.1.data", "run/node3.2.data"];
    assert_eq!(cluster.shell("ls run/*").text().lines().collect::<Vec<_>>(), recordings);
    // The smallest is the last of its job's share, so that the kill costs one task.
    let size = |name: &&str| (scratch.read(name).len(), std::cmp::Reverse(name.to_string()));
    let victim = recordings.into_iter().min_by_key(size).unwrap();

    scratch.write("bin/stall", victim);
    let submitted = cluster.shell("perfpipe batch run -o fleet.profile").succeeds().stderr;
    assert_says(&submitted, &["submitted 4 of 4 tasks"]);
    cluster.namespaces.await_that(|| scratch.path("bin/stalled").exists());
    for line in ["perfpipe batch run -o fleet.profile", "perfpipe batch run -o fleet.profile --local"] {
        cluster.shell(line).env("SQUEUE_STATES", "FAILED").run().assert_refusal(&["still in Slurm's queue"]);
    }

    cluster.shell("kill -KILL $(cat bin/stalled)").succeeds();
    cluster.shell("while [ -n \"$(squeue --noheader)\" ]; do sleep 0.1; done").succeeds();
    let logs = cluster.shell("cat fleet.profile.parts/slurm-*.log").text();
    assert_says(&logs, &["1 of 4 tasks did not finish", &format!("{victim}: its job was killed")]);
    assert!(!scratch.path("fleet.profile").exists());
    assert_eq!(take_calls(&scratch), recordings);

    scratch.write("bin/stall", "");
    let said = cluster.shell(documented("perfpipe batch ")).succeeds().stderr;
    assert_says(&said, &["submitted 1 of 4 tasks", "wrote fleet.profile from 4 recordings"]);
    assert_eq!(take_calls(&scratch), [victim]);
    assert!(scratch.read("fleet.profile") == in_one_process(&scratch, &recordings, ""));
    assert_says(&cluster.shell(documented("perfpipe report ")).text(), &["inner"]);

    names_and_flags_reach_the_jobs_unchanged(&cluster);
    duckdb_sums_all_hosts(&cluster);
}

fn names_and_flags_reach_the_jobs_unchanged(cluster: &Cluster<'_>) {
    let (scratch, name) = (cluster.scratch, "it's \"50%j\" $(odd) \\ é");
    let batch = |flags: &str| {
        let line = format!("perfpipe batch \"$NAME\" -o \"$NAME.profile\" {flags} -- --label \"note=$NAME\"");
        cluster.shell(&line).env("NAME", name).run()
    };
    fs::create_dir(scratch.path(name)).unwrap();
    fs::copy(scratch.path("run/node1.0.data"), scratch.path(name).join(name)).unwrap();
    scratch.write(&format!("{name}/empty.data"), "");
    batch("--sbatch=--partition=none").assert_refusal(&["sbatch", "partition"]);

    let failed = batch("--wait --sbatch=--nodelist=node2 --array-size 1");
    assert_says(&failed.stderr, &["submitted 2 of 2", "1 of 2 tasks did not finish", "is empty"]);
    assert!(!failed.status.success());
    let log = scratch.read(&format!("{name}.profile.parts/slurm.log"));
    assert_says(&String::from_utf8_lossy(&log), &["1 of 2 tasks did not finish"]);

    fs::remove_file(scratch.path(name).join("empty.data")).unwrap();
    batch("").assert_success();
    let alone = scratch.perfpipe("report -i run/node1.0.data --format profile --label");
    assert!(scratch.read(&format!("{name}.profile")) == alone.arg(format!("note={name}")).succeeds().stdout);
}

fn duckdb_sums_all_hosts(cluster: &Cluster<'_>) {
    let Some(duckdb) = needs::path_in("PERFPIPE_DUCKDB") else {
        needs::holds(false, "PERFPIPE_DUCKDB to name DuckDB");
        return;
    };
    cluster.shell(documented("for file ")).succeeds();
    let query = format!("duckdb() {{ \"$DUCKDB\" -jsonlines \"$@\"; }}; {}", documented("duckdb "));
    let rows = cluster.shell(&query).env("DUCKDB", duckdb).text();
    let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let mut hosts: Vec<_> = rows.iter().filter(|row| row["sym"] == "inner").map(|row| &row["host"]).collect();
    hosts.sort_by_key(ToString::to_string);
    assert_eq!(hosts, ["machine1", "machine2", "machine3"]);
    // DuckDB quotes its widest integers.
    let period = |row: &Value| row["period"].to_string().trim_matches('"').parse::<u64>().unwrap();
    let fleet = parse_folded(&cluster.scratch.perfpipe("report -i fleet.profile --format folded").text());
    assert_eq!(rows.iter().map(period).sum::<u64>(), fleet.total());
}

#[test]
fn a_recording_or_its_profile_comes_over_ssh() {
    let Some(packages) = needs::cluster() else { return };
    let scratch = Scratch::new();
    let cluster = Cluster::start(&scratch, &packages, "ssh");
    assert_says(&cluster.shell(documented("ssh node1 perfpipe")).text(), &["inner", "outer"]);
    cluster.shell(documented("ssh node1 'perfpipe")).succeeds();
    assert_says(&scratch.perfpipe("report -i node1.profile").text(), &["inner", "outer"]);

    // This machine has Slurm's commands, but no cluster.
    cluster.shell("perfpipe record -o run/%h.data ./app").succeeds();
    let said = cluster.shell("unset SLURM_CONF; perfpipe batch run -o all.profile").succeeds().stderr;
    assert_says(&said, &["no Slurm", "wrote all.profile"]);
}

//! `perfpipe`, with the shell standing in for the stages.

use std::fs;
use std::os::unix::fs::symlink;

use crate::{Sandbox, assert_one_error};

fn launcher() -> Sandbox {
    Sandbox::with(env!("CARGO_BIN_EXE_perfpipe"))
}

#[test]
fn a_stage_gets_the_arguments_and_decides_the_status() {
    for stage in ["record", "synth", "merge", "report"] {
        let sandbox = launcher();
        symlink("/bin/sh", sandbox.path(&format!("perfpipe-{stage}"))).unwrap();
        assert_eq!(sandbox.run(&[stage, "-c", "exit 7"]).status.code(), Some(7));
    }
}

#[test]
fn other_views_are_subcommands_of_report() {
    let sandbox = launcher();
    symlink("/bin/sh", sandbox.path("perfpipe-report")).unwrap();
    for view in ["script", "evlist", "buildid-list"] {
        fs::write(sandbox.path(view), r#"echo "$0 $*""#).unwrap();
        assert_eq!(sandbox.run(&[view, "-i", "x"]).stdout, format!("{view} -i x\n").as_bytes());
    }
}

#[test]
fn a_stage_beside_the_launcher_comes_before_one_on_path() {
    let sandbox = launcher();
    assert_one_error(&sandbox.run(&["merge"]), "`perfpipe-merge` is neither beside this program nor on PATH");
    fs::create_dir(sandbox.path("on-path")).unwrap();
    for name in ["on-path/perfpipe-merge", "perfpipe-merge"] {
        symlink("/bin/sh", sandbox.path(name)).unwrap();
        let found = String::from_utf8(sandbox.run(&["merge", "-c", "echo $0"]).stdout).unwrap();
        assert_eq!(found.contains("on-path"), name.contains("on-path"), "{found}");
        assert!(found.ends_with("perfpipe-merge\n"));
    }
}

#[test]
fn an_unknown_command_is_named() {
    assert_one_error(&launcher().run(&["recrod"]), "`recrod` is not a command");
}

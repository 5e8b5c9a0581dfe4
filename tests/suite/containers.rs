//! Binaries that are not at their recorded paths: in another mount namespace, deleted or rebuilt.

use std::fs;

use perfpipe_tests::{Scratch, Tool, needs};

use crate::stages::{start_app, wait_for_work};

const RECORD: &str = "record -e cpu-clock:u -g";
const CHAIN: &str = "main;one_round;long_path;leaf";

with_each_perf!(perf_finds_a_deleted_binary_in_our_cache);

#[track_caller]
fn assert_named(scratch: &Scratch) {
    let stacks = scratch.perfpipe("report --format folded").succeeds();
    assert!(stacks.text().contains("long_path;leaf"), "{stacks}");
}

#[track_caller]
fn assert_unnamed(scratch: &Scratch, reason: &str) {
    let stacks = scratch.perfpipe("report --format folded").succeeds();
    assert!(!stacks.text().contains("leaf") && stacks.stderr.contains(reason), "{stacks}");
}

/// Writes another build over the same inode, as `cp` does.
fn rewrite(scratch: &Scratch, name: &str) {
    scratch.build_as("other", "app.c", "-O0");
    scratch.write(name, scratch.read("other"));
}

fn perf_finds_a_deleted_binary_in_our_cache(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe(RECORD).arg("./app").succeeds();
    fs::remove_file(scratch.path("app")).unwrap();
    assert!(scratch.tool(perf, "script -F ip,sym").text().contains("long_path"));
    assert!(scratch.perfpipe("report --format folded").text().contains(CHAIN));
}

#[test]
fn a_binary_that_is_rewritten_in_place_keeps_its_names_until_the_copy_is_too() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe(RECORD).arg("./app").succeeds();
    let id = scratch.perfpipe("buildid-list -i app").text();
    rewrite(&scratch, "app");
    assert_named(&scratch);
    rewrite(&scratch, &format!(".debug/.build-id/{}/{}/elf", &id[..2], id[2..].trim()));
    assert_unnamed(&scratch, "not the build that was recorded");
}

#[test]
fn a_binary_that_is_stripped_later_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe(RECORD).arg("./app").succeeds();
    scratch.job("strip", "app").succeeds();
    assert_named(&scratch);
}

#[test]
fn without_the_cache_nothing_is_kept() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe(RECORD).args("-N ./app").succeeds();
    assert_eq!(scratch.files(), ["app", "perf.data"]);
    rewrite(&scratch, "app");
    assert_unnamed(&scratch, "not the build that was recorded");
}

#[test]
fn a_cache_that_cannot_be_made_costs_a_note() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    let recorded = scratch.perfpipe(RECORD).arg("true").env("PERF_BUILDID_DIR", "file/cache").succeeds();
    assert!(recorded.stderr.contains("cannot keep the binaries in file/cache"), "{recorded}");
}

#[test]
fn a_program_that_was_deleted_before_the_recording_is_found_while_it_runs_and_kept_for_later() {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    fs::remove_file(scratch.path("app")).unwrap();
    let target = format!("-p {} -- {}", app.pid(), wait_for_work(&scratch, &app));
    scratch.perfpipe(RECORD).arg("-N").args(&target).succeeds();
    assert_named(&scratch);
    assert!(!scratch.perfpipe("script").text().contains("(deleted)"));
    scratch.perfpipe(RECORD).args(&target).succeeds();
    drop(app);
    assert_named(&scratch);
}

#[test]
fn a_deleted_program_without_an_id_is_not_mistaken_for_its_successor() {
    let scratch = Scratch::new();
    scratch.build_as("app", "app.c", "-Wl,--build-id=none");
    let mut app = scratch.job(scratch.path("app"), "forever").spawn();
    app.await_message("ready");
    fs::remove_file(scratch.path("app")).unwrap();
    rewrite(&scratch, "app");
    scratch
        .perfpipe(RECORD)
        .args(&format!("-p {} -- {}", app.pid(), wait_for_work(&scratch, &app)))
        .succeeds();
    assert_named(&scratch);
    drop(app);
    assert_named(&scratch);
}

#[test]
fn a_container_that_has_ended_keeps_its_names_though_the_host_has_another_file_there() {
    let Some(options) = needs::pid_namespace() else { return };
    let scratch = Scratch::new();
    scratch.build("app.c");
    fs::create_dir(scratch.path("bin")).unwrap();
    rewrite(&scratch, "bin/app");
    // The program is gone with its namespace, which lasts until the recorder has looked into it.
    scratch.write(
        "container.sh",
        "mount -t tmpfs none bin && mv app bin && bin/app
         until [ -e .debug/$(pwd -P)/bin/app/*/elf ]; do sleep 0.01; done",
    );
    scratch.perfpipe(RECORD).arg("unshare").args(options).args("sh container.sh").succeeds();
    assert_named(&scratch);
}

#[test]
fn a_binary_without_a_build_id_is_never_mistaken_for_its_successor() {
    for (tool, flags, is_kept) in
        [(Tool::perfpipe(), "", true), (Tool::perfpipe(), "-N", false), (Tool::perf(), "-N", false)]
    {
        let scratch = Scratch::new();
        scratch.build_as("app", "app.c", "-Wl,--build-id=none");
        scratch.tool(&tool, RECORD).args(flags).args("--no-bpf-event ./app").succeeds();
        assert_named(&scratch);
        scratch.build_as("other", "app.c", "-Wl,--build-id=none -Dleaf=renamed_leaf");
        scratch.write("app", scratch.read("other"));
        let stacks = scratch.perfpipe("report --format folded").succeeds();
        assert!(!stacks.text().contains("renamed") && stacks.text().contains(CHAIN) == is_kept, "{stacks}");
        assert_eq!(stacks.stderr.contains("/app"), !is_kept, "{stacks}");
    }
}

#[test]
fn each_build_that_had_one_path_during_a_recording_keeps_its_own_names() {
    let scratch = Scratch::new();
    for name in ["first", "second"] {
        scratch.build_as(name, "app.c", &format!("-Wl,--build-id=none -Dleaf={name}_leaf"));
    }
    let script =
        "for build in first second; do cat $build >app; chmod +x app; sleep 0.1; ./app; done; rm app";
    scratch.perfpipe(RECORD).args("sh -c").arg(script).succeeds();
    let names = scratch.perfpipe("script -G -F ip,sym").text();
    let last_of_first = names.rfind("first_leaf").unwrap();
    assert!(names.find("second_leaf").unwrap() > last_of_first);
}

#[test]
fn a_short_program_without_an_id_has_names_though_it_was_only_just_written() {
    let scratch = Scratch::new();
    scratch.write("short.c", "int main(void) { for (volatile int i = 0; i < 1000000; i++); }");
    scratch.job("cc", "short.c -o short -Wl,--build-id=none").succeeds();
    let script = r#"cp short app && exec "$0" record -F 10000 -e cpu-clock:u ./app"#;
    scratch.job("sh", "-c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    assert!(scratch.perfpipe("report").text().contains("] main"));
}

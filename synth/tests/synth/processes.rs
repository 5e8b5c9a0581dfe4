//! Tasks, names and maps.

use std::fs;
use std::os::unix::fs::MetadataExt;

use perfpipe_common::{BuildId, Pid, Tid};
use perfpipe_synth::Target;
use rustix::fs::{CWD, Mode, major, minor, mkfifoat};

use crate::fake_system::{FakeSystem, ONE_MAP};

#[test]
fn each_thread_is_named_before_the_maps_and_only_code_is_mapped() {
    let mut system = FakeSystem::new();
    let maps = b"1000-2000 r--p 00000000 08:01 77                  /nowhere/app\n\
                 2000-5000 r-xp 00001000 08:01 77                  /nowhere/app\n\
                 6000-7000 rw-p 00000000 00:00 0                   [heap]\n\
                 8000-9000 rwxp 00000000 00:00 0 \n\
                 9000-a000 r-xp 00000000 00:00 0                   [anon:jit]\n\
                 b000-c000 r-xp 00000000 00:00 0                   [vdso]\n";
    system.process(10, b"app", maps);
    system.stat(10, b"app", 'R', 0, 2);
    system.thread(10, 11, b"worker", maps);
    system.options.target = Target::Processes(vec![Pid(10)]);
    let (described, summary) = system.run();
    let expected = [
        "fork 10 from 1",
        "comm 10 app",
        "fork 11 from 10",
        "comm 11 worker",
        "map 2000+3000@1000 /nowhere/app",
        "map 8000+1000@0 //anon",
        "map 9000+1000@0 //anon",
        "map b000+1000@0 [vdso]",
    ];
    assert_eq!(described.lines[&10], expected);
    assert_eq!((summary.processes, summary.threads, summary.maps, summary.warnings.len()), (1, 2, 4, 0));
}

#[test]
fn names_keep_spaces_parentheses_newlines_and_invalid_utf8() {
    let mut system = FakeSystem::new();
    let maps = b"1000-2000 r-xp 00000000 08:01 7   /a b/c\\012d\xff \n\
                 2000-3000 r-xp 00000000 08:01 8   /gone (deleted)\n\
                 3000-4000 r-xp 00000000 08:01 9   /back\\012slash\n";
    system.process(10, b"", maps);
    system.stat(10, b"a) Z (\n\xfe", 'S', 0, 2);
    system.thread(10, 11, b" two\nlines\n", maps);
    fs::create_dir(system.path("proc/10/map_files")).unwrap();
    std::os::unix::fs::symlink("/back\\012slash", system.path("proc/10/map_files/3000-4000")).unwrap();
    system.options.target = Target::Processes(vec![Pid(10)]);
    let (described, _) = system.run();
    assert_eq!(described.lines[&10][1], r"comm 10 a) Z (\n\xfe");
    assert_eq!(described.lines[&10][3], r"comm 11  two\nlines\n");
    let maps = [r"1000+1000@0 /a b/c\nd\xff ", "2000+1000@0 /gone (deleted)", r"3000+1000@0 /back\\012slash"];
    assert_eq!(described.maps(10), maps);
}

#[test]
fn a_path_too_long_for_the_kernel_gets_the_kernels_stand_in() {
    let system = FakeSystem::new();
    system.process(10, b"app", format!("1000-2000 r-xp 0 08:01 7 /{}\n", "x".repeat(70_000)).as_bytes());
    assert_eq!(system.run().0.maps(10), ["1000+1000@0 //toolong"]);
}

#[test]
fn sixty_thousand_maps_all_arrive_in_order() {
    let system = FakeSystem::new();
    let starts = || (1..=60_000u64).map(|number| number << 13);
    let maps: String =
        starts().map(|start| format!("{start:x}-{:x} r-xp 0 00:00 0\n", start + 4096)).collect();
    system.process(10, b"jit", maps.as_bytes());
    let expected: Vec<_> = starts().map(|start| format!("{start:x}+1000@0 //anon")).collect();
    assert!(system.run().0.maps(10) == expected);
}

#[test]
fn tasks_that_vanish_at_any_step_cost_no_other_and_no_warning() {
    let system = FakeSystem::new();
    (10..=15).for_each(|pid| system.process(pid, b"app", ONE_MAP));
    fs::remove_dir_all(system.path("proc/10")).unwrap();
    std::os::unix::fs::symlink("gone", system.path("proc/10")).unwrap();
    fs::remove_file(system.path("proc/11/stat")).unwrap();
    fs::remove_file(system.path("proc/12/maps")).unwrap();
    system.stat(13, b"app", 'S', 0, 2);
    fs::remove_dir_all(system.path("proc/13/task")).unwrap();
    system.stat(14, b"app", 'S', 0, 2);
    fs::create_dir(system.path("proc/14/task/99")).unwrap();
    let (described, summary) = system.run();
    assert_eq!(described.pids(), [12, 13, 14, 15]);
    assert_eq!([12, 13, 14, 15].map(|pid| described.lines[&pid].len()), [2, 2, 3, 3]);
    assert_eq!(summary.warnings, [""; 0]);
}

#[test]
fn a_process_whose_main_thread_has_exited_gets_its_maps_from_another() {
    let mut system = FakeSystem::new();
    system.process(10, b"app", b"");
    system.stat(10, b"app", 'Z', 0, 2);
    system.thread(10, 11, b"survivor", ONE_MAP);
    system.options.target = Target::Processes(vec![Pid(10)]);
    assert_eq!(system.run().0.maps(10), ["1000+2000@1000 /nowhere/app"]);
}

#[test]
fn a_kernel_thread_has_the_name_that_the_kernel_would_record() {
    let system = FakeSystem::new();
    system.stat(7, b"kworker/u16:3-events_unbound", 'I', 0x0020_0000, 1);
    assert_eq!(system.run().0.lines[&7], ["fork 7 from 1", "comm 7 kworker/u16:3-e"]);
}

#[test]
fn files_that_make_no_sense_are_reported_and_the_rest_is_kept() {
    let system = FakeSystem::new();
    system.process(10, b"app", &[b"nonsense\n", ONE_MAP].concat());
    system.write("proc/11/stat", ") (");
    let (described, summary) = system.run();
    assert_eq!(described.maps(10).len(), 1);
    assert!(summary.warnings[0].contains("process 10 and 1 more will lack symbols"), "{summary:?}");
}

#[test]
fn a_process_is_described_once_however_it_is_named() {
    let mut system = FakeSystem::new();
    [10, 20].into_iter().for_each(|pid| system.process(pid, b"app", ONE_MAP));
    system.thread(10, 11, b"worker", ONE_MAP);
    system.options.target = Target::Threads(vec![Tid(11), Tid(10), Tid(11)]);
    let (described, _) = system.run();
    assert_eq!((described.pids(), described.maps(10).len()), (vec![10], 1));
}

#[test]
fn a_missing_target_or_proc_is_an_error_that_leaves_no_output() {
    let mut system = FakeSystem::new();
    assert!(system.error().contains("mount -t proc"));
    system.options.target = Target::Processes(vec![Pid(12)]);
    assert!(system.error().contains("there is no process 12"));
    system.options.roots.proc = system.path("absent");
    assert!(system.error().contains("is it mounted?"));
    assert_eq!(system.outputs(), [""; 0]);
}

#[test]
fn one_target_that_has_ended_does_not_cost_the_others() {
    let mut system = FakeSystem::new();
    system.process(10, b"app", ONE_MAP);
    system.options.target = Target::Processes(vec![Pid(12), Pid(10)]);
    let (_, summary) = system.run();
    assert_eq!((summary.processes, summary.maps), (1, 1));
    assert!(summary.warnings[0].contains("there is no process 12"));
}

fn map_of(file: &fs::Metadata, name: &str) -> String {
    let (major, minor) = (major(file.dev()), minor(file.dev()));
    format!("1000-2000 r-xp 0 {major:x}:{minor:x} {} {name}\n", file.ino())
}

#[test]
fn a_binary_is_listed_once_and_one_in_a_container_is_named_in_its_map() {
    let (system, program) = (FakeSystem::new(), env!("CARGO_BIN_EXE_perfpipe-synth"));
    let file = fs::File::open(program).unwrap();
    let status = file.metadata().unwrap();
    [10, 11].into_iter().for_each(|pid| system.process(pid, b"app", map_of(&status, program).as_bytes()));
    system.process(12, b"boxed", map_of(&status, "/in/container").as_bytes());
    std::os::unix::fs::symlink(program, system.path("proc/12/exe")).unwrap();

    let (described, _) = system.run();
    let id = BuildId::of_elf(&file).unwrap();
    let mut expected = [(b"/in/container".as_slice(), id), (program.as_bytes(), id)];
    expected.sort();
    assert_eq!(described.build_ids.iter().map(|row| (&row.path[..], row.id)).collect::<Vec<_>>(), expected);
    assert!(!described.maps(11)[0].ends_with("with build id"));
    assert_eq!(described.maps(12), ["1000+1000@0 /in/container with build id"]);
}

#[test]
fn a_fifo_behind_a_mapped_path_is_not_waited_for() {
    let system = FakeSystem::new();
    let fifo = system.path("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    system.process(10, b"app", map_of(&fifo.metadata().unwrap(), fifo.to_str().unwrap()).as_bytes());
    let (described, _) = system.run();
    assert_eq!((described.maps(10).len(), described.build_ids.len()), (1, 0));
}

//! What goes wrong around a stage: damaged and shrinking inputs, a full disk, a kill, and other users' files.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::PathBuf;

use fastrand::Rng;
use perfpipe_tests::{Job, Scratch, Tool, needs, released};
use rustix::process::Signal;

const OTHER_USER: Option<u32> = Some(54321);
/// Each writes `out`, from `perf.data` or from `app.profile`.
const WRITERS: [&str; 9] = [
    "synth --kernel-only -o out",
    "merge -o out perf.data",
    "merge -o out app.profile",
    "report -o out",
    "report --format profile -o out",
    "report --format parquet -o out",
    "script -o out",
    "unwind -o out",
    "archive -o out.tar",
];

fn with_inputs() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.record(&Tool::perfpipe(), "-g --all-user -F 10000 ./app");
    scratch.perfpipe("report -o app.profile").succeeds();
    scratch
}

fn behind(scratch: &Scratch, program: &str, arguments: &str, command: &str) -> Job {
    scratch.job(program, arguments).arg(Tool::perfpipe().path()).args(command)
}

#[test]
fn damaged_copies_of_the_corpus_are_read_or_refused_within_4_gb() {
    let Some(folder) = needs::testdata("corpus/files") else { return };
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    damaged_copies_are_read_or_refused(&paths);
}

#[test]
fn damaged_copies_of_our_own_files_are_read_or_refused_within_4_gb() {
    damaged_copies_are_read_or_refused(
        &released::recordings().filter(|path| path.is_file()).collect::<Vec<_>>(),
    );
}

fn damaged_copies_are_read_or_refused(paths: &[PathBuf]) {
    let (scratch, mut random, mut read) = (Scratch::new(), Rng::with_seed(1), 0);
    for (path, kind) in paths.iter().flat_map(|path| (0..6).map(move |kind| (path, kind))) {
        let mut bytes = fs::read(path).unwrap();
        let size = bytes.len();
        // The header, the start of the records, the features, or anywhere.
        let zone =
            [8..size.min(512), 8..size.min(4096), size.saturating_sub(2048)..size, 0..size][kind % 4].clone();
        for _ in 0..[2, 8, 16, 64, 1, 0][kind] {
            let (at, any) = (random.usize(zone.clone()), random.u8(..));
            bytes[at..size.min(at + random.usize(1..=8))].fill(random.choice([0, 0xff, any]).unwrap());
        }
        scratch.write("perf.data", &bytes[..if kind == 5 { random.usize(..size) } else { size }]);
        let command = ["report -g none", "script -G"][kind / 2 % 2];
        let outcome =
            behind(&scratch, "prlimit", "--as=4000000000", command).args("--symfs . -o /dev/null").run();
        assert!(
            matches!(outcome.status.code(), Some(0 | 1)),
            "{} with damage {kind}: {outcome}",
            path.display()
        );
        read += usize::from(outcome.status.success());
    }
    assert!(read > 3 * paths.len(), "only {read} were read");
}

#[test]
fn a_recording_that_shrinks_while_it_is_read_gives_one_message() {
    let scratch = with_inputs();
    let (mut reader, writer) = io::pipe().unwrap();
    rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
    let script = scratch.perfpipe("script -j1").stdout(writer).spawn();
    // It has the file mapped by now, and cannot finish until the rest is read.
    reader.read_exact(&mut [0]).unwrap();
    File::create(scratch.path("perf.data")).unwrap();
    io::copy(&mut reader, &mut io::sink()).unwrap();
    script.finish().assert_refusal(&["shortened while it was being read"]);
}

#[test]
fn a_full_disk_leaves_the_older_output_and_nothing_else() {
    if !needs::root() {
        return;
    }
    let scratch = with_inputs();
    fs::create_dir(scratch.path("full")).unwrap();
    for writer in WRITERS.map(|writer| writer.replace(" out", " full/out")) {
        let steps = "mount -t tmpfs -o size=4k none full && echo older >full/out && ! \"$@\" && ls -A full && cat full/out";
        let job = scratch.job("unshare", "--mount sh -c").arg(steps).arg("sh").arg(Tool::perfpipe().path());
        let outcome = job.args(&writer).succeeds();
        assert_eq!(outcome.text(), "out\nolder\n", "{outcome}");
        assert!(outcome.stderr.contains("No space left"), "{outcome}");
    }
}

#[test]
fn a_kill_at_any_moment_leaves_the_whole_output_or_nothing() {
    let scratch = with_inputs();
    let inputs = || ["perf.data", "app.profile"].map(|name| scratch.read(name));
    let sound = inputs();
    for writer in WRITERS {
        let name = writer.split(' ').find(|word| word.starts_with("out")).unwrap();
        fs::remove_file(scratch.path(name)).ok();
        let start = std::time::Instant::now();
        scratch.perfpipe(writer).succeeds();
        let (time, whole, files) = (start.elapsed(), scratch.read(name).len(), scratch.files());
        for share in 0..6 {
            fs::remove_file(scratch.path(name)).ok();
            let running = scratch.perfpipe(writer).spawn();
            std::thread::sleep(time * share / 5);
            running.signal(Signal::KILL);
            running.finish();
            let size = fs::metadata(scratch.path(name)).map_or(whole, |file| file.len() as usize);
            assert!(
                size == whole && scratch.files().iter().all(|file| files.contains(file)),
                "{writer}: {size}"
            );
        }
    }
    assert!(inputs() == sound);
}

#[test]
fn another_users_input_needs_force() {
    if !needs::root() {
        return;
    }
    let scratch = with_inputs();
    fs::set_permissions(scratch.folder(), Permissions::from_mode(0o1777)).unwrap();
    fs::copy(scratch.path("perf.data"), scratch.path("theirs.data")).unwrap();
    symlink("perf.data", scratch.path("link.data")).unwrap();
    for name in ["theirs.data", "link.data", "app.profile"] {
        lchown(scratch.path(name), OTHER_USER, None).unwrap();
        for reader in ["report -o out.txt -i", "merge -o -"] {
            scratch.perfpipe(reader).arg(name).run().assert_refusal(&[name, "another user", "-f"]);
            // The kernel itself may refuse to follow the link.
            let forced = scratch.perfpipe(reader).arg(name).arg("-f").run();
            assert!(forced.status.success() || forced.stderr.contains("Permission denied"), "{forced}");
        }
    }
}

#[test]
fn no_output_goes_where_another_user_points_it() {
    if !needs::root() {
        return;
    }
    let scratch = with_inputs();
    fs::set_permissions(scratch.folder(), Permissions::from_mode(0o770)).unwrap();
    fs::create_dir(scratch.path("private")).unwrap();
    scratch.write("private/secret", "precious");
    scratch.job("mkfifo", "fifo").succeeds();
    lchown(scratch.path("fifo"), OTHER_USER, None).unwrap();
    let plant = |name: &str, target: &str| {
        symlink(target, scratch.path(name))
            .and_then(|()| lchown(scratch.path(name), OTHER_USER, None))
            .unwrap();
    };
    plant("folder", "private");
    plant("device", "/dev/null");
    plant("sum.profile.parts", "private");
    symlink("folder", scratch.path("own")).unwrap();
    fs::create_dir(scratch.path("open.profile.parts")).unwrap();
    plant("open.profile.parts/lock", "../private/secret");
    scratch.perfpipe("batch -o open.profile perf.data").run().assert_refusal(&["belongs to another user"]);
    for writer in
        ["synth --kernel-only -o out", "merge -o out perf.data", "report -o out", "record -N -o out true"]
    {
        for place in ["folder/secret", "own/secret", "device", "fifo"] {
            scratch
                .perfpipe(&writer.replace("out", place))
                .run()
                .assert_refusal(&["another user's link or pipe"]);
        }
        plant("out", "private/secret");
        scratch.perfpipe(writer).succeeds();
        fs::remove_file(scratch.path("out")).unwrap();
    }
    scratch.perfpipe("batch -o sum.profile perf.data").run().assert_refusal(&["another user's link or pipe"]);
    assert_eq!(
        (fs::read_dir(scratch.path("private")).unwrap().count(), scratch.read("private/secret")),
        (1, b"precious".into())
    );
}

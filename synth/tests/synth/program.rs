//! The program, on the real `/proc` and processes that the test starts.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output, Stdio};
use std::{fs, str};

use perfpipe_common::Form;
use tempfile::TempDir;

use crate::described::Described;

/// Two `cat`s that have finished loading, and a folder to work in. They end when their input closes.
struct Bench {
    cats: [Child; 2],
    folder: TempDir,
}

impl Bench {
    fn new() -> Bench {
        let start = |()| {
            let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            cat.stdin.as_mut().unwrap().write_all(b"?").unwrap();
            cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            cat
        };
        Bench { cats: [(); 2].map(start), folder: TempDir::new().unwrap() }
    }

    /// A shell command in which `synth` describes both processes.
    fn command(&self, script: &str) -> Command {
        let [first, second] = self.cats.each_ref().map(Child::id);
        let synth = format!(r#"synth() {{ exec "$0" --no-kernel -p {first},{second} "$@"; }}"#);
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{synth}; {script}"), env!("CARGO_BIN_EXE_perfpipe-synth")]);
        command.current_dir(self.folder.path());
        command
    }

    fn run(&self, script: &str) -> Output {
        self.command(script).output().unwrap()
    }

    fn describe(&self, script: &str) -> Described {
        let output = self.run(script);
        assert!(output.status.success(), "{script}: {output:?}");
        Described::read(&self.folder.path().join("out"))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.cats.iter_mut().for_each(|cat| _ = cat.wait());
    }
}

#[test]
fn the_maps_of_a_live_process_are_those_that_proc_prints() {
    let bench = Bench::new();
    let pid = bench.cats[0].id() as i32;
    let described = bench.describe("synth -o out");
    assert_eq!(
        described.lines[&pid][..2],
        [format!("fork {pid} from {}", std::process::id()), format!("comm {pid} cat")]
    );

    let text = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let executable = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let number = |digits| u64::from_str_radix(digits, 16).unwrap();
        let (start, end) = fields[0].split_once('-')?;
        let (length, offset) = (number(end) - number(start), number(fields[2]));
        let map = format!("{:x}+{length:x}@{offset:x} {}", number(start), fields.get(5).unwrap_or(&"//anon"));
        fields[1].contains('x').then_some(map)
    };
    let mut expected: Vec<_> = text.lines().filter_map(executable).collect();
    let mut maps = described.maps(pid);
    // Only the text lists this page, which belongs to the kernel.
    expected.retain(|map| !map.ends_with("[vsyscall]"));
    maps.retain(|map| !map.ends_with("[vsyscall]"));
    assert_eq!(maps, expected);
    assert_eq!(bench.folder.path().join("out").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_pipe_holds_what_a_file_does() {
    let bench = Bench::new();
    let (file, pipe) = (bench.describe("synth -o out"), bench.describe("synth -o - | cat >out"));
    assert_eq!((file.form, pipe.form), (Form::File, Form::Pipe));
    assert_eq!((file.lines, file.build_ids), (pipe.lines, pipe.build_ids));
}

#[test]
fn it_carries_on_alone_without_threads_or_descriptors() {
    let bench = Bench::new();
    let expected = bench.describe("synth -j 1 -o out").lines;
    // No address space has room for such a stack, so no thread can start.
    for limit in ["export RUST_MIN_STACK=4000000000000000000", "ulimit -n 12"] {
        assert_eq!(bench.describe(&format!("rm out; {limit}; synth -j 2 -o out")).lines, expected, "{limit}");
    }
}

#[test]
fn a_kill_while_writing_leaves_the_older_output_and_nothing_else() {
    let bench = Bench::new();
    let output = bench.run("echo older >out; ulimit -c 0; ulimit -f 1; synth -j 2 -o out");
    assert_eq!(output.status.signal(), Some(libc::SIGXFSZ));
    assert_eq!(fs::read_dir(bench.folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read(bench.folder.path().join("out")).unwrap(), b"older\n");
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = Bench::new().command("synth -o -").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_dead_pid_or_a_bad_output_gives_one_line() {
    let bench = Bench::new();
    let cases = [
        (r#""$0" -p 2147483647 -o out"#, "no process 2147483647"),
        ("synth -o absent/out", "cannot write absent/out"),
    ];
    for (script, reason) in cases {
        let output = bench.run(script);
        let message = str::from_utf8(&output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.contains(reason), "{message}");
    }
}

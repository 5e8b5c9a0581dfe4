//! `trace` on made-up recordings.

use perfpipe_common::{ByteOrder, FeatureId};

use crate::scene::{KERNEL, PROGRAM, at};
use crate::tracing::Value::{Bytes, Number};
use crate::tracing::{Declaration, Traced};

const ENTER: &str = "raw_syscalls:sys_enter";
const EXIT: &str = "raw_syscalls:sys_exit";
const RAW: [Declaration; 3] = [
    (ENTER, "long id; unsigned long args[6]", "\"\""),
    (EXIT, "long id; long ret", "\"\""),
    ("demo:ping", "int count", "\"count=%d\", REC->count"),
];
/// x86_64's numbers.
const READ: i64 = 0;
const WRITE: i64 = 1;
const CLOSE: i64 = 3;

struct Calls(Traced);

impl Calls {
    fn on(machine: &str, order: ByteOrder, declarations: &[Declaration]) -> Calls {
        let mut traced = Traced::new(order, declarations);
        traced.scene.metadata.features.set_string(FeatureId::ARCH, machine.as_bytes());
        traced.scene.exec(1, "app").exec(2, "app");
        Calls(traced)
    }

    fn new() -> Calls {
        Calls::on("x86_64", ByteOrder::NATIVE, &RAW)
    }

    /// Times are in milliseconds.
    fn at(&mut self, time: u64) -> &mut Traced {
        self.0.at(2_000_000_000 + time * 1_000_000, 0)
    }

    fn enter(&mut self, time: u64, pid: i32, number: i64, words: &[i64]) -> &mut Self {
        let is_big = self.0.scene.metadata.order() == ByteOrder::Big;
        let bytes: Vec<u8> =
            words.iter().flat_map(|it| if is_big { it.to_be_bytes() } else { it.to_le_bytes() }).collect();
        self.at(time).fire(ENTER, pid, &[Number(number), Bytes(&bytes)], &[]);
        self
    }

    fn leave(&mut self, time: u64, pid: i32, number: i64, result: i64) -> &mut Self {
        self.at(time).fire(EXIT, pid, &[Number(number), Number(result)], &[]);
        self
    }

    /// The lines with single spaces, and the warnings. Both forms of the file must give the same.
    fn outputs(&self, flags: &str) -> (Vec<String>, String) {
        let (text, warnings) = self.0.scene.save().outputs(&format!("trace -i perf.data -j 1 {flags}"));
        assert_eq!(text, self.0.scene.outputs(&format!("trace -i pipe.data -j 3 {flags}")).0);
        let squeezed = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        (squeezed.filter(|line| !line.is_empty()).collect(), warnings)
    }

    fn lines(&self, flags: &str) -> Vec<String> {
        self.outputs(flags).0
    }
}

/// How each of these calls is shown, from its name on.
fn shown(machine: &str, order: ByteOrder, calls: &[(i64, &[i64], i64)]) -> Vec<String> {
    let mut scene = Calls::on(machine, order, &RAW);
    for (time, &(number, words, result)) in (0..).step_by(2).zip(calls) {
        scene.enter(time, 1, number, words).leave(time + 1, 1, number, result);
    }
    scene.lines("").iter().map(|line| line.split_once("app/1 ").unwrap().1.to_owned()).collect()
}

#[test]
fn arguments_have_names_and_leftovers_are_hidden() {
    let calls: [(i64, &[i64], i64); 9] = [
        (257, &[0xffff_ff9c, 0x1000, 0x80241, 0o644], -13),
        (257, &[3, 0x1000, 0x4001_0000, 0o777], 4),
        (9, &[0, 4096, 3, 0x22, -1, 0], 0x7000),
        (202, &[0x10, 129, 1, 7, 7, 7], 0),
        (8, &[0, -5, 2], 10),
        (41, &[10, 0x80001, 0], 5),
        (62, &[-7, 15], 0),
        (7, &[0x10, 1, 50], 0),
        (999, &[1, 0, 255], -600),
    ];
    assert_eq!(
        shown("x86_64", ByteOrder::NATIVE, &calls),
        [
            "openat(dfd: CWD, filename: 0x1000, flags: WRONLY|CREAT|TRUNC|CLOEXEC, mode: 0644) = -1 EACCES (Permission denied)",
            "openat(dfd: 3, filename: 0x1000, flags: RDONLY|DIRECTORY|0x40000000) = 4",
            "mmap(len: 4096, prot: READ|WRITE, flags: PRIVATE|ANONYMOUS) = 0x7000",
            "futex(uaddr: 0x10, op: WAKE|PRIVATE_FLAG, val: 1) = 0",
            "lseek(fd: 0, offset: -5, whence: END) = 10",
            "socket(family: INET6, type: STREAM|CLOEXEC) = 5",
            "kill(pid: -7, sig: TERM) = 0",
            "poll(ufds: 0x10, nfds: 1, timeout_msecs: 50) = 0 (Timeout)",
            "syscall_999(arg0: 0x1, arg2: 0xff) = -1 E600 (Unknown error)",
        ]
    );
}

#[test]
fn the_recordings_architecture_decides() {
    use ByteOrder::{Big, Little};
    let open = "openat(dfd: 3, flags: RDONLY|DIRECTORY) = 4";
    assert_eq!(shown("aarch64", Little, &[(56, &[3, 0, 0x4000], 4)]), [open]);
    let read = "pread64(fd: 3, count: 9, pos: 4294967298) = -1 EBADF (Bad file number)";
    assert_eq!(shown("i686", Little, &[(180, &[3, 0, 9, 2, 1], 0xffff_fff7)]), [read]);
    assert_eq!(shown("armv7l", Little, &[(180, &[3, 0, 9, 77, 2, 1], -9)]), [read]);
    assert_eq!(shown("i686", Little, &[(45, &[], -0x1000_0000)]), ["brk() = 0xf0000000"]);
    assert_eq!(shown("s390x", Big, &[(6, &[3], 0)]), ["close(arg0: 0x3) = 0"]);
    assert_eq!(shown("vax", Little, &[(6, &[3], 0)]), ["syscall_6(arg0: 0x3) = 0"]);
}

fn interleaved() -> Calls {
    let mut calls = Calls::new();
    calls.enter(0, 1, READ, &[5]).enter(1, 2, CLOSE, &[6]).leave(2, 2, CLOSE, 0).leave(10, 1, READ, -512);
    calls.enter(11, 1, 15, &[]).leave(12, 1, -1, 0).enter(13, 1, READ, &[5]);
    calls.at(14).fire("demo:ping", 2, &[Number(3)], &[]);
    calls.leave(43, 1, READ, 8).enter(44, 2, 231, &[1]).enter(45, 1, WRITE, &[1]);
    calls
}

#[test]
fn calls_are_interrupted_continued_restarted_and_left_open() {
    let (lines, warnings) = interleaved().outputs("");
    assert_eq!(
        lines,
        [
            "0.000 ( ): app/1 read(fd: 5) ...",
            "1.000 ( 1.000 ms): app/2 close(fd: 6) = 0",
            "0.000 (10.000 ms): app/1 ... [continued]: read()) = -1 ERESTARTSYS (Interrupted by a signal, and may be restarted)",
            "11.000 ( ): app/1 rt_sigreturn() = ?",
            "13.000 ( ): app/1 read(fd: 5) ...",
            "14.000 ( ): app/2 demo:ping(count=3)",
            "13.000 (30.000 ms): app/1 ... [continued]: read()) = 8",
            "44.000 ( ): app/2 exit_group(error_code: 1) = ?",
            "45.000 ( ): app/1 write(fd: 1) ...",
        ]
    );
    assert!(warnings.contains("the return of 1 system call was not seen"), "{warnings}");
}

#[test]
fn filters_choose_lines() {
    let calls = interleaved();
    assert_eq!(calls.lines("-e read --duration 10.5 -T"), ["2013.000 (30.000 ms): app/1 read(fd: 5) = 8"]);
    assert_eq!(calls.lines("-e %desc --failure").len(), 1);
    assert_eq!(calls.lines("-e !%desc,rt_*"), ["0.000 ( ): app/2 exit_group(error_code: 1) = ?"]);
    assert_eq!(calls.lines("-e demo:* --show-cpu"), ["0.000 [000] app/2 demo:ping(count=3)"]);
    assert_eq!(calls.lines("-p 2 --max-events 1"), ["0.000 ( 1.000 ms): app/2 close(fd: 6) = 0"]);
    assert_eq!(calls.lines("--filter-pids 1"), calls.lines("-t 2"));
    for (flags, words) in
        [("-e sched:x", "lacks sched:x"), ("-F", "lacks the page faults"), ("-a", "cannot be used")]
    {
        let refusal = calls.0.scene.run(&format!("trace -i perf.data {flags}"));
        assert!(
            !refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains(words),
            "{flags}"
        );
    }
}

#[test]
fn the_summary_has_perfs_figures_in_text_and_json() {
    let calls = interleaved();
    let lines = calls.lines("-s --errno-summary -e read");
    assert_eq!(lines[5..], ["read 2 1 40.000 10.000 20.000 30.000 50.00%", "ERESTARTSYS: 1"]);
    let lines = calls.lines("-s --summary-mode total --max-summary 1");
    assert_eq!([&lines[1], &lines[6]], ["total, 10 events", "and 1 more"]);

    let json: serde_json::Value = serde_json::from_str(&calls.lines("-S --format json").concat()).unwrap();
    let (events, row) = (json["events"].as_array().unwrap(), &json["summary"][1]["syscalls"][0]);
    assert_eq!((events.len(), &events[1]["errno"]), (7, &"ERESTARTSYS".into()));
    assert_eq!(events[1]["args"][0], serde_json::json!({"name": "fd", "value": 5, "text": "5"}));
    assert_eq!((&row["total_ns"], json["warnings"].as_array().unwrap().len()), (&40_000_000.into(), 1));
}

#[test]
fn nothing_is_paired_across_a_loss_or_with_another_call_or_thread() {
    let mut calls = Calls::new();
    calls.enter(0, 1, READ, &[5]).at(1).scene.lose(2);
    calls.leave(9000, 1, READ, 1).enter(9001, 1, READ, &[5]).leave(9003, 1, READ, 1);
    calls.enter(9004, 1, WRITE, &[5]).leave(20_000, 1, READ, 1).enter(20_001, 2, READ, &[5]);
    calls.at(20_002).scene.fork(1, 2);
    calls.leave(30_000, 2, READ, 1);
    let (lines, warnings) = calls.outputs("-S");
    assert_eq!(lines[1..3], ["LOST 2 events!", "? ( ): app/1 ... [continued]: read()) = 1"]);
    assert_eq!(lines.iter().filter(|line| line.contains(" ms)")).count(), 1, "{lines:#?}");
    assert_eq!(lines.last().unwrap(), "read 3 0 2.000 2.000 2.000 2.000 0.00%");
    assert!(warnings.contains("a larger -m or fewer events"), "{warnings}");
    assert!(warnings.contains("start of 3 system calls") && warnings.contains("return of 3"), "{warnings}");
}

#[test]
fn callchains_are_cut_and_counted() {
    let mut calls = Calls::new();
    for (time, stack) in [(0, &[KERNEL + 0x110, at(PROGRAM, 1), at(PROGRAM, 0)][..]), (2, &[at(PROGRAM, 0)])]
    {
        calls.enter(time, 1, CLOSE, &[3]).at(time + 1).fire(EXIT, 1, &[Number(CLOSE), Number(0)], stack);
    }
    let lines = calls.lines("--min-stack 2 --max-stack 2");
    assert_eq!(lines[1..], ["sys_read ([kernel.kallsyms])", "parse (/app)"]);
}

#[test]
fn a_calls_own_tracepoints_are_paired_and_may_have_strings() {
    let (enter, exit) = ("syscalls:sys_enter_chdir", "syscalls:sys_exit_chdir");
    let declarations = [
        (enter, "int __syscall_nr; const char * filename; __data_loc char[] __filename_val", "\"\""),
        (exit, "int __syscall_nr; long ret", "\"\""),
    ];
    let mut calls = Calls::on("x86_64", ByteOrder::NATIVE, &declarations);
    calls.at(0).fire(enter, 1, &[Number(80), Number(0x10), Bytes(b"/a\"\x1b[2J\0")], &[]);
    calls.at(1).fire(exit, 1, &[Number(80), Number(0)], &[]);
    assert_eq!(calls.lines(""), [r#"0.000 ( 1.000 ms): app/1 chdir(filename: "/a\"\x1b[2J") = 0"#]);
}

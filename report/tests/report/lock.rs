//! `lock contention` on made-up waits.

use perfpipe_common::ByteOrder;
use perfpipe_common::abi::SampleFormat;
use serde_json::{Value, json};

use crate::scene::{KERNEL, PROGRAM, at};
use crate::tracing::Value::Number;
use crate::tracing::{Declaration, Traced};

const BEGIN: &str = "lock:contention_begin";
const END: &str = "lock:contention_end";
const FORMATS: [Declaration; 2] =
    [(BEGIN, "void * lock_addr; unsigned int flags", "\"\""), (END, "void * lock_addr; int ret", "\"\"")];

const SEMAPHORE: i64 = 0;
const SPIN: i64 = 1;
const READ: i64 = 2;
const WRITE: i64 = 4;
const MUTEX: i64 = 32;

/// In the order of their addresses. The marks share theirs with the function after them.
const FUNCTIONS: [&str; 7] = [
    "_text",
    "__traceiter_contention_begin",
    "__sched_text_start sleep_on_it",
    "__sched_text_end __lock_text_start spin_on_it",
    "__lock_text_end pipe_write",
    "do_mmap",
    "syscall",
];
const TRACER: u64 = KERNEL + 0x110;
const SLEEPER: u64 = KERNEL + 0x210;
const SPINNER: u64 = KERNEL + 0x310;
const PIPE: u64 = KERNEL + 0x410;
const MMAP: u64 = KERNEL + 0x520;
const SYSCALL: u64 = KERNEL + 0x630;
/// Both lie beyond the kernel's map.
const GLOBAL: u64 = KERNEL + 0x10_0000;
const PAST_MARK: u64 = KERNEL + 0x10_0108;
const HEAP: u64 = 0xffff_8880_0000_1000;

struct Locks(Traced);

impl Locks {
    fn new(order: ByteOrder) -> Locks {
        let traced = Traced::new(order, &FORMATS);
        let mut kallsyms = String::new();
        for (address, names) in (KERNEL..).step_by(0x100).zip(FUNCTIONS) {
            names.split(' ').for_each(|name| kallsyms += &format!("{address:x} T {name}\n"));
        }
        kallsyms += &format!("{GLOBAL:x} D tasklist_lock\n{:x} D __start_once\n", GLOBAL + 0x100);
        std::fs::write(traced.scene.path("kallsyms"), kallsyms).unwrap();
        Locks(traced)
    }

    /// `when` is in microseconds, and with the CPU.
    fn begin(&mut self, when: (u64, u32), tid: i32, lock: u64, flags: i64, stack: &[u64]) -> &mut Self {
        self.at(when).fire(BEGIN, tid, &[Number(lock as i64), Number(flags)], stack);
        self
    }

    fn end(&mut self, when: (u64, u32), tid: i32, lock: u64) -> &mut Self {
        self.at(when).fire(END, tid, &[Number(lock as i64), Number(0)], &[SLEEPER]);
        self
    }

    fn at(&mut self, (time, cpu): (u64, u32)) -> &mut Traced {
        self.0.at(2_000_000_000 + time * 1000, cpu)
    }

    fn text(&self, flags: &str) -> String {
        self.0.scene.show(&format!("lock contention {flags}"))
    }

    /// Each row's count, total and what it is about.
    fn rows(&self, flags: &str) -> Vec<String> {
        self.text(&format!("-q -x, -F contended,wait_total {flags}")).lines().map(str::to_owned).collect()
    }

    fn json(&self, flags: &str) -> Value {
        serde_json::from_str(&self.text(&format!("--format json {flags}"))).unwrap()
    }

    fn refusal(&self, arguments: &str) -> String {
        let output = self.0.scene.save().run(arguments);
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn busy(order: ByteOrder) -> Locks {
    let mut locks = Locks::new(order);
    locks.0.scene.exec(7, "app").name(8, 8, b"a,b\x1b", true);
    let (pipe, mmap) = ([TRACER, SLEEPER, PIPE, SYSCALL, at(PROGRAM, 0)], [SPINNER, MMAP, SYSCALL]);
    locks.begin((0, 0), 7, HEAP, WRITE, &pipe).begin((10, 1), 8, GLOBAL, SPIN, &mmap);
    locks.end((12, 1), 8, GLOBAL).end((1500, 1), 7, HEAP);
    locks.begin((2000, 0), 7, HEAP, WRITE, &pipe[1..]).end((2500, 0), 7, HEAP);
    locks.begin((3000, 0), 8, HEAP, READ, &pipe[1..4]).end((4700, 0), 8, HEAP);
    locks
}

#[test]
fn callers_are_found_beyond_the_locking_functions() {
    let expected = " contended   total wait     max wait     avg wait         type   caller\n
         2      2.00 ms      1.50 ms      1.00 ms      rwsem:W   pipe_write+0x10
         1      1.70 ms      1.70 ms      1.70 ms      rwsem:R   pipe_write+0x10
         1      2.00 us      2.00 us      2.00 us     spinlock   do_mmap+0x20\n";
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let locks = busy(order);
        assert_eq!(locks.text(""), expected);
        assert_eq!(locks.text("-i pipe.data -j 3"), expected);
    }
    let locks = busy(ByteOrder::NATIVE);
    assert_eq!(locks.rows("--stack-skip 2 -Y spinlock"), ["1, 2000, spinlock, syscall+0x30"]);
    assert_eq!(locks.rows("--max-stack 1 -Y spinlock"), ["1, 2000, spinlock, Unknown"]);
    let callchain = &locks.json("-v")["rows"][0]["callchain"];
    let symbols: Vec<_> = callchain.as_array().unwrap().iter().map(|frame| &frame["symbol"]).collect();
    assert_eq!(symbols[1..], ["sleep_on_it+0x10", "pipe_write+0x10", "syscall+0x30", "main+0x10"]);
    assert!(locks.text("-v").contains("\t\t\t0xffffffff81000410  pipe_write+0x10\n"));
}

#[test]
fn rows_are_grouped_sorted_and_filtered() {
    let locks = busy(ByteOrder::NATIVE);
    let threads = locks.rows("-t");
    assert_eq!(threads[0], "2, 2000000, 7, app");
    assert!(threads[1].starts_with("2, 1702000, 8, a.b") && !threads[1].contains('\x1b'), "{threads:?}");
    let global = "1, 2000, ffffffff81100000, tasklist_lock, spinlock";
    assert_eq!(locks.rows("-l"), ["3, 3700000, ffff888000001000, , rwsem", global]);
    for filter in ["-L tasklist_lock", "-L 0xffffffff81100000", "-Y mutex,spinlock", "-S mmap"] {
        assert_eq!(locks.rows(&format!("-l {filter}")), [global], "{filter}");
        assert_eq!(locks.json(filter)["warnings"], json!([]), "{filter}");
    }
    assert_eq!((locks.rows("-Y rwsem").len(), locks.rows("-Y rwsem:R").len()), (2, 1));
    assert_eq!(locks.rows("-k wait_min -E 1"), ["1, 1700000, 1700000, rwsem:R, pipe_write+0x10"]);
    assert!(locks.json("-L typo")["warnings"][0].as_str().unwrap().contains("`typo`"));

    locks.0.scene.show("lock -t --output waits.json contention");
    let saved: Value =
        serde_json::from_slice(&std::fs::read(locks.0.scene.path("waits.json")).unwrap()).unwrap();
    let expected = json!({"contended": 2, "timed": 2, "wait_total_ns": 2_000_000, "wait_max_ns": 1_500_000,
        "wait_min_ns": 500_000, "avg_wait_ns": 1_000_000, "pid": 7, "tid": 7, "comm": "app"});
    assert_eq!(saved["rows"][0], expected);
}

#[test]
fn a_mark_of_the_linker_names_no_lock() {
    let mut locks = Locks::new(ByteOrder::NATIVE);
    locks.begin((0, 0), 7, PAST_MARK, SPIN, &[SPINNER]).end((1, 0), 7, PAST_MARK);
    assert_eq!(locks.rows("-l"), ["1, 1000, ffffffff81100108, , spinlock"]);
}

#[test]
fn nested_and_repeated_begins_pair_with_their_own_ends() {
    let (mut locks, stack) = (Locks::new(ByteOrder::NATIVE), [SLEEPER, PIPE]);
    // A mutex spins, sleeps and spins again, and takes its inner spinlock on the way.
    locks.begin((0, 0), 7, HEAP, MUTEX | SPIN, &stack);
    locks.begin((10, 0), 7, HEAP + 8, SPIN, &stack).end((13, 0), 7, HEAP + 8);
    locks.begin((20, 0), 7, HEAP, MUTEX, &stack).begin((90, 1), 7, HEAP, MUTEX | SPIN, &stack);
    locks.end((100, 1), 7, HEAP);
    // A semaphore has the address of its spinlock.
    locks.begin((200, 0), 7, GLOBAL, SEMAPHORE, &stack).begin((210, 0), 7, GLOBAL, SPIN, &stack);
    locks.end((214, 0), 7, GLOBAL).end((250, 0), 7, GLOBAL);
    let rows = ["1, 100000, mutex", "1, 50000, semaphore", "2, 7000, spinlock"];
    assert_eq!(locks.rows(""), rows.map(|row| format!("{row}, pipe_write+0x10")));
    assert_eq!(locks.rows("-Y mutex-spin").len(), 1);
    assert_eq!(locks.json("")["warnings"], json!([]));
}

#[test]
fn idle_tasks_and_interrupts_wait_on_their_own() {
    let (mut locks, stack) = (Locks::new(ByteOrder::NATIVE), [SPINNER, PIPE]);
    locks.begin((0, 0), 0, HEAP, SPIN, &stack).begin((5, 1), 0, HEAP, SPIN, &stack);
    locks.end((7, 1), 0, HEAP).end((30, 0), 0, HEAP);
    // An interrupt reads under the lock that its thread is waiting to read under.
    locks.begin((100, 0), 7, GLOBAL, SPIN | READ, &stack);
    let first = locks.0.scene.records.len();
    locks.begin((110, 0), 7, GLOBAL, SPIN | READ, &stack).end((111, 0), 7, GLOBAL);
    for number in [1u16, 2] {
        let common =
            [&number.to_ne_bytes()[..], &[0, 0], &7i32.to_ne_bytes(), &GLOBAL.to_ne_bytes()].concat();
        let records = &mut locks.0.scene.records[first..];
        let start = records.windows(common.len()).position(|bytes| bytes == common).unwrap();
        records[start + 2] = 0x08;
    }
    locks.end((120, 0), 7, GLOBAL);
    assert_eq!(
        locks.rows(""),
        ["2, 32000, spinlock, pipe_write+0x10", "2, 21000, rwlock:R, pipe_write+0x10"]
    );
}

#[test]
fn what_cannot_be_paired_is_counted_and_never_timed() {
    let (mut locks, stack) = (Locks::new(ByteOrder::NATIVE), [SLEEPER, PIPE]);
    locks.end((0, 0), 5, HEAP);
    // The first of these ends is missing.
    locks.begin((10, 0), 6, HEAP, WRITE, &stack).begin((5000, 0), 6, HEAP, WRITE, &stack).end(
        (5003, 0),
        6,
        HEAP,
    );
    // A sleeper may have woken on the CPU that lost records. A spinner elsewhere cannot have.
    locks.begin((6000, 0), 7, HEAP, MUTEX, &stack).begin((6001, 0), 8, GLOBAL, SPIN, &stack);
    locks.at((6002, 1)).scene.lose(4);
    locks.end((6003, 0), 8, GLOBAL).end((9_000_000, 1), 7, HEAP);
    locks.begin((9_000_001, 0), 9, HEAP, READ, &stack);
    assert_eq!(locks.rows("-t"), ["2, 3000, 6, :6", "1, 2000, 8, :8"]);
    let report = locks.json("-t");
    let counts = ["lost_events", "begins_without_end", "ends_without_begin"].map(|key| &report[key]);
    assert_eq!(counts, [4, 3, 2]);
    assert_eq!(report["rows"][0]["avg_wait_ns"], 3000);
    let warnings = locks.0.scene.outputs("lock contention").1;
    assert!(
        warnings.contains("3 waits have no end") && warnings.contains("2 waits have no begin"),
        "{warnings}"
    );
}

#[test]
fn what_is_not_supported_is_refused_with_the_way_that_works() {
    let locks = busy(ByteOrder::NATIVE);
    for (arguments, words) in [
        ("lock contention -ab sleep 1", ["--use-bpf", "perfpipe lock record"]),
        ("lock contention -o", ["--lock-owner", "--output"]),
        ("lock contention sleep", ["runs no command", "perfpipe lock record"]),
        ("lock report", ["lock report", "perfpipe lock contention"]),
        ("lock -i perf.data info -t", ["lock info", "perfpipe lock contention"]),
        ("lock -q record", ["flags", "after `record`"]),
        ("lock contention -Y futex", ["futex", "spinlock"]),
        ("lock contention -x :", ["-x", "comma"]),
    ] {
        let message = locks.refusal(arguments);
        assert!(words.iter().all(|word| message.contains(word)), "{arguments}: {message}");
    }
    let half = Locks(Traced::new(ByteOrder::NATIVE, &FORMATS[..1]));
    assert!(half.refusal("lock contention").contains("lacks lock:contention_end"));

    let mut flat = Locks::new(ByteOrder::NATIVE);
    for mut event in std::mem::take(&mut flat.0.scene.metadata.events).as_slice().iter().cloned() {
        event.attr.sample_type.remove(SampleFormat::CALLCHAIN);
        flat.0.scene.metadata.events.push(event);
    }
    flat.begin((0, 0), 7, HEAP, SPIN, &[]).end((1, 0), 7, HEAP);
    assert!(flat.refusal("lock contention").contains("record with -g"));
    assert_eq!(flat.rows("-t"), ["1, 1000, 7, :7"]);
}

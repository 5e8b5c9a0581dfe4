//! `kwork report`, `latency` and `timehist`, on made-up recordings whose figures are known.

use perfpipe_common::ByteOrder;
use serde_json::{Value, json};

use crate::scene::{KERNEL, PROGRAM, at};
use crate::tracing::Value::{Bytes, Number};
use crate::tracing::{Declaration, Traced};

const IRQ_ENTRY: Declaration = ("irq:irq_handler_entry", "int irq; __data_loc char[] name", "");
const IRQ_EXIT: Declaration = ("irq:irq_handler_exit", "int irq; int ret", "");
const RAISE: Declaration = ("irq:softirq_raise", "unsigned int vec", "");
const ENTRY: Declaration = (
    "irq:softirq_entry",
    "unsigned int vec",
    r#""%s", __print_symbolic(REC->vec, { 0, "HI" }, { TIMER_SOFTIRQ, "TIMER" }, { 9, "RCU" })"#,
);
const EXIT: Declaration = ("irq:softirq_exit", "unsigned int vec", "");
const ACTIVATE: Declaration = ("workqueue:workqueue_activate_work", "void * work", "");
const START: Declaration = ("workqueue:workqueue_execute_start", "void * work; void * function", "");
const END: Declaration = ("workqueue:workqueue_execute_end", "void * work", "");
const ALL: [Declaration; 8] = [IRQ_ENTRY, IRQ_EXIT, RAISE, ENTRY, EXIT, ACTIVATE, START, END];

const TIMER: i64 = 1;
const RCU: i64 = 9;
const ITEM: i64 = 0x5000;
const SYS_READ: u64 = KERNEL + 0x100;
const COPY: u64 = KERNEL + 0x200;
const MS: u64 = 1_000_000;

/// Times are in milliseconds after the second second.
struct Machine(Traced);

impl Machine {
    fn new() -> Machine {
        Machine::with(ByteOrder::NATIVE, &ALL)
    }

    fn with(order: ByteOrder, tracepoints: &[Declaration]) -> Machine {
        let mut traced = Traced::new(order, tracepoints);
        traced.scene.exec(10, "app");
        Machine(traced)
    }

    fn at(&mut self, time: u64, cpu: u32) -> &mut Traced {
        self.0.at((2000 + time) * MS, cpu)
    }

    fn fire(&mut self, tracepoint: Declaration, time: u64, cpu: u32, source: i64) -> &mut Self {
        self.at(time, cpu).fire(
            tracepoint.0,
            10,
            &[Number(source)],
            &[COPY + 8, SYS_READ + 8, at(PROGRAM, 0)],
        );
        self
    }

    fn softirq(&mut self, [begin, end]: [u64; 2], cpu: u32, vector: i64) -> &mut Self {
        self.fire(ENTRY, begin, cpu, vector).fire(EXIT, end, cpu, vector)
    }

    fn irq(&mut self, [begin, end]: [u64; 2], cpu: u32, driver: &[u8]) -> &mut Self {
        self.at(begin, cpu).fire(IRQ_ENTRY.0, 10, &[Number(24), Bytes(driver)], &[SYS_READ + 8]);
        self.at(end, cpu).fire(IRQ_EXIT.0, 10, &[Number(24), Number(1)], &[]);
        self
    }

    fn start(&mut self, time: u64, cpu: u32, worker: i32, function: u64) -> &mut Self {
        self.at(time, cpu).fire(START.0, worker, &[Number(ITEM), Number(function as i64)], &[]);
        self
    }

    fn end(&mut self, time: u64, cpu: u32, worker: i32) -> &mut Self {
        self.at(time, cpu).fire(END.0, worker, &[Number(ITEM)], &[]);
        self
    }

    /// An interrupt comes during the first timer run, and the work item is queued, begun and ended on three CPUs.
    fn with_each_class(mut self) -> Machine {
        self.fire(RAISE, 0, 0, TIMER).softirq([1, 6], 0, TIMER).irq([2, 3], 0, b"eth0\0");
        self.fire(RAISE, 10, 0, TIMER).softirq([13, 15], 0, TIMER);
        self.fire(ACTIVATE, 20, 0, ITEM).start(24, 1, 30, COPY).end(30, 2, 30);
        self.fire(RAISE, 31, 1, RCU).softirq([37, 41], 1, RCU);
        self
    }

    /// After checking that the pipe form gives the same.
    fn json(&self, arguments: &str) -> Value {
        let text = self.0.scene.show(&format!("kwork {arguments} --format json -j 3"));
        assert_eq!(
            text,
            self.0.scene.outputs(&format!("kwork -i pipe.data {arguments} --format json -j 1")).0
        );
        serde_json::from_str(&text).unwrap()
    }

    /// Each row's label, CPU, count and total.
    fn rows(&self, arguments: &str) -> Vec<String> {
        let row = |row: &Value| {
            let total = row["total_ns"].as_u64().unwrap() / MS;
            format!("{} {} {} {total}", row["label"].as_str().unwrap(), row["cpu"], row["count"])
        };
        self.json(arguments)["rows"].as_array().unwrap().iter().map(row).collect()
    }

    fn lines(&self, arguments: &str) -> Vec<String> {
        let text = self.0.scene.show(&format!("kwork {arguments}"));
        let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        lines.filter(|line| !line.is_empty() && !line.starts_with('-')).collect()
    }
}

#[test]
fn each_class_gives_its_run_times_and_delays_in_either_byte_order() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let machine = Machine::with(order, &ALL).with_each_class();
        assert_eq!(
            machine.lines("report -S")[1..],
            [
                "(s)TIMER:1 | 0000 | 7.000 ms | 2 | 5.000 ms | 2.001000 s | 2.006000 s |",
                "(w)copy | 0001 | 6.000 ms | 1 | 6.000 ms | 2.024000 s | 2.030000 s |",
                "(s)RCU:9 | 0001 | 4.000 ms | 1 | 4.000 ms | 2.037000 s | 2.041000 s |",
                "eth0:24 | 0000 | 1.000 ms | 1 | 1.000 ms | 2.002000 s | 2.003000 s |",
                "Total count : 5",
                "Total runtime (msec) : 18.000 (45.000% load average)",
                "Total time span (msec) : 40.000",
            ]
        );
        assert_eq!(
            machine.lines("latency")[1..],
            [
                "(s)RCU:9 | 0001 | 6.000 ms | 1 | 6.000 ms | 2.031000 s | 2.037000 s |",
                "(w)copy | 0001 | 4.000 ms | 1 | 4.000 ms | 2.020000 s | 2.024000 s |",
                "(s)TIMER:1 | 0000 | 2.000 ms | 2 | 3.000 ms | 2.010000 s | 2.013000 s |",
            ]
        );
        assert_eq!(
            machine.lines("timehist -g --time ,2.0305")[2..],
            [
                "2.002000 2.003000 [0000] eth0:24 1.000 sys_read",
                "2.001000 2.006000 [0000] (s)TIMER:1 5.000 1.000 copy <- sys_read <- main",
                "2.013000 2.015000 [0000] (s)TIMER:1 2.000 3.000 copy <- sys_read <- main",
                "2.024000 2.030000 [0001] (w)copy 6.000 4.000",
            ]
        );
    }
}

#[test]
fn json_has_the_same_figures() {
    let machine = Machine::new().with_each_class();
    let report = machine.json("report -S -n TIMER");
    let row = json!({"type": "softirq", "label": "(s)TIMER:1", "name": "TIMER", "number": 1, "cpu": 0, "count": 2,
        "total_ns": 7 * MS, "avg_ns": 7 * MS / 2, "max_ns": 5 * MS, "max_start_ns": 2001 * MS, "max_end_ns": 2006 * MS});
    assert_eq!((&report["rows"], &report["warnings"]), (&json!([row]), &json!([])));
    assert_eq!(report["summary"], json!({"count": 2, "total_ns": 7 * MS, "span_ns": 14 * MS}));
    let events = &machine.json("timehist")["events"];
    let run = json!({"type": "workqueue", "label": "(w)copy", "name": "copy", "address": "0x5000", "cpu": 1,
        "start_ns": 2024 * MS, "end_ns": 2030 * MS, "runtime_ns": 6 * MS, "delay_ns": 4 * MS, "callchain": []});
    assert_eq!(
        (&events[3], &events[0]["delay_ns"], &events[1]["callchain"]),
        (&run, &Value::Null, &json!([]))
    );
}

#[test]
fn filters_and_sort_keys_choose_and_order_the_rows() {
    let machine = Machine::new().with_each_class();
    let [timer, copy, rcu, eth0] = ["(s)TIMER:1 0 2 7", "(w)copy 1 1 6", "(s)RCU:9 1 1 4", "eth0:24 0 1 1"];
    for (arguments, rows) in [
        ("-k irq,workqueue report", &[copy, eth0][..]),
        ("report -k softirq", &[timer, rcu]),
        ("report -C 1", &[copy, rcu]),
        ("report -n eth0", &[eth0]),
        ("report -n (s)RCU:9", &[rcu]),
        ("report -s max", &[copy, timer, rcu, eth0]),
        ("report -s count", &[timer, eth0, rcu, copy]),
        ("report --time 2.014,2.040", &[copy]),
        ("latency -C 1 -n copy", &["(w)copy 1 1 4"]),
        ("report -n nobody", &[]),
    ] {
        assert_eq!(machine.rows(arguments), rows, "{arguments}");
    }
    assert!(machine.json("timehist -C 7")["warnings"].to_string().contains("passes the filters"));
}

#[test]
fn a_raise_serves_one_run_on_its_own_cpu() {
    let mut machine = Machine::new();
    // The very first raise may have been served before begins were recorded.
    machine.fire(RAISE, 0, 0, RCU).fire(RAISE, 90, 0, RCU).softirq([91, 92], 0, RCU);
    machine.fire(RAISE, 100, 0, RCU).fire(RAISE, 108, 0, RCU).softirq([109, 110], 1, RCU).softirq(
        [110, 111],
        0,
        RCU,
    );
    machine.softirq([900, 901], 0, RCU);
    // This item is cancelled once.
    machine.fire(ACTIVATE, 1000, 0, ITEM).fire(ACTIVATE, 1500, 0, ITEM).start(1501, 0, 30, COPY);
    assert_eq!(machine.rows("latency"), ["(s)RCU:9 0 2 3", "(w)copy 0 1 1"]);
    assert_eq!(machine.rows("latency --first-raise"), ["(s)RCU:9 0 2 11", "(w)copy 0 1 1"]);
    let shown = machine.json("latency");
    assert_eq!(
        ["repeated_raises", "begins_without_raise", "raises_without_begin"].map(|key| &shown[key]),
        [2, 2, 1]
    );
    assert!(shown["warnings"].to_string().contains("--first-raise"));
}

#[test]
fn nothing_is_paired_across_a_loss_or_a_missing_end() {
    let mut machine = Machine::new();
    machine.fire(EXIT, 0, 0, RCU).fire(ENTRY, 1, 0, RCU).softirq([50, 51], 0, RCU).fire(EXIT, 90, 0, RCU);
    machine
        .fire(RAISE, 100, 0, TIMER)
        .fire(ENTRY, 101, 0, RCU)
        .start(102, 1, 30, COPY)
        .fire(ENTRY, 499, 1, RCU);
    machine.at(500, 0).scene.lose(7);
    machine.fire(EXIT, 501, 0, RCU).fire(EXIT, 502, 1, RCU).softirq([503, 505], 0, TIMER).end(506, 1, 30);
    machine.fire(ENTRY, 600, 0, TIMER);
    assert_eq!(machine.rows("report"), ["(s)RCU:9 1 1 3", "(s)TIMER:1 0 1 2", "(s)RCU:9 0 1 1"]);
    assert_eq!(machine.rows("latency"), [""; 0]);
    let shown = machine.json("timehist");
    assert_eq!(["lost_events", "begins_without_end", "ends_without_begin"].map(|key| &shown[key]), [7, 4, 4]);
    let warnings = machine.0.scene.outputs("kwork report").1;
    assert!(
        ["lost", "4 runs have no end", "4 runs have no begin"].iter().all(|words| warnings.contains(words)),
        "{warnings}"
    );
}

#[test]
fn handlers_that_share_a_number_or_an_address_stay_apart() {
    let mut machine = Machine::new();
    machine.irq([0, 1], 0, b"usb\0").irq([2, 4], 0, b"\x1b[2J\n\0").softirq([5, 8], 0, 77);
    // The first item frees itself, and the second gets its memory while the first still runs.
    machine.start(10, 0, 30, COPY).start(11, 0, 31, SYS_READ).end(15, 0, 30).end(20, 0, 31);
    machine.start(30, 0, 30, 0x1234).end(34, 0, 30);
    let rows = [
        "(w)sys_read 0 1 9",
        "(w)copy 0 1 5",
        "(w)0x5000 0 1 4",
        "(s)[unknown]:77 0 1 3",
        r"\x1b[2J\x0a:24 0 1 2",
        "usb:24 0 1 1",
    ];
    assert_eq!(machine.rows("report"), rows);
    assert!(machine.json("report")["warnings"].to_string().contains("--kallsyms"));
}

#[test]
fn durations_round_as_floats_do() {
    let (mut machine, lengths) = (Machine::new(), [0, 499, 500, 501, 1500, 2500, 62_500, 999_500, 999_501]);
    for (time, length) in (0..).step_by(2).zip(lengths) {
        machine.fire(ENTRY, time, 0, RCU).0.at((2000 + time) * MS + length, 0).fire(
            EXIT.0,
            10,
            &[Number(RCU)],
            &[],
        );
    }
    let shown: Vec<_> = machine.lines("timehist")[2..]
        .iter()
        .map(|line| line.rsplit(' ').next().unwrap().to_owned())
        .collect();
    assert_eq!(shown, lengths.map(|length| format!("{:.3}", length as f64 / 1e6)));
}

#[test]
fn the_lines_of_many_chunks_come_in_order() {
    let mut machine = Machine::new();
    for cpu in 0..3 {
        (0..900).for_each(|run| _ = machine.softirq([5 * run, 5 * run + 1 + u64::from(cpu)], cpu, RCU));
    }
    let shown = machine.json("timehist");
    let ends: Vec<_> = shown["events"].as_array().unwrap().iter().map(|run| run["end_ns"].as_u64()).collect();
    assert!(ends.is_sorted() && ends.len() == 2700);
}

#[test]
fn what_is_missing_or_cannot_be_done_is_named() {
    let mut machine = Machine::with(ByteOrder::NATIVE, &[IRQ_ENTRY, ENTRY, EXIT]);
    machine.softirq([0, 1], 0, RCU);
    let warnings = machine.json("timehist")["warnings"].to_string();
    for words in [
        "irq:irq_handler_exit, so irq is left out",
        "irq:softirq_raise, so softirq has no delays",
        "workqueue_execute_end",
    ] {
        assert!(warnings.contains(words), "{warnings}");
    }
    assert_eq!(machine.json("report -k softirq")["warnings"], json!([]));
    for (arguments, words) in [
        (
            "report -k irq,softirq",
            "lacks irq:irq_handler_exit, or its format: record with `perfpipe kwork record`",
        ),
        ("latency", "lacks irq:softirq_raise, workqueue:workqueue_activate_work"),
        ("latency -k irq", "has no delay"),
        ("-k sched report", "the kinds are"),
        ("latency -s runtime", "the keys are avg"),
        ("report -b", "needs BPF"),
        ("timehist --time 10%", "START,STOP"),
        ("timehist -k gone", "--vmlinux gone"),
        ("top -s rate", "`kwork top` is not supported"),
    ] {
        let output = machine.0.scene.run(&format!("kwork {arguments}"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty() && message.contains(words),
            "{arguments}: {message}"
        );
    }
}

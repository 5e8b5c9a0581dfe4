//! `sched latency` and `sched timehist`, on made-up recordings whose figures are known.

use perfpipe_common::ByteOrder;
use perfpipe_common::records::{Lost, Trailer};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::scene::{KERNEL, PROGRAM, at};
use crate::tracing::Value::{Bytes, Number};
use crate::tracing::{Declaration, Traced};

const SWITCH_FIELDS: &str = "char prev_comm[16]; pid_t prev_pid; int prev_prio; long prev_state; char next_comm[16]; pid_t next_pid; int next_prio";
const SWITCH: Declaration = (
    "sched:sched_switch",
    SWITCH_FIELDS,
    r#""%s", __print_flags(REC->prev_state, "|", { 0x01, "S" }, { 0x02, "D" }, { 0x80, "I" })"#,
);
const WAKING: Declaration = ("sched:sched_waking", "__data_loc char[] comm; pid_t pid", "");
const WAKEUP: Declaration = ("sched:sched_wakeup", "char comm[16]; pid_t pid", "");
const NEW: Declaration = ("sched:sched_wakeup_new", "char comm[16]; pid_t pid", "");
const MIGRATE: Declaration =
    ("sched:sched_migrate_task", "char comm[16]; pid_t pid; int orig_cpu; int dest_cpu", "");
const RUNTIME: Declaration = ("sched:sched_stat_runtime", "char comm[16]; pid_t pid; u64 runtime", "");

const ASLEEP: i64 = 1;
const ON_DISK: i64 = 2;
const PREEMPTED: i64 = 0x100;
const MS: u64 = 1_000_000;
const START: u64 = 2000 * MS;

/// Times are in milliseconds. Thread 10 is `app`; the others have only the name in the fields.
struct Machine(Traced);

impl Machine {
    fn new() -> Machine {
        Machine::with(ByteOrder::NATIVE, &[SWITCH, WAKING, WAKEUP, NEW, MIGRATE, RUNTIME])
    }

    fn with(order: ByteOrder, tracepoints: &[Declaration]) -> Machine {
        let mut traced = Traced::new(order, tracepoints);
        traced.scene.exec(10, "app");
        Machine(traced)
    }

    fn at(&mut self, time: u64, cpu: u32) -> &mut Traced {
        self.0.at(START + time * MS, cpu)
    }

    fn switch(&mut self, time: u64, cpu: u32, prev: i32, state: i64, next: i32) -> &mut Self {
        let [prev_comm, next_comm] = [Bytes(b"other"); 2];
        let fields = [
            prev_comm,
            Number(prev.into()),
            Number(120),
            Number(state),
            next_comm,
            Number(next.into()),
            Number(120),
        ];
        self.at(time, cpu).fire(SWITCH.0, prev, &fields, &[KERNEL + 0x210, KERNEL + 0x110, at(PROGRAM, 0)]);
        self
    }

    fn wake(&mut self, tracepoint: Declaration, time: u64, tid: i32) -> &mut Self {
        self.at(time, 0).fire(tracepoint.0, 0, &[Bytes(b"other\0"), Number(tid.into())], &[]);
        self
    }

    fn ran(&mut self, time: u64, cpu: u32, tid: i32, runtime: u64) -> &mut Self {
        self.at(time, cpu).fire(
            RUNTIME.0,
            0,
            &[Bytes(b""), Number(tid.into()), Number((runtime * MS) as i64)],
            &[],
        );
        self
    }

    /// `app` runs for 2 ms on CPU 0, sleeps for 100, and runs for 5 on CPU 1. It is woken 4 ms before that.
    fn with_sleep(mut self) -> Machine {
        self.switch(0, 0, 0, 0, 10)
            .ran(1, 0, 10, 2)
            .switch(2, 0, 10, ASLEEP, 0)
            .switch(50, 1, 20, ON_DISK, 0);
        self.wake(WAKING, 98, 10).wake(WAKEUP, 100, 10);
        self.at(101, 0).fire(MIGRATE.0, 0, &[Bytes(b"app"), Number(10), Number(0), Number(1)], &[]);
        self.switch(102, 1, 0, 0, 10).ran(106, 0, 10, 5).switch(107, 1, 10, PREEMPTED, 30);
        self
    }

    /// After checking that the pipe form gives the same.
    fn json(&self, arguments: &str) -> Value {
        let text = self.0.scene.show(&format!("sched {arguments} --format json -j 3"));
        assert_eq!(
            text,
            self.0.scene.outputs(&format!("sched -i pipe.data {arguments} --format json -j 1")).0
        );
        serde_json::from_str(&text).unwrap()
    }

    /// The wait, delay and run time of each of a thread's runs.
    fn runs(&self, tid: i32, flags: &str) -> Vec<[Option<u64>; 3]> {
        let shown = self.json(&format!("timehist -t {tid} {flags}"));
        let runs = shown["events"].as_array().unwrap().iter().filter(|event| event["type"] == "switch");
        runs.map(|run| ["wait", "delay", "run"].map(|key| run[key].as_u64().map(|time| time / MS))).collect()
    }

    fn lines(&self, arguments: &str) -> Vec<String> {
        let text = self.0.scene.show(&format!("sched {arguments}"));
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    fn warnings(&self, view: &str) -> String {
        self.json(view)["warnings"].to_string()
    }

    fn refusal(&self, arguments: &str) -> String {
        let output = self.0.scene.save().run(arguments);
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn a_sleep_gives_its_wait_delay_and_run_time_in_either_byte_order() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let machine = Machine::with(order, &[SWITCH, WAKING, WAKEUP, MIGRATE, RUNTIME]).with_sleep();
        assert_eq!(
            machine.lines("timehist -p 10 -w -M -P -n --state --show-prio")[3..],
            [
                "2.002000 [0000] app[10] 120 0.000 0.000 2.000 0.000 S next: other[0] copy <- sys_read <- main",
                "2.098000 [0000] swapper awakened: app[10]",
                "2.101000 [0000] swapper migrated: app[10] cpu 0 => 1",
                "2.107000 [0001] app[10] 120 100.000 4.000 5.000 3.000 R next: other[30] copy <- sys_read <- main",
            ]
        );
        let row = "app:10 | 7.000 ms | 2 | avg: 2.000 ms | max: 4.000 ms | max start: 2.098000 s | max end: 2.102000 s";
        assert_eq!(machine.lines("latency")[4], row);
    }
}

#[test]
fn latency_counts_only_what_ran_on_the_chosen_cpus() {
    let row = &Machine::new().with_sleep().json("latency -C 1")["rows"][0];
    assert_eq!(["runtime", "count", "avg_delay"].map(|key| row[key].as_u64().unwrap()), [5 * MS, 1, 4 * MS]);
}

#[test]
fn a_window_cuts_runs_but_not_the_waits_before_them() {
    assert_eq!(Machine::new().with_sleep().runs(10, "--time 2.103,2.105"), [[Some(100), Some(4), Some(2)]]);
}

#[test]
fn the_summary_has_each_kind_of_wait_and_the_idle_time() {
    let mut machine = Machine::new().with_sleep();
    machine.switch(110, 1, 30, ASLEEP, 10).switch(111, 1, 10, ON_DISK, 30).switch(118, 1, 30, ASLEEP, 10);
    machine.switch(120, 1, 10, ASLEEP, 0);
    let summary = &machine.json("timehist -s")["summary"];
    let app = ["total", "sleep", "preempt", "iowait", "delay"]
        .map(|key| summary["tasks"][0][key].as_u64().unwrap() / MS);
    assert_eq!(app, [10, 100, 3, 7, 7]);
    assert_eq!(
        (&summary["tasks"][0]["migrations"], &summary["cpus"][1]["idle"]),
        (&json!(1), &json!(52 * MS))
    );
    let idle = &machine.json("timehist -s -I")["summary"];
    assert_eq!((&idle["tasks"][0]["tid"], &idle["tasks"][0]["total"]), (&json!(20), &json!(52 * MS)));
    assert_eq!(idle["cpus"][1]["callchains"][0]["callchain"][0], "copy");
}

#[test]
fn an_old_kernels_states_and_wakeups_are_read_by_its_formats() {
    let old = (
        SWITCH.0,
        SWITCH_FIELDS,
        r#""%s", __print_flags(REC->prev_state, "|", { 1, "S"} , { 128, "K" }, { 256, "W" })"#,
    );
    let mut machine = Machine::with(ByteOrder::NATIVE, &[old, WAKEUP]);
    machine.switch(0, 0, 10, 256, 0).wake(WAKEUP, 5, 10).switch(6, 0, 0, 0, 10).switch(7, 0, 10, 1024, 0);
    let events = &machine.json("timehist -t 10")["events"];
    assert_eq!(
        [&events[0]["state"], &events[1]["state"], &events[1]["delay"]],
        [&json!("W"), &json!("R"), &json!(MS)]
    );
    assert!(machine.warnings("latency").contains("lacks sched:sched_stat_runtime"));
}

#[test]
fn nothing_is_paired_across_a_loss() {
    let mut machine = Machine::new();
    machine.switch(0, 0, 10, PREEMPTED, 20).switch(1, 1, 0, 0, 30).at(500, 0).scene.lose(7);
    machine.switch(501, 0, 20, ASLEEP, 10).switch(502, 0, 10, ASLEEP, 0).switch(503, 1, 30, ASLEEP, 0);
    assert_eq!(machine.runs(20, ""), [[None; 3]]);
    assert_eq!(machine.runs(10, "")[1], [None, None, Some(1)]);
    assert_eq!(machine.runs(30, ""), [[None, None, Some(502)]]);
    assert!(machine.lines("timehist").contains(&"2.500000 lost 7 events on cpu 0".to_owned()));
    assert!(machine.json("latency")["rows"].as_array().unwrap().iter().all(|row| row["max_delay"] == 0));
    assert!(machine.warnings("latency").contains("waits or runs are left out"));
}

#[test]
fn a_loss_counts_from_its_beginning_although_it_is_told_later_or_only_in_the_total() {
    for is_announced in [true, false] {
        let mut machine = Machine::new();
        // The thread ran on the first CPU, unseen, before it came back to the second.
        machine.switch(0, 1, 10, PREEMPTED, 20).switch(1, 0, 30, ASLEEP, 0);
        machine.switch(400, 1, 20, ASLEEP, 10).switch(402, 1, 10, ASLEEP, 0);
        machine.at(500, 0).scene.add(0, 0, |attr, origin, out| {
            Lost { id: origin.id.filter(|_| is_announced), count: 2 }
                .encode(Trailer::Of(attr, origin), out)
                .unwrap()
        });
        assert_eq!(machine.runs(10, "")[1], [None, None, Some(2)]);
        assert_eq!(machine.runs(20, ""), [[None, None, Some(400)]]);
        assert_eq!(
            machine.lines("timehist").iter().filter(|line| line.contains(" lost ")).count(),
            usize::from(is_announced)
        );
    }
}

#[test]
fn a_run_whose_beginning_is_missing_has_no_times() {
    let mut machine = Machine::new();
    machine.switch(0, 0, 10, ASLEEP, 0).switch(900, 0, 10, ASLEEP, 0);
    assert_eq!(machine.runs(10, ""), [[None; 3]; 2]);
    assert!(machine.warnings("timehist").contains("1 switches end a run whose beginning was not recorded"));
}

#[test]
fn a_tid_that_is_used_again_is_another_thread() {
    for is_announced in [true, false] {
        let mut machine = Machine::new();
        machine.0.scene.fork(10, 20);
        machine.switch(0, 0, 0, 0, 20).switch(1, 0, 20, ASLEEP, 0);
        if is_announced {
            machine.at(800, 0).scene.fork(10, 20);
        }
        machine
            .wake(if is_announced { WAKING } else { NEW }, 801, 20)
            .switch(803, 0, 0, 0, 20)
            .switch(804, 0, 20, ASLEEP, 0);
        assert_eq!(machine.runs(20, "")[1], [None, Some(2), Some(1)]);
        assert!(machine.lines("latency")[4].starts_with("app:(2) |"));
        assert_eq!(machine.json("timehist -s")["summary"]["tasks"][1]["parent"], 10);
    }
}

#[test]
fn threads_keep_the_hosts_ids_if_the_recorder_had_others() {
    let mut machine = Machine::new();
    let fields = [
        Bytes(b"inner"),
        Number(5000),
        Number(120),
        Number(ASLEEP),
        Bytes(b"outer"),
        Number(10),
        Number(120),
    ];
    machine.at(0, 0).fire(SWITCH.0, 10, &fields, &[]);
    assert!(machine.lines("timehist")[3].contains("inner[5000]"));
    assert!(machine.lines("latency")[4].starts_with("outer:10 "));
    assert!(machine.warnings("latency").contains("PID namespace"));
}

#[test]
fn hostile_names_stay_text_and_impossible_cpus_are_counted() {
    let mut machine = Machine::new();
    let name = Bytes(b"\x1b[2J\n\"\xff-no-end-!!");
    let fields = [name, Number(20), Number(-1), Number(0), name, Number(30), Number(120)];
    machine.at(0, 0).fire(SWITCH.0, 20, &fields, &[]).at(START + MS, u32::MAX).fire(
        SWITCH.0,
        20,
        &fields,
        &[],
    );
    for view in ["latency", "timehist -S -n -V"] {
        let text = machine.lines(view).concat();
        assert!(text.contains(r#"\x1b[2J\x0a"\xff"#) && !text.contains(char::is_control), "{text}");
        assert!(machine.warnings(view).contains("1 events were left out"));
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let machine = Machine::with(ByteOrder::NATIVE, &[WAKING]);
    for (arguments, words) in [
        ("sched latency", "lacks sched:sched_switch"),
        ("sched timehist", "perfpipe sched record"),
        ("sched map --compact", "`sched map` is not supported"),
        ("sched replay", "`sched replay` is not supported"),
        ("sched latency -s speed", "the keys are"),
        ("sched timehist --prio 140", "--prio"),
        ("sched timehist --time 10%", "START,STOP"),
        ("sched -i gone.data script", "gone.data"),
    ] {
        assert!(machine.refusal(arguments).contains(words), "{arguments}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The CPUs' events lie in the file one CPU after the other, over many chunks.
    #[test]
    fn the_runs_of_each_cpu_add_up_to_its_time(steps in prop::collection::vec((1..9u64, 1..5i32, 0..3i64), 600)) {
        let (mut machine, mut expected) = (Machine::new(), 0);
        for (cpu, steps) in (0..).zip(steps.chunks(200)) {
            let (mut time, mut running) = (0, 100 * cpu as i32 + 100);
            machine.switch(0, cpu, 0, 0, running);
            for &(length, step, state) in steps {
                let next = running / 100 * 100 + (running + step) % 5;
                time += length;
                machine.switch(time, cpu, running, state, next);
                running = next;
            }
            expected += time * MS;
        }
        let shown = machine.json("timehist -S");
        let times: Vec<_> = shown["events"].as_array().unwrap().iter().map(|event| event["time"].as_u64()).collect();
        prop_assert!(times.is_sorted() && times.len() == 603);
        prop_assert_eq!(&shown["summary"]["total"], expected);
    }
}

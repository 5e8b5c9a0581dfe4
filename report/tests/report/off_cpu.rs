//! Waits are measured between switch records, and only as far as they are certain.

use perfpipe_common::abi::{CpuMode, Misc, RecordType, SampleFormat, context, event_type};
use perfpipe_common::records::{Lost, SampleId, SampleTail, Throttle, Trailer};
use perfpipe_common::{ByteOrder, Event, EventAttr, Timestamp};

use crate::scene::{KERNEL, PROGRAM, Scene, at};
use crate::tracing::{Declaration, Traced, Value};

const MS: u64 = 1_000_000;
const ORIGIN: u64 = 2000 * MS;
const CPU_TIME: usize = 0;
const SWITCHES: usize = 1;
const PARSE: u64 = 1;
const EVAL: u64 = 2;
const WAITS: &str = "--event offcpu-time";

/// Processes 7 and 8 run `app` and `tool`. Times are milliseconds after the second second.
fn scene() -> Scene {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "offcpu-switches"]);
    scene.change_event(SWITCHES, |attr| attr.config = 3);
    scene.program("tool", &["main", "parse", "eval"]).exec(7, "app").exec(8, "tool").event = SWITCHES;
    scene
}

impl Scene {
    fn change_event(&mut self, number: usize, change: impl FnOnce(&mut EventAttr)) {
        let mut events: Vec<Event> = self.metadata.events.as_slice().to_vec();
        change(&mut events[number].attr);
        self.metadata.events = events.into_iter().collect();
    }

    /// The next record has this time.
    fn at_ms(&mut self, time: u64) -> &mut Self {
        self.time = ORIGIN + time * MS - 1000;
        self
    }

    fn switch_record(&mut self, pid: i32, time: u64, misc: u16) -> &mut Self {
        self.at_ms(time).add(pid, pid, |attr, origin, out| {
            out.u32(RecordType::SWITCH.0).u16(misc).u16(40);
            Trailer::Of(attr, origin).encode(out);
        })
    }

    fn leaves_with(&mut self, pid: i32, time: u64, function: u64, misc: u16) -> &mut Self {
        self.at_ms(time).sample(pid, &[at(KERNEL, 1), at(PROGRAM, function), at(PROGRAM, 0)]);
        self.switch_record(pid, time, Misc::SWITCH_OUT | misc)
    }

    fn sleeps(&mut self, pid: i32, time: u64, function: u64) -> &mut Self {
        self.leaves_with(pid, time, function, 0)
    }

    fn returns(&mut self, pid: i32, time: u64) -> &mut Self {
        self.switch_record(pid, time, 0)
    }

    fn runs(&mut self, pid: i32, time: u64, period: u64) -> &mut Self {
        (self.event, self.period) = (CPU_TIME, period);
        self.at_ms(time).sample(pid, &[at(PROGRAM, EVAL), at(PROGRAM, 0)]).event = SWITCHES;
        self
    }

    fn watch_mark(&mut self, kind: RecordType, pid: i32, time: u64) -> &mut Self {
        self.at_ms(time).add(pid, pid, |attr, origin, out| {
            let mark = Throttle { time: origin.time.unwrap(), id: origin.id.unwrap(), stream_id: 0 };
            mark.encode(kind, Trailer::Of(attr, origin), out).unwrap();
        })
    }

    fn starts_watching(&mut self, time: u64) -> &mut Self {
        self.watch_mark(RecordType::UNTHROTTLE, -1, time)
    }

    fn stops_watching(&mut self, time: u64) -> &mut Self {
        self.watch_mark(RecordType::THROTTLE, -1, time)
    }

    fn on_cpu_number(&mut self, cpu: u32) -> &mut Self {
        self.cpu = cpu;
        self
    }

    /// Folded stacks in milliseconds, and the warnings. The pipe form and any `-j` must give the same.
    fn folded_ms(&self, flags: &str) -> (Vec<String>, String) {
        let (folded, warnings) = self.save().outputs(&format!("--format folded {flags} -j 1"));
        assert_eq!(folded, self.outputs(&format!("--format folded {flags} -j 3 -i pipe.data")).0);
        let in_ms = |line: &str| {
            let (stack, time) = line.rsplit_once(' ').unwrap();
            format!("{} {}", stack.replace(";sys_read", ""), time.parse::<f64>().unwrap() / MS as f64)
        };
        (folded.lines().map(in_ms).collect(), warnings)
    }
}

#[test]
fn sleeping_preemption_and_running_add_up_to_the_wall_clock() {
    let mut scene = scene();
    scene.sleeps(7, 0, PARSE).round().on_cpu_number(1).returns(7, 100).runs(7, 110, 10 * MS).round();
    scene.leaves_with(7, 110, EVAL, Misc::SWITCH_OUT_PREEMPT).round().returns(7, 115);
    // The idle task neither waits nor runs.
    scene.sleeps(0, 116, PARSE).returns(0, 120).runs(0, 121, MS);
    let waits = ["app;main;eval;[preempted] 5", "app;main;parse;[sleeping] 100"];
    assert_eq!(scene.folded_ms(WAITS).0, waits);
    let (all, warnings) = scene.folded_ms("--wall-clock");
    assert_eq!((all, &*warnings), (["app;main;eval 10", waits[0], waits[1]].map(String::from).into(), ""));

    let json = scene.show("--wall-clock --format json --no-children -s dso,sym");
    let expected = r#"{"events":[{"name":"wall-clock","samples":3,"period":115000000,"lost":0,"rows":[{"dso":"app","sym":"parse","samples":1,"period":100000000}"#;
    assert!(json.starts_with(expected), "{json}");
    let by_host = scene.show("--event offcpu-time --format json --no-children -s host");
    assert!(by_host.contains(r#""rows":[{"host":"scene","#) && !by_host.contains("N/A"), "{by_host}");
    assert!(scene.show("--stdio").contains("of event 'offcpu-time'"));
    assert!(scene.show("--wall-clock --format svg").contains("115.00 ms"));
}

#[test]
fn the_start_and_the_stop_bound_the_waits_that_cross_them() {
    let mut scene = scene();
    scene.exec(9, "tool").name(9, 9, b"idler", false).starts_watching(0);
    scene.watch_mark(RecordType::UNTHROTTLE, 9, 0).watch_mark(RecordType::UNTHROTTLE, 7, 0);
    // 7 only fell asleep after the start, and 10 had not been born.
    scene.sleeps(7, 1, PARSE).returns(8, 30).fork(8, 10).returns(10, 40).stops_watching(50);
    scene.returns(7, 60).sleeps(7, 70, EVAL).starts_watching(900).stops_watching(901);
    let (waits, warnings) = scene.folded_ms(WAITS);
    assert_eq!(
        waits,
        ["app;main;parse;[sleeping] 49", "idler;[already waiting] 50", "tool;[already waiting] 30"]
    );
    assert_eq!(warnings, "");
}

#[test]
fn a_thread_that_exited_waits_no_more_and_its_id_starts_afresh() {
    let mut scene = scene();
    scene.starts_watching(0).at_ms(1).task(RecordType::EXIT, 7, 8, 8).sleeps(8, 2, PARSE);
    scene.at_ms(500).fork(7, 8).returns(8, 501).sleeps(8, 502, EVAL).returns(8, 505);
    scene.at_ms(506).task(RecordType::EXIT, 7, 8, 8).sleeps(8, 507, PARSE).stops_watching(900);
    assert_eq!(scene.folded_ms(WAITS), (vec!["app;main;eval;[sleeping] 3".to_owned()], String::new()));
}

#[test]
fn a_loss_cuts_every_wait_that_it_could_have_split() {
    for is_announced in [true, false] {
        let mut scene = scene();
        scene.on_cpu_number(1).sleeps(8, 0, EVAL).on_cpu_number(0).sleeps(7, 1, PARSE).returns(7, 3);
        // CPU 0's ring is full from here on, and 8 comes back elsewhere before that is known.
        scene.sleeps(7, 3, PARSE).on_cpu_number(1).returns(8, 500).on_cpu_number(0).at_ms(600);
        if is_announced {
            scene.lose(4).returns(7, 700);
        }
        scene.stops_watching(900).add(0, 0, |attr, origin, out| {
            let origin = SampleId { time: Some(Timestamp(0)), ..origin };
            Lost { id: None, count: 4 }.encode(Trailer::Of(attr, origin), out).unwrap();
        });
        let (waits, warnings) = scene.folded_ms(WAITS);
        assert_eq!(waits, ["app;main;parse;[sleeping] 2", "tool;main;eval;[sleeping] 3"]);
        assert!(warnings.contains("2 waits were cut short or left out"), "{warnings}");
    }
}

#[test]
fn unpaired_switches_are_counted_and_get_no_time() {
    let mut scene = scene();
    scene.returns(8, 0).sleeps(7, 1, PARSE).sleeps(7, 800, EVAL).returns(7, 801).returns(7, 900);
    let (waits, warnings) = scene.folded_ms(WAITS);
    assert_eq!(waits, ["app;main;eval;[sleeping] 1"]);
    assert!(warnings.contains("3 waits were left out"), "{warnings}");
}

#[test]
fn filters_and_slices_of_time_take_their_part_of_a_wait() {
    let mut scene = scene();
    scene.sleeps(7, 50, PARSE).returns(7, 250);
    assert_eq!(scene.folded_ms(&format!("{WAITS} --time 2.1,2.12")).0, ["app;main;parse;[sleeping] 20"]);
    assert_eq!(scene.folded_ms(&format!("{WAITS} --time 2.2,")).0, ["app;main;parse;[sleeping] 50"]);
    assert!(scene.folded_ms(&format!("{WAITS} --time 2.3,")).0.is_empty());
    let json: serde_json::Value =
        serde_json::from_str(&scene.show("--wall-clock --format json --no-children -s time")).unwrap();
    let rows = json["events"][0]["rows"].as_array().unwrap();
    let mut slices: Vec<_> =
        rows.iter().map(|row| (row["time"].to_string(), row["period"].as_u64())).collect();
    slices.sort();
    assert_eq!(Vec::from_iter(slices.into_iter().filter_map(|slice| slice.1)), [50 * MS, 100 * MS, 50 * MS]);
}

#[test]
fn cycles_become_time_at_their_measured_speed() {
    let mut scene = scene();
    scene.change_event(CPU_TIME, |attr| attr.kind = event_type::HARDWARE);
    scene
        .sleeps(7, 0, PARSE)
        .returns(7, 100)
        .runs(7, 110, 30 * MS)
        .runs(7, 120, 30 * MS)
        .sleeps(7, 120, PARSE);
    let (all, warnings) = scene.returns(7, 130).folded_ms("--wall-clock");
    assert_eq!(all, ["app;main;eval 20", "app;main;parse;[sleeping] 110"]);
    assert!(warnings.contains("3.00 GHz"), "{warnings}");
}

#[test]
fn perfs_own_waits_are_read_in_both_of_their_forms() {
    for is_packed in [false, true] {
        let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "offcpu-time"]);
        scene.change_event(SWITCHES, |attr| {
            attr.config = 10;
            attr.sample_type.set(SampleFormat::RAW, is_packed);
        });
        scene.exec(7, "app").exec(8, "app").name(8, 8, b"waker", false).runs(7, 0, MS);
        let chain = [context::USER, at(PROGRAM, PARSE), at(PROGRAM, 0)];
        (scene.time, scene.period) = (u64::MAX << 32, if is_packed { 1 } else { 100 * MS });
        if is_packed {
            let words = [7 << 32 | 7, 100 * MS, 3].into_iter().chain(chain).chain([0]);
            let raw: Vec<u8> = words.flat_map(u64::to_ne_bytes).chain([0; 4]).collect();
            scene.raw_sample(
                8,
                8,
                CpuMode::Kernel,
                KERNEL,
                &[],
                &SampleTail { raw: &raw, ..SampleTail::default() },
            );
        } else {
            scene.sample(7, &chain[1..]);
        }
        assert_eq!(scene.folded_ms(WAITS).0, ["app;main;parse 100"]);
        assert_eq!(scene.folded_ms("--wall-clock").0, ["app;main;eval 1", "app;main;parse;[sleeping] 100"]);
    }
}

#[test]
fn the_wall_clock_view_says_what_it_lacks() {
    let refusal = |scene: &Scene, flags| String::from_utf8(scene.save().run(flags).stderr).unwrap();
    assert!(refusal(&Scene::new(), "--wall-clock").contains("record with --off-cpu"));
    let mut scene = scene();
    assert!(refusal(&scene, "--wall-clock --format firefox").contains("use html"));
    scene.change_event(CPU_TIME, |attr| attr.config = 2);
    assert!(refusal(&scene, "--wall-clock").contains("record with -e cpu-clock"));
}

#[test]
fn a_wait_has_its_waker_in_either_byte_order() {
    const WAKING: Declaration = ("sched:sched_waking", "pid_t pid", "");
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut traced = Traced::new(order, &[WAKING, ("sched:sched_switch", "", "")]);
        let mut events = traced.scene.metadata.events.as_slice().to_vec();
        events[0].name = Some(b"offcpu-wakeups"[..].into());
        events[SWITCHES].name = Some(b"offcpu-switches"[..].into());
        traced.scene.metadata.events = events.into_iter().collect();
        traced.scene.change_event(SWITCHES, |attr| attr.sample_type -= SampleFormat::RAW);
        traced.scene.exec(7, "app").exec(8, "app").name(8, 8, b"waker", false).event = SWITCHES;
        traced.scene.sleeps(7, 0, PARSE).at_ms(99);
        traced.fire(WAKING.0, 8, &[Value::Number(7)], &[at(PROGRAM, EVAL)]).scene.event = SWITCHES;
        let (waits, _) = traced.scene.returns(7, 100).folded_ms("--event offcpu-wakers");
        assert_eq!(waits, ["app;main;parse;[sleeping];[woken by waker];eval 100"], "{order:?}");
    }
}

//! What needs a whole machine: a guest with 8 CPUs, two to a core and four to a package and a node. It
//! boots once and runs `programs/guest.sh`, and these tests judge what that leaves behind.

use perfpipe_tests::{Counts, Scratch, Tool, guest};

pub static GUEST: guest::Guest = guest::Guest::new("guest.sh", &["app.c", "flood.c", "bpf_loop.c", "perf"]);

const ALL_CPUS: &[u32] = &[0, 1, 2, 3, 4, 5, 6, 7];

/// The files that the guest wrote, by name.
#[derive(Clone, Copy)]
struct Guest(&'static guest::Files);

/// One run of record in the guest.
struct Run {
    name: String,
    status: String,
    stdout: String,
    stderr: String,
    /// With the recording as `perf.data`, if there is one.
    scratch: Scratch,
}

fn guest() -> Option<Guest> {
    GUEST.files().map(Guest)
}

impl Guest {
    fn run(&self, name: &str) -> Run {
        let text = |ending| String::from_utf8_lossy(&self.0[&format!("{name}.{ending}")]).trim().to_owned();
        let scratch = Scratch::new();
        self.0.get(&format!("{name}.data")).inspect(|recording| scratch.write("perf.data", recording));
        Run {
            name: name.to_owned(),
            status: text("status"),
            stdout: text("stdout"),
            stderr: text("stderr"),
            scratch,
        }
    }
}

impl Run {
    #[track_caller]
    fn check(&self, holds: bool, expected: &str) {
        assert!(
            holds,
            "{}: expected {expected}, but with status {} it said:\n{}",
            self.name, self.status, self.stderr
        );
    }

    #[track_caller]
    fn assert_says(&self, words: &[&str]) {
        words.iter().for_each(|word| self.check(self.stderr.contains(word), &format!("`{word}`")));
    }

    #[track_caller]
    fn assert_refusal(&self, words: &[&str]) {
        self.check(self.status == "1" && self.scratch.files().is_empty(), "status 1 and no file");
        self.assert_says(words);
    }

    /// Perf's count of the samples by these fields, in a recording that lost none.
    #[track_caller]
    fn samples(&self, fields: &str) -> Counts<Vec<String>> {
        self.check(self.status == "0" && !self.stderr.contains(": lost "), "success with no loss");
        let text = self.scratch.perf("script -G -F").arg(fields).text();
        text.lines().map(|line| (line.split_whitespace().map(str::to_owned).collect(), 1)).collect()
    }

    #[track_caller]
    fn calls(&self) -> u64 {
        self.samples("comm").regroup(|key| (key[0] == "flood").then_some(())).total()
    }

    #[track_caller]
    fn assert_calls_on(&self, cpus: &[u32], calls_each: u64) {
        let found = self.samples("comm,cpu").regroup(|key| (key[0] == "flood").then(|| key[1].clone()));
        found.assert_equals(&cpus.iter().map(|cpu| (format!("[{cpu:03}]"), calls_each)).collect());
    }

    /// `layout` has `MAPS/AFFINITY` for each reader.
    #[track_caller]
    fn assert_readers(&self, layout: &str) {
        let readers = self.stderr.matches(", affinity ").count();
        self.check(readers == layout.split(' ').count(), layout);
        for (number, masks) in layout.split(' ').enumerate() {
            let (maps, affinity) = masks.split_once('/').unwrap();
            self.assert_says(&[&format!("reader {number}: maps {maps}, affinity {affinity}:")]);
            let in_proc = format!("Name:\tperfpipe-rd{number}\nCpus_allowed_list:\t{affinity}\n");
            assert!(
                format!("{}\n", self.stdout).contains(&in_proc),
                "{}: {in_proc}is not in\n{}",
                self.name,
                self.stdout
            );
        }
    }

    /// Asserts that `app` has samples in its own code, and tells whether any sample is in the kernel.
    #[track_caller]
    fn profiled_kernel(&self) -> bool {
        self.samples("comm,ip,dso")
            .regroup(|key| Some(vec![key[0].clone(), key[2].clone()]))
            .assert_has(&["app", "(/bin/app)"]);
        self.samples("ip").keys().any(|key| key[0].starts_with("ffff"))
    }
}

#[test]
fn each_layout_has_its_masks_and_reads_every_ring() {
    let Some(guest) = guest() else { return };
    for (name, layout) in [
        ("usual", "0-3/0-3 4-7/4-7"),
        ("cpu", "0/0 1/1 2/2 3/3 4/4 5/5 6/6 7/7"),
        ("core", "0-1/0-1 2-3/2-3 4-5/4-5 6-7/6-7"),
        ("package", "0-3/0-3 4-7/4-7"),
        ("numa", "0-3/0-3 4-7/4-7"),
        ("chosen", "0,2-4/7 1,5-7/0-1"),
    ] {
        let run = guest.run(name);
        run.assert_readers(layout);
        run.assert_calls_on(ALL_CPUS, 1000);
    }
}

#[test]
fn all_cpus_at_once_lose_nothing() {
    let Some(guest) = guest() else { return };
    guest.run("everywhere").assert_calls_on(ALL_CPUS, 10_000);
}

#[test]
fn an_offline_cpu_is_left_out() {
    let Some(guest) = guest() else { return };
    let run = guest.run("offline");
    run.assert_readers("0-1/0-1 2-3/2-3 4/4 6-7/6-7");
    run.assert_calls_on(&[0, 1, 2, 3, 4, 6, 7], 1000);
    guest.run("offline-chosen").assert_refusal(&["CPU 5 is offline"]);
}

#[test]
fn readers_stay_within_a_cpuset() {
    let Some(guest) = guest() else { return };
    let run = guest.run("cpuset");
    run.assert_readers("0-1/2-5 2-3/2-3 4-5/4-5 6-7/2-5");
    run.assert_calls_on(&[2, 3, 4, 5], 1000);
}

#[test]
fn a_kprobe_samples_each_call() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.run("kprobe").calls(), 1000);
    assert_eq!(guest.run("own-kprobe").calls(), 1000, "half of them are in a later thread");
    guest.run("no-such-kprobe").assert_refusal(&["no_such_function"]);
}

#[test]
fn a_bpf_program_that_was_loaded_before_the_recording_has_its_name() {
    let Some(guest) = guest() else { return };
    let scratch = guest.run("bpf").scratch;
    for tool in [Tool::perfpipe(), Tool::perf()] {
        let text = scratch.tool(&tool, "script -F ip,sym").text();
        assert!(
            text.lines().any(|line| line.contains(" bpf_prog_") && line.ends_with("_counting")),
            "{text}"
        );
    }
}

/// 800 calls are made outside it, 400 in it, and 200 in a cgroup below it.
#[test]
fn a_cgroup_is_sampled_with_those_below_it() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.run("cgroup").calls(), 600);
}

#[test]
fn a_user_gets_a_profile_or_advice_at_each_level() {
    let Some(guest) = guest() else { return };
    for level in -1..=3 {
        let (own, all) = (guest.run(&format!("own{level}")), guest.run(&format!("all{level}")));
        let cause = format!("kernel.perf_event_paranoid is {level}");
        match level {
            ..=1 => own.check(own.profiled_kernel() && !own.stderr.contains("paranoid"), "kernel samples"),
            2 => {
                own.check(!own.profiled_kernel(), "no kernel samples");
                own.assert_says(&[&cause, "only user space", "kernel.perf_event_paranoid=1"]);
            }
            _ => own.assert_refusal(&[&cause, "kernel.perf_event_paranoid=2"]),
        }
        if level <= 0 {
            all.check(all.profiled_kernel(), "kernel samples");
        } else {
            all.assert_refusal(&[&cause, "kernel.perf_event_paranoid=0"]);
        }
    }
}

#[test]
fn rings_shrink_to_the_limit_on_locked_memory() {
    let Some(guest) = guest() else { return };
    let (little, tiny) = (guest.run("little-memory"), guest.run("tiny-memory"));
    little.check(!little.profiled_kernel(), "a profile");
    tiny.check(!tiny.profiled_kernel(), "a profile");
    tiny.assert_says(&["little memory may be locked", "ulimit -l"]);
    guest.run("large-rings").assert_refusal(&["locked memory", "lower -m", "ulimit -l"]);
    guest.run("no-memory").assert_refusal(&["locked memory", "ulimit -l", "perf_event_mlock_kb"]);
}

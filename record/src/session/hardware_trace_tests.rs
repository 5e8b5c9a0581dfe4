//! Whole recordings of simulated trace units, which real perf must decode to the branches that were taken.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, io, process, thread};

use perfpipe_common::abi::{CpuMode, Misc, RecordType};
use perfpipe_common::records::{Aux, Comm, Mmap, encode_record};
use perfpipe_common::{Cpu, Encoder, Pid, Tid, VirtAddr};
use tempfile::TempDir;

use super::*;
use crate::Cli;
use crate::fake::{FakeHandle, FakeKernel, Machine, Moment};

const BASE: u64 = 0x40_0000;
/// `nop; b.ne 0x10; nop; b 0; b 0`
const PROGRAM: [u32; 5] = [0xd503_201f, 0x5400_0061, 0xd503_201f, 0x17ff_fffd, 0x17ff_fffc];
const TRACE_ON: u8 = 0x04;
const TAKEN: u8 = 0xf7;
const NOT_TAKEN: u8 = 0xf6;
/// The thread that runs on each CPU. No real task has such an id.
const THREADS: [Tid; 2] = [Tid(0x7000_0001), Tid(0x7000_0002)];
const REPORTED_IDS: [u8; 2] = [5, 3];

/// The thread, where it branched, and where to.
type Branch = (i32, u64, u64);

struct Rig<'a> {
    kernel: &'a FakeKernel,
    session: Session<'a, FakeHandle>,
    has_ids_and_times: bool,
    unreported_ids: [Option<u8>; 2],
    time: u64,
}

impl Rig<'_> {
    /// Runs the loop on a CPU. Gives `None` if the event did not take the trace.
    fn run(&mut self, cpu: usize, frame_id: Option<u8>) -> Option<Vec<Branch>> {
        self.time += 1000;
        let at = Moment { cpu: Cpu(cpu as u32), tid: THREADS[cpu], time: self.time };
        if let Some(id) = self.unreported_ids[cpu].take() {
            // Version 0.1, with a sink for each CPU.
            let word = 1 << 56 | (cpu as u64 + 1) << 8 | u64::from(id);
            self.kernel.report(true, at, |trailer, out| {
                let fields = |out: &mut Encoder<'_>| trailer.encode(out.u64(word));
                encode_record(out, RecordType::AUX_OUTPUT_HW_ID, Misc::default(), fields).unwrap();
            });
        }
        // A-sync, trace info, trace on, and a 64-bit address with its context.
        let mut bytes =
            [&[0; 11][..], &[0x80, 0x01, 0x00, TRACE_ON, 0x85, 0, 0], &BASE.to_le_bytes()[2..]].concat();
        if self.has_ids_and_times {
            bytes.push(0xb0);
            bytes.extend(at.tid.0.to_le_bytes());
        } else {
            bytes.push(0x30);
        }
        let timestamp = |step: u64| {
            let time = at.time + 10 * step;
            let packet = [0x02, time as u8 | 0x80, (time >> 7) as u8 | 0x80, (time >> 14) as u8 & 0x7f];
            packet.into_iter().filter(|_| self.has_ids_and_times)
        };
        let mut branches = Vec::new();
        // No two runs are alike, and their lengths are no multiple of a word.
        for lap in 0..30 + self.time / 1000 % 7 {
            let skips = (self.time * 977 + lap * lap * 31) % 7 < 3;
            bytes.extend([if skips { TAKEN } else { NOT_TAKEN }, TAKEN]);
            bytes.extend(timestamp(lap));
            let taken: &[_] = if skips { &[(4, 0x10), (0x10, 0)] } else { &[(0xc, 0)] };
            branches.extend(taken.iter().map(|(from, to)| (at.tid.0, BASE + from, BASE + to)));
        }
        bytes.push(NOT_TAKEN);
        bytes.extend(timestamp(99));
        match frame_id {
            None => self.kernel.write_aux(at, &bytes, Aux::RAW),
            Some(id) => self.kernel.write_aux(at, &in_frames(id, &bytes), 0),
        }
        .then_some(branches)
    }
}

/// As a shared sink stores it: an id, 14 bytes, and the lowest bits of those at even places.
fn in_frames(id: u8, bytes: &[u8]) -> Vec<u8> {
    let frame = |data: &[u8]| {
        let mut frame = [TRACE_ON; 16];
        frame[1..=data.len()].copy_from_slice(data);
        frame[15] = 0;
        for place in (2..15).step_by(2) {
            frame[15] |= (frame[place] & 1) << (place / 2);
            frame[place] &= !1;
        }
        frame[0] = id << 1 | 1;
        frame
    };
    // perf drops what follows a timestamp in the last frame, so that one has only packets without a branch.
    bytes.chunks(14).chain([&[][..]]).flat_map(frame).collect()
}

/// Records with these flags while `act` plays the hardware. `act` gives the branches that perf must find.
fn check(flags: &str, act: impl FnOnce(&mut Rig<'_>) -> Vec<Branch>) {
    let (folder, kernel) = (TempDir::new().unwrap(), FakeKernel::willing());
    let (program, output) = (folder.path().join("program"), folder.path().join("perf.data"));
    fs::write(&program, PROGRAM.map(u32::to_le_bytes).concat()).unwrap();
    kernel.state().keeps_memory = true;
    let line = format!("record -q -N --synth=no --all-user -m 64,1 {flags} -o");
    let cli = Cli::from_args(line.split(' ').map(PathBuf::from).chain([output.clone()])).unwrap();
    let plan = cli.into_plan(&Machine::with_trace_units().catalog()).unwrap();
    let session = Session::start(&kernel, &plan, None, None, None).unwrap();
    let count = if let Some(Target::Threads(tids)) = &plan.target { tids.len() } else { THREADS.len() };
    for (cpu, tid) in (0..).map(Cpu).zip(THREADS).take(count) {
        let (pid, path) = (Pid(tid.0), program.as_os_str().as_encoded_bytes());
        let (mode, start) = (CpuMode::User, VirtAddr(BASE));
        let map = Mmap { mode, pid, tid, start, length: 4096, protection: 5, path, ..Mmap::default() };
        kernel.report(false, Moment { cpu, tid, time: 1 }, |trailer, out| {
            Comm { pid, tid, name: b"loop", exec: true }.encode(trailer, out).unwrap();
            map.encode(trailer, out).unwrap();
        });
    }
    let has_ids_and_times = plan.request.hardware_trace.as_ref().unwrap().has_timestamps;
    let unreported_ids = REPORTED_IDS.map(|id| Some(id).filter(|_| !plan.request.per_thread));
    let mut rig = Rig { kernel: &kernel, session, has_ids_and_times, unreported_ids, time: 0 };
    let mut expected = act(&mut rig);
    rig.session.finish(false).unwrap();

    let Some(perf) = new_perf() else { return };
    let mut command = process::Command::new(perf);
    command.args(["script", "--itrace=b", "-F", "tid,ip,addr", "-i"]).arg(&output);
    let result = command.env("PERF_BUILDID_DIR", folder.path()).output().unwrap();
    let remarks = String::from_utf8_lossy(&result.stderr);
    assert!(result.status.success(), "{remarks}");
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().filter(|&word| word != "=>").collect();
        let address = |place: usize| u64::from_str_radix(words[place], 16).unwrap();
        (words[0].parse().unwrap(), address(1), address(2))
    };
    let mut found: Vec<Branch> = String::from_utf8(result.stdout).unwrap().lines().map(parse).collect();
    // perf shows the start and the end of a stretch as branches from and to nowhere.
    found.retain(|&(_, from, to)| from != 0 && to != 0);
    [&mut found, &mut expected].iter_mut().for_each(|branches| branches.sort_by_key(|branch| branch.0));
    let first_wrong = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((found.len(), first_wrong), (expected.len(), None), "{remarks}");
    assert!(!found.is_empty());
}

fn new_perf() -> Option<PathBuf> {
    const NEED: &str = "it needs PERFPIPE_NEW_PERF to name perf 7.2 or later, built with OpenCSD";
    let path = env::var_os("PERFPIPE_NEW_PERF").map(PathBuf::from).filter(|path| path.exists());
    if path.is_none() {
        assert!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "in CI no test is skipped: {NEED}");
        _ = writeln!(io::stderr(), "SKIPPED {}: {NEED}", thread::current().name().unwrap_or("a test"));
    }
    path
}

/// How many runs fill a ring more than once.
fn runs_per_lap() -> usize {
    rustix::param::page_size() / 200
}

#[test]
fn two_cpus_with_a_reader_each_wrap_around_their_rings() {
    check("-a --threads -e cs_etm//", |rig| {
        let mut branches = Vec::new();
        for run in 0..6 * runs_per_lap() {
            branches.extend(rig.run(run % 2, None).unwrap());
            if run % 5 == 0 {
                rig.session.flush().unwrap();
            }
        }
        branches
    });
}

#[test]
fn frames_are_told_apart_by_the_ids_that_the_kernel_reports() {
    check("-a -e page-faults -e cs_etm/@tmc_etr0/", |rig| {
        [0, 1, 0].into_iter().flat_map(|cpu| rig.run(cpu, Some(REPORTED_IDS[cpu])).unwrap()).collect()
    });
}

#[test]
fn rings_that_follow_threads_have_the_fixed_ids_of_older_kernels() {
    let [first, second] = THREADS;
    check(&format!("--per-thread -t {first} -e cs_etm//"), |rig| {
        (0..3).flat_map(|_| rig.run(0, Some(0x10)).unwrap()).collect()
    });
    // Without ids, perf gives the trace of all rings to the first thread.
    check(&format!("--per-thread -t {first},{second} -e cs_etm/contextid,timestamp/"), |rig| {
        [(0, 0x10), (1, 0x12), (0, 0x10)]
            .into_iter()
            .flat_map(|(cpu, id)| rig.run(cpu, Some(id)).unwrap())
            .collect()
    });
}

#[test]
fn an_event_that_found_its_ring_full_goes_on_again_unless_the_user_turned_it_off() {
    check("-a -e cs_etm//", |rig| {
        let mut branches = Vec::new();
        // A reader that happens to be awake empties the ring, so it can take more than one lap.
        while let Some(taken) = rig.run(0, None) {
            branches.extend(taken);
        }
        assert_eq!(rig.run(0, None), None);
        rig.session.flush().unwrap();
        branches.extend(rig.run(0, None).unwrap());
        rig.session.obey(&Command::Sample { on: false, event: None }).unwrap();
        assert_eq!(rig.run(0, None), None);
        rig.session.obey(&Command::Sample { on: true, event: None }).unwrap();
        branches.extend(rig.run(0, None).unwrap());

        let findings = rig.session.readers.switch(&rig.session.files.output).unwrap();
        let lines = summary::lines(&findings.tally, &[], &rig.session.plan.request, "x", 0);
        assert!(lines[1].starts_with("the trace was cut short 1 time"), "{lines:?}");
        branches
    });
}

#[test]
fn snapshots_hold_the_newest_trace_once() {
    check("-a -Se600 -e cs_etm//", |rig| {
        // Two runs fit in a snapshot, and perf leaves out the one before them, which lacks its start.
        let mut runs: Vec<_> = (0..3 * runs_per_lap()).map(|_| rig.run(0, None).unwrap()).collect();
        runs.drain(..runs.len() - 2);
        rig.session.flush().unwrap();
        rig.session.dump().unwrap();
        runs.push(rig.run(0, None).unwrap());
        rig.session.obey(&Command::Snapshot).unwrap();
        rig.session.obey(&Command::Snapshot).unwrap();
        runs.push(rig.run(1, None).unwrap());
        runs.concat()
    });
}

#[test]
fn there_is_no_snapshot_at_the_end_unless_it_is_asked_for() {
    check("-a -S -e cs_etm//", |rig| {
        let branches = rig.run(1, None).unwrap();
        rig.session.dump().unwrap();
        rig.run(1, None).unwrap();
        branches
    });
}

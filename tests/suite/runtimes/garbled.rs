//! Fuzzes the readers: a real process's memory reaches them with some of its words changed.

use std::cell::RefCell;
use std::fs::{self, File};
use std::sync::Arc;

use perfpipe_common::records::Mmap;
use perfpipe_common::{Pid, Tid, Timestamp, VirtAddr};
use perfpipe_runtimes::{Memory, Observer, ProcessMemory, Runtimes, Sample};
use perfpipe_tests::{Known, Scratch};
use rustix::process::Signal;

struct Garbled {
    real: ProcessMemory,
    random: RefCell<fastrand::Rng>,
    /// One word in this many is changed.
    rarity: usize,
}

impl Garbled {
    fn garble(&self, bytes: &mut [u8]) {
        let (random, words) = (&mut *self.random.borrow_mut(), bytes.as_chunks_mut::<8>().0);
        let mut place = random.usize(..self.rarity);
        while place < words.len() {
            // Another word of the same memory makes circles and objects of the wrong type.
            let (own, other) =
                (u64::from_ne_bytes(words[place]), u64::from_ne_bytes(words[random.usize(..words.len())]));
            words[place] = [0, u64::MAX, other, own ^ 1 << random.u32(..64), own.wrapping_sub(8)]
                [random.usize(..5)]
            .to_ne_bytes();
            place += 1 + random.usize(..2 * self.rarity);
        }
    }
}

impl Memory for Garbled {
    fn read(&self, pieces: &[(VirtAddr, usize)], bytes: &mut [u8]) -> usize {
        let count = self.real.read(pieces, bytes);
        self.garble(bytes);
        count
    }
}

fn hexadecimal(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn runtimes_of(pid: Pid) -> Arc<Runtimes> {
    let runtimes = Arc::<Runtimes>::default();
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" r-xp "))
    {
        let words = Vec::from_iter(line.split([' ', '-']).filter(|word| !word.is_empty()));
        let Some(path) = line.find('/').map(|start| &line[start..]) else { continue };
        let (start, file_offset) = (VirtAddr(hexadecimal(words[0])), hexadecimal(words[4]));
        let map = Mmap { pid, start, file_offset, path: path.as_bytes(), ..Mmap::default() };
        runtimes.notice_map(&map, Timestamp(0), || File::open(path).ok());
    }
    runtimes
}

/// Each thread of a stopped process, with its stack pointer and its program counter.
fn threads_of(pid: Pid) -> Option<Vec<(Tid, VirtAddr, VirtAddr)>> {
    let thread = |entry: fs::DirEntry| {
        let state = fs::read_to_string(entry.path().join("syscall")).ok()?;
        let mut last = state
            .split_whitespace()
            .rev()
            .filter(|word| word.starts_with("0x"))
            .map(|word| VirtAddr(hexadecimal(word)));
        let (counter, top) = (last.next()?, last.next()?);
        Some((Tid(entry.file_name().to_str()?.parse().ok()?), top, counter))
    };
    fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().map(thread).collect()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn no_memory_makes_a_reader_panic_or_hang() {
    let rounds = std::env::var("PERFPIPE_FUZZ_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    for known in [".py", ".java", ".js"].into_iter().flat_map(Known::all) {
        let scratch = Scratch::new();
        let mut program = scratch.job("env", &known.build(scratch.folder())).arg("1000").spawn();
        program.await_message("ready");
        let pid = Pid(program.pid() as i32);
        let (runtimes, mut stack) = (runtimes_of(pid), vec![0; 16 << 10]);
        let sample = loop {
            program.signal(Signal::CONT);
            std::thread::sleep(std::time::Duration::from_millis(300));
            program.signal(Signal::STOP);
            program.await_that(|| threads_of(pid).is_some());
            let found =
                threads_of(pid).into_iter().flatten().find_map(|(tid, stack_pointer, program_counter)| {
                    let length =
                        ProcessMemory::of(pid, tid).read(&[(stack_pointer, stack.len())], &mut stack);
                    let sample =
                        Sample { pid, tid, stack_pointer, program_counter, stack: &[], ..Sample::default() };
                    let seen = Observer::new(Arc::clone(&runtimes))
                        .observe(&Sample { stack: &stack[..length], ..sample })?;
                    (seen.runs.iter().flat_map(|run| &run.frames).count() > 2).then_some((sample, length))
                });
            if let Some((sample, length)) = found {
                break Sample { stack: &stack[..length], ..sample };
            }
        };
        let mut observer = Observer::new(Arc::clone(&runtimes));
        for round in 0..rounds {
            let (real, random) = (ProcessMemory::of(pid, sample.tid), fastrand::Rng::with_seed(round).into());
            let memory = Garbled { real, random, rarity: [20, 200, 2000, 20_000][round as usize % 4] };
            if round % 5 == 0 {
                observer = Observer::new(Arc::clone(&runtimes));
            }
            let mut stack = sample.stack.to_vec();
            memory.garble(&mut stack);
            observer.observe_in(&Sample { stack: &stack, ..sample }, &memory);
        }
        program.signal(Signal::CONT);
        program.signal(Signal::TERM);
        program.finish();
    }
}

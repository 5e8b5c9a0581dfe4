//! Compares two unwinders, sample by sample: ours must go at least as deep, and agree where both have frames.

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Context, Result, ensure};

/// The fields of `script` that [`Stacks`] reads.
pub const FIELDS: &str = "--ns -F tid,time,ip,dso";

/// Each sample's frames from the leaf outward, by its thread and time. An inlined function repeats the frame of
/// its host.
pub struct Stacks(HashMap<String, Vec<Frame>>);

#[derive(Clone, Copy, PartialEq)]
struct Frame {
    /// All versions of perf agree on this part of an address.
    place_in_page: u64,
    is_in_libc: bool,
    is_in_kernel: bool,
}

const PAGE: u64 = 4096;

fn covers(ours: &[Frame], theirs: &[Frame]) -> bool {
    // perf shows a caller one byte before its return address.
    let is_same = |(ours, theirs): (&Frame, &Frame)| {
        [theirs.place_in_page, (theirs.place_in_page + 1) % PAGE].contains(&ours.place_in_page)
    };
    ours.len() >= theirs.len() && ours.iter().zip(theirs).all(is_same)
}

/// perf 6.1 may leave the C library by the frame pointer, which the library does not keep, and so skip one caller.
/// The tests show on a known chain that the caller is real. Only a sample that fell in the library is excused.
fn without_caller_of_libc(frames: &[Frame]) -> Option<Vec<Frame>> {
    let caller = frames.iter().position(|frame| !frame.is_in_kernel && !frame.is_in_libc)?;
    frames[..caller].last().filter(|frame| frame.is_in_libc)?;
    let is_caller = |frame: &&Frame| frame.place_in_page == frames[caller].place_in_page;
    Some(frames[..caller].iter().chain(frames[caller..].iter().skip_while(is_caller)).copied().collect())
}

/// Whether a sample of `script -F ip,sym,dso` ends where its thread began. A program's own first function has
/// no name if it is stripped, so the one that it calls counts. A thread that has given up its memory to exit has
/// only the kernel's frames.
pub fn reaches_root(sample: &str) -> bool {
    const FIRST: [&str; 5] = ["_start", "_dl_start_user", "clone", "clone3", "__clone3"];
    const SECOND: [&str; 3] = ["__libc_start_main", "start_thread", "_dl_start"];
    let mut outermost = sample.lines().rev().filter(|line| line.starts_with('\t'));
    let is_named = |frame: Option<&str>, names: &[&str]| {
        let name = frame.and_then(|frame| frame.split_whitespace().nth(1)?.split('@').next());
        name.is_some_and(|name| names.contains(&name))
    };
    let (first, second) = (outermost.next(), outermost.next());
    is_named(first, &FIRST)
        || is_named(second, &SECOND)
        || (first.is_some_and(|frame| frame.ends_with("([kernel.kallsyms])")) && sample.contains(" do_exit "))
}

impl Stacks {
    /// The samples that two events took of one thread in one interrupt, under the same keys. They follow one
    /// another, and have the same leaf and the same `registers`: lines of `script -F tid,time,event,uregs`.
    pub fn twins(self, registers: &str, one: &str, other: &str) -> (Stacks, Stacks) {
        let (mut ones, mut others, mut latest) = (HashMap::new(), HashMap::new(), HashMap::new());
        for line in registers.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let Some((key @ &[tid, _, event], values)) = words.split_first_chunk() else { continue };
            let (key, values) = (key.join(" "), values.to_vec());
            let Some(frames) = self.0.get(&key) else { continue };
            if let Some((event_before, values_before, frames_before)) =
                latest.insert(tid, (event, values.clone(), frames))
                && (values_before, frames_before.first()) == (values, frames.first())
                && [(one, other), (other, one)].contains(&(event, event_before))
            {
                let (first, second) =
                    if event == one { (frames, frames_before) } else { (frames_before, frames) };
                ones.insert(key.clone(), first.clone());
                others.insert(key, second.clone());
                latest.remove(tid);
            }
        }
        (Stacks(ones), Stacks(others))
    }

    /// A stack ends before its first frame in no binary, which perf adds where its unwinder fails.
    pub fn read(text: impl BufRead) -> Result<Stacks> {
        let (mut samples, mut has_ended) = (Vec::<(String, Vec<Frame>)>::new(), false);
        for line in text.lines() {
            let line = line?;
            if let (Some(frame), Some((_, frames))) = (line.strip_prefix('\t'), samples.last_mut()) {
                has_ended |=
                    ["([unknown])", "([stack])", "([heap])", "(//anon)"].iter().any(|no| frame.ends_with(no));
                let address =
                    frame.split_whitespace().next().and_then(|word| u64::from_str_radix(word, 16).ok());
                let address = address.with_context(|| format!("this is no frame: {frame}"))?;
                let frame = Frame {
                    place_in_page: address % PAGE,
                    is_in_libc: frame.contains("/libc.so"),
                    is_in_kernel: address >> 63 == 1,
                };
                frames.extend((!has_ended).then_some(frame));
            } else if !line.trim().is_empty() {
                samples.push((line.split_whitespace().collect::<Vec<_>>().join(" "), Vec::new()));
                has_ended = false;
            }
        }
        Ok(Stacks(samples.into_iter().collect()))
    }

    pub fn frames(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Fails if more than `tolerance`, a share of the samples, have a shorter or another stack than the peer's.
    pub fn expect_to_cover(&self, peer: &Stacks, tolerance: f64) -> Result<()> {
        ensure!(peer.frames() > peer.0.len(), "the peer has no callers, so nothing can be compared");
        ensure!(self.0.len() == peer.0.len(), "{} samples for the peer's {}", self.0.len(), peer.0.len());
        let is_wrong = |(sample, theirs): &(&String, &Vec<Frame>)| {
            !self.0.get(*sample).is_some_and(|ours| {
                covers(ours, theirs) || without_caller_of_libc(ours).is_some_and(|ours| covers(&ours, theirs))
            })
        };
        let mut wrong: Vec<_> = peer.0.iter().filter(is_wrong).map(|(sample, _)| sample.as_str()).collect();
        wrong.sort_unstable();
        ensure!(
            wrong.len() as f64 <= tolerance * peer.0.len() as f64,
            "{} of {} stacks are shorter than the peer's or differ, such as those of {}",
            wrong.len(),
            peer.0.len(),
            wrong[..wrong.len().min(5)].join(", ")
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Stacks;

    const PEER: &str = "7 1.5:\n\t1040 (/app)\n\t1100 (/app)\n\tffffffffffffffff ([unknown])\n\n";

    fn covers(ours: &str) -> bool {
        let read = |text: &str| Stacks::read(text.as_bytes()).unwrap();
        read(ours).expect_to_cover(&read(PEER), 0.0).is_ok()
    }

    #[test]
    fn a_stack_may_be_deeper_than_the_peers_and_nothing_else() {
        assert!(covers("  7  1.5:\n\t1040 (/app)\n\t1101 (/app)\n\t1200 (/app)\n"));
        assert!(!covers("7 1.5:\n\t1040 (/app)\n"));
        assert!(!covers("7 1.5:\n\t1040 (/app)\n\t1180 (/app)\n\t1200 (/app)\n"));
        assert!(!covers(&PEER.replace("1.5", "1.6")));
    }

    #[test]
    fn the_peer_may_lack_one_caller_of_the_c_library() {
        let called_from =
            |callers: &str| format!("7 1.5:\n\t1040 (/lib/libc.so.6)\n{callers}\t1100 (/app)\n");
        assert!(covers(&called_from("\t1180 (inlined)\n\t1180 (/app)\n")));
        assert!(!covers(&called_from("\t1180 (/app)\n\t1190 (/app)\n")));
        // A function that the library calls back has no such excuse.
        let (ours, perfs) = (called_from("\t1180 (/app)\n"), called_from(""));
        let read = |text: &str| Stacks::read(text.replace(":\n", ":\n\t1010 (/app)\n").as_bytes()).unwrap();
        assert!(read(&ours).expect_to_cover(&read(&perfs), 0.0).is_err());
    }

    #[test]
    fn a_root_is_known_by_its_name_or_by_what_it_calls() {
        let ends_in =
            |frames: [&str; 2]| super::reaches_root(&format!("7\n\t1 {}\n\t2 {}", frames[0], frames[1]));
        assert!(ends_in(["__libc_start_main@@GLIBC_2.34 (/lib/libc.so.6)", "[unknown] (/app)"]));
        assert!(ends_in(["start_thread (/lib/libc.so.6)", "clone3 (/lib/libc.so.6)"]));
        assert!(!ends_in(["main (/app)", "__libc_start_main (/lib/libc.so.6)"]));
        assert!(!ends_in(["do_execve ([kernel.kallsyms])", "entry ([kernel.kallsyms])"]));
    }
}

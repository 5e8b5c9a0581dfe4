//! Compares two unwinders, sample by sample: ours must go at least as deep, and agree where both have frames.

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Context, Result, ensure};

/// The fields of `script` that [`Stacks`] reads.
pub const FIELDS: &str = "--ns -F tid,time,ip,dso";

/// Each sample's frames from the leaf outward, by its thread and time. An inlined function repeats the frame of
/// its host.
pub struct Stacks(HashMap<String, Vec<Frame>>);

#[derive(Clone, Copy)]
struct Frame {
    /// All versions of perf agree on this part of an address.
    place_in_page: u64,
    is_in_libc: bool,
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
fn without_caller_of_libc(frames: &[Frame]) -> Option<Vec<Frame>> {
    let caller = frames.windows(2).position(|pair| pair[0].is_in_libc && !pair[1].is_in_libc)? + 1;
    let is_caller = |frame: &&Frame| frame.place_in_page == frames[caller].place_in_page;
    Some(frames[..caller].iter().chain(frames[caller..].iter().skip_while(is_caller)).copied().collect())
}

impl Stacks {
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
                let frame = Frame { place_in_page: address % PAGE, is_in_libc: frame.contains("/libc.so") };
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
    }
}

//! Feeds any bytes to each parser. A refusal is fine. A panic, a hang or a huge allocation is a fault.
//!
//! cargo-fuzz steers by coverage for minutes. The tests here damage the same seeds at random, for a moment.

mod targets;

use perfpipe_tests::Scratch;
use targets::{events, jit, procfs, profile, recording, tracepoints, unwinder};

/// A parser, and the way to fuzz it.
pub struct Target {
    /// As `cargo xtask fuzz` takes it.
    pub name: &'static str,
    /// Sound inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Gives whether the parser made anything of the input.
    pub feed: fn(&[u8], &Scratch) -> bool,
}

/// Every parser that reads what others wrote.
pub const TARGETS: [Target; 9] = [
    Target { name: "perf-data", seeds: recording::seeds, feed: recording::feed },
    Target { name: "aux", seeds: recording::hardware_trace_seeds, feed: recording::feed_hardware_trace },
    Target { name: "tracing-data", seeds: tracepoints::seeds, feed: tracepoints::feed },
    Target { name: "profile", seeds: profile::seeds, feed: profile::feed },
    Target { name: "events", seeds: events::seeds, feed: events::feed },
    Target { name: "proc", seeds: procfs::seeds, feed: procfs::feed },
    Target { name: "perf-map", seeds: jit::map_seeds, feed: jit::feed_map },
    Target { name: "jitdump", seeds: jit::dump_seeds, feed: jit::feed_dump },
    Target { name: "unwinder", seeds: unwinder::seeds, feed: unwinder::feed },
];

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const INPUTS_PER_TARGET: usize = 60;

    fn damaged(seed: &[u8], random: &mut Rng) -> Vec<u8> {
        let mut bytes = seed.to_vec();
        for _ in 0..random.u32(1..4) {
            let (at, any) = (random.usize(..=bytes.len()), random.u8(..));
            let span = at..bytes.len().min(at + random.usize(1..=8));
            match random.u32(..8) {
                0 => drop(bytes.drain(span)),
                1 => drop(bytes.splice(at..at, seed[random.usize(..seed.len())..].iter().copied().take(32))),
                _ => bytes[span].fill(random.choice([0, 0xff, b'9', any]).unwrap()),
            }
        }
        bytes
    }

    #[test]
    fn every_parser_takes_its_seeds_and_survives_damage_to_them() {
        for Target { name, seeds, feed } in &TARGETS {
            let (seeds, scratch, mut random) = (seeds(), Scratch::new(), Rng::with_seed(1));
            let taken = seeds.iter().filter(|seed| feed(seed, &scratch)).count();
            assert!(2 * taken >= seeds.len(), "{name} takes {taken} of its {} seeds", seeds.len());
            for seed in seeds.iter().cycle().take(INPUTS_PER_TARGET) {
                feed(&damaged(seed, &mut random), &scratch);
            }
        }
    }
}

//! The page's stacks and their times, in blocks that are deflated and in base64. `data.js` reads them.
//!
//! A block is three streams of LEB128 numbers, after the lengths of the first two.
//!
//! - For each stack: how many frames it shares with the one before, how many follow, and a bit for each of the
//!   following that differs from the one before: its event, side, thread, own frame, kind, samples and mean period.
//!   Then come those that differ, and what the mean leaves of the period.
//! - For each frame that follows: its place among the frames that have followed its caller in this block. If it is
//!   the first time, that is their number, and its site comes next.
//! - With a timeline, for each stack until its samples are used up: the ticks since its last spell, and unless its
//!   spells are even, their samples and their period. No samples mean one wait that spans ticks, and the nanoseconds
//!   from the tick to its start follow.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use foldhash::HashMap;
use perfpipe_profile::{Spell, Weight, sum};
use prost::encoding::encode_varint;

use super::Row;
use super::timeline::Timeline;

/// Stacks that are alike, which the page takes for one.
pub type Alike<'r, 'a> = &'r [Row<'a>];

#[derive(Default)]
pub struct Block {
    pub text: String,
    /// How many entries its times make.
    pub spells: usize,
}

#[derive(Default)]
struct Streams {
    heads: Vec<u8>,
    frames: Vec<u8>,
    times: Vec<u8>,
    /// For each site, or for none at the root, the sites that have followed it, each with its place.
    followers: HashMap<(Option<u32>, u32), u32>,
    follower_counts: HashMap<Option<u32>, u32>,
    spells: usize,
}

pub fn encode(stacks: &[Alike<'_, '_>], timeline: Option<&Timeline>) -> io::Result<Block> {
    let (mut streams, mut previous, mut last_facts, mut spells) =
        (Streams::default(), &[][..], [0; 7], Vec::new());
    for &alike in stacks {
        let (Row { numbers: sites, origin, .. }, weight) =
            (alike[0], sum(alike.iter().map(|row| row.weight)));
        let shared = sites.iter().zip(previous).take_while(|(new, old)| new == old).count();
        (shared..sites.len())
            .for_each(|at| streams.add_frame(at.checked_sub(1).map(|caller| sites[caller]), sites[at]));
        previous = sites;

        spells.clear();
        spells.extend(alike.iter().flat_map(|row| row.spells));
        spells.sort_unstable();
        let is_even = timeline.is_some_and(|timeline| streams.add_spells(&spells, timeline));
        let (kind, mean) =
            (u32::from(origin.is_wait) << 1 | u32::from(is_even), weight.period / weight.samples.max(1));
        let [event, side, thread, own, kind] =
            [origin.event, origin.side, origin.thread, origin.own, kind].map(u64::from);
        let facts = [event, side, thread, own, kind, weight.samples, mean];
        let changed = (0..facts.len()).filter(|&at| facts[at] != last_facts[at]);
        let head = [shared, sites.len() - shared, changed.clone().fold(0, |bits, at| bits | 1 << at)]
            .map(|it| it as u64);
        let numbers = head
            .into_iter()
            .chain(changed.map(|at| facts[at]))
            .chain([weight.period - mean * weight.samples]);
        numbers.for_each(|number| encode_varint(number, &mut streams.heads));
        last_facts = facts;
    }
    let mut lengths = Vec::new();
    [&streams.heads, &streams.frames]
        .iter()
        .for_each(|stream| encode_varint(stream.len() as u64, &mut lengths));
    let text = pack(&[&lengths, &streams.heads, &streams.frames, &streams.times])?;
    Ok(Block { text, spells: streams.spells })
}

/// Deflates the streams as one, and gives text that can neither end a script nor begin a comment.
pub fn pack(streams: &[&[u8]]) -> io::Result<String> {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::new(4));
    for stream in streams {
        deflater.write_all(stream)?;
        // Each stream gets codes of its own.
        deflater.flush()?;
    }
    Ok(STANDARD.encode(deflater.finish()?))
}

impl Streams {
    fn add_frame(&mut self, caller: Option<u32>, site: u32) {
        let mut is_new = false;
        let place = *self.followers.entry((caller, site)).or_insert_with(|| {
            let count = self.follower_counts.entry(caller).or_default();
            (is_new, *count) = (true, *count + 1);
            *count - 1
        });
        [place]
            .into_iter()
            .chain(is_new.then_some(site))
            .for_each(|it| encode_varint(it.into(), &mut self.frames));
    }

    /// Says whether they are even: each is one sample with the same period, and few share a tick.
    fn add_spells(&mut self, spells: &[Spell], timeline: &Timeline) -> bool {
        let is_one = |a: &Spell, b: &Spell| {
            timeline.tick_of(a.start) == timeline.tick_of(b.start)
                && !timeline.spans_ticks(a)
                && !timeline.spans_ticks(b)
        };
        let is_even = spells.iter().all(|spell| !spell.is_wait && spell.period == spells[0].period)
            && spells.len() <= 2 * spells.chunk_by(is_one).count();
        let mut last = 0;
        for run in spells.chunk_by(|a, b| !is_even && is_one(a, b)) {
            let tick = timeline.tick_of(run[0].start);
            let Weight { period, samples } =
                sum(run.iter().map(|spell| Weight { period: spell.period, samples: 1 }));
            let numbers: &[u64] = match timeline.spans_ticks(&run[0]) {
                _ if is_even => &[tick - last],
                true => &[tick - last, 0, period, timeline.since_tick(run[0].start)],
                false => &[tick - last, samples, period],
            };
            numbers.iter().for_each(|&number| encode_varint(number, &mut self.times));
            (last, self.spells) = (tick, self.spells + 1);
        }
        is_even
    }
}

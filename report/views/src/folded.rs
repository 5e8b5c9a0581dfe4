//! Folded stacks, the input of flame graph tools: `comm;root;…;leaf weight`, sorted.
//!
//! Lines are sorted as lists of numbers, not as text. Each name is two words, `name;` and `name `, and
//! words are numbered in the order of their bytes. The lines are cut into ranges at sampled points, and
//! each range is sorted and formatted by one worker.

use std::io::{self, Write};

use perfpipe_common::EventIndex;
use perfpipe_engine::workers::{Workers, share_out, write_in_order};
use perfpipe_profile::folded::{frame_name, without_separators};
use perfpipe_profile::{Bucket, Profile, Stack};

use super::classes::Classes;

/// A range of this many lines is sorted within a core's own cache.
const LINES_PER_RANGE: usize = 4096;
/// A few lines can be very long, and are still worth sharing out.
const FEWEST_RANGES: usize = 64;
const SAMPLES_PER_RANGE: usize = 8;

/// What the number on each line is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FoldedWeight {
    /// The sum of the samples' periods
    #[default]
    Period,
    /// The number of samples
    Samples,
}

/// The words of a profile's lines.
struct Words {
    /// For each frame and then each context: the word within a line, and the word that ends one.
    numbers: Vec<u32>,
    texts: Vec<String>,
    frames: usize,
}

/// Lines as numbers: for each, its length, the two halves of its weight, and its words.
type Packed = Vec<u32>;

/// Writes the stacks of one event.
pub fn write(
    profile: &Profile,
    event: EventIndex,
    weight: FoldedWeight,
    workers: Workers,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let words = Words::new(profile);
    let cuts = choose_cuts(profile, &words);
    let mut states = workers.states(|| (vec![Packed::new(); cuts.len() + 1], Vec::new()));
    share_out(&mut states, &profile.buckets, |(ranges, line), bucket| {
        for stack in bucket.stacks.iter().filter(|stack| profile.context(stack.context).event == event) {
            words.spell(bucket, stack, line);
            let amount =
                if weight == FoldedWeight::Samples { stack.weight.samples } else { stack.weight.period };
            let range = &mut ranges[cuts.partition_point(|cut| cut <= line)];
            range.extend([line.len() as u32, (amount >> 32) as u32, amount as u32]);
            range.extend_from_slice(line);
        }
    });

    write_in_order(&mut workers.states(|| ()), 0..cuts.len() + 1, out, |(), range, text| {
        let mut lines: Vec<(&[u32], u64)> = states.iter().flat_map(|state| unpack(&state.0[range])).collect();
        lines.sort_unstable_by_key(|(line, _)| *line);
        for alike in lines.chunk_by(|a, b| a.0 == b.0) {
            alike[0].0.iter().for_each(|&word| text.extend_from_slice(words.texts[word as usize].as_bytes()));
            let amount = alike.iter().fold(0_u64, |sum, (_, amount)| sum.saturating_add(*amount));
            text.extend_from_slice(itoa::Buffer::new().format(amount).as_bytes());
            text.push(b'\n');
        }
    })
}

fn choose_cuts(profile: &Profile, words: &Words) -> Vec<Vec<u32>> {
    let count: usize = profile.buckets.iter().map(|bucket| bucket.stacks.len()).sum();
    let step = (count / FEWEST_RANGES).clamp(SAMPLES_PER_RANGE, LINES_PER_RANGE) / SAMPLES_PER_RANGE;
    let stacks = profile
        .buckets
        .iter()
        .flat_map(|bucket| bucket.stacks.iter().step_by(step).map(move |stack| (bucket, stack)));
    let spell = |(bucket, stack)| {
        let mut line = Vec::new();
        words.spell(bucket, stack, &mut line);
        line
    };
    let mut samples: Vec<Vec<u32>> = stacks.map(spell).collect();
    samples.sort_unstable();
    samples.into_iter().step_by(SAMPLES_PER_RANGE).skip(1).collect()
}

fn unpack(mut packed: &[u32]) -> impl Iterator<Item = (&[u32], u64)> {
    std::iter::from_fn(move || {
        let ([length, high, low], rest) = packed.split_first_chunk()?;
        let line;
        (line, packed) = rest.split_at(*length as usize);
        Some((line, u64::from(*high) << 32 | u64::from(*low)))
    })
}

impl Words {
    fn new(profile: &Profile) -> Words {
        let frames = profile.frames.iter().map(|frame| frame_name(profile, frame));
        let names = frames.chain(profile.contexts.iter().map(|context| context.comm.clone()));
        let spellings =
            names.map(|name| without_separators(&name)).flat_map(|name| [format!("{name};"), name + " "]);
        let mut spellings: Vec<String> = spellings.collect();
        if profile.modules.is_empty() {
            // Stacks that were read without a command get none.
            spellings.iter_mut().filter(|word| *word == ";").for_each(String::clear);
        }
        let Classes { of, examples } = Classes::new(spellings.iter());
        let texts =
            examples.into_iter().map(|example| std::mem::take(&mut spellings[example as usize])).collect();
        Words { numbers: of, texts, frames: profile.frames.len() }
    }

    #[inline]
    fn spell(&self, bucket: &Bucket, stack: &Stack, line: &mut Vec<u32>) {
        let (leaf, callers) = bucket.chain(stack).split_first().unwrap_or((&stack.leaf, &[]));
        line.clear();
        line.push(self.numbers[2 * (self.frames + stack.context.0 as usize)]);
        line.extend(callers.iter().rev().map(|frame| self.numbers[2 * frame.0 as usize]));
        line.push(self.numbers[2 * leaf.0 as usize + 1]);
    }
}

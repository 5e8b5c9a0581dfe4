//! Folded stacks, the input of flame graph tools: `comm;root;…;leaf weight`, sorted.
//!
//! Lines are sorted as lists of numbers, not as text. Each name is two words, `name;` and `name `, and
//! words are numbered in the order of their bytes. The lines are cut into ranges at sampled points, and
//! each range is sorted and formatted by one worker.

use std::io::{self, Write};

use perfpipe_common::EventIndex;
use perfpipe_engine::FrameId;
use perfpipe_engine::workers::{Workers, share_out, write_in_order};
use perfpipe_profile::folded::{frame_name, without_separators};
use perfpipe_profile::{ContextId, Profile, Stack};
use prefetch_index::prefetch_index;

use super::classes::Classes;
use super::leads::Leads;

/// A range of this many lines is sorted within a core's own cache.
const LINES_PER_RANGE: usize = 4096;
/// Many workers get shorter ranges, since each holds the text of one.
const FEW_WORKERS: usize = 8;
/// So many make text faster than a disk takes it.
const MOST_WORKERS: usize = 16;
/// A few lines can be very long, and are still worth sharing out.
const FEWEST_RANGES: usize = 64;
const SAMPLES_PER_RANGE: usize = 8;
/// The frames of a range lie all over memory, and are fetched so many lines ahead.
const LOOKAHEAD: usize = 12;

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
    numbers: Vec<Word>,
    texts: Vec<String>,
    frames: usize,
}

/// A word's number with its highest byte first, so that whole lines compare as bytes do.
type Word = [u8; 4];

#[derive(Clone, Copy)]
struct Line<'a> {
    context: ContextId,
    leaf: FrameId,
    callers: &'a [FrameId],
    amount: u64,
}

impl<'a> Line<'a> {
    fn of((stack, chain): (&'a Stack, &'a [FrameId]), weight: FoldedWeight) -> Line<'a> {
        let (&leaf, callers) = chain.split_first().unwrap_or((&stack.leaf, &[]));
        let amount = if weight == FoldedWeight::Samples { stack.weight.samples } else { stack.weight.period };
        Line { context: stack.context, leaf, callers, amount }
    }
}

/// Writes the stacks of one event.
pub fn write(
    profile: &Profile,
    event: EventIndex,
    weight: FoldedWeight,
    workers: Workers,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let (words, workers) = (Words::new(profile), workers.at_most(MOST_WORKERS));
    let cuts = choose_cuts(profile, &words, workers);
    let cuts = Vec::from_iter(cuts.iter().map(|cut| (words.lead(cut), cut.as_flattened())));
    let mut states = workers.states(|| (vec![Vec::new(); cuts.len() + 1], Vec::new()));
    share_out(&mut states, &profile.buckets, |(ranges, spelled), bucket| {
        for stack in bucket.stacks.iter().filter(|stack| profile.context(stack.context).event == event) {
            let line = Line::of((stack, bucket.chain(stack)), weight);
            spelled.clear();
            words.spell(&line, spelled);
            let own = (words.lead(spelled), spelled.as_flattened());
            ranges[cuts.partition_point(|cut| *cut <= own)].push(line);
        }
    });

    write_in_order(&mut workers.states(Vec::new), 0..cuts.len() + 1, out, |spelled, range, text| {
        spelled.clear();
        let mut lines = Vec::new();
        for own in states.iter().map(|state| &state.0[range]) {
            for (position, line) in own.iter().enumerate() {
                if let Some(Line { callers, .. }) = own.get(position + LOOKAHEAD) {
                    [0, callers.len()].into_iter().for_each(|at| prefetch_index(callers, at));
                }
                let start = spelled.len();
                words.spell(line, spelled);
                lines.push((start..spelled.len(), line.amount));
            }
        }
        // All that lies between two cuts starts with what those have in common.
        let bounds = range.checked_sub(1).and_then(|before| cuts.get(before..=range));
        let common =
            bounds.map_or(0, |cuts| cuts[0].1.iter().zip(cuts[1].1).take_while(|(a, b)| a == b).count());
        let line = |at: usize| (&spelled[lines[at].0.clone()], lines[at].1);
        let lead = |at| words.lead(&line(at).0[common / size_of::<Word>()..]);
        let mut sorted = Vec::with_capacity(lines.len());
        for tie in Leads::new(lines.len(), lead, Workers::ONE).ties() {
            let start = sorted.len();
            sorted.extend(tie.map(line));
            sorted[start..].sort_unstable_by_key(|(line, _)| line.as_flattened());
        }
        words.print(&sorted, text);
    })
}

fn choose_cuts(profile: &Profile, words: &Words, workers: Workers) -> Vec<Vec<Word>> {
    let count = profile.stack_count();
    let longest = LINES_PER_RANGE / workers.count().div_ceil(FEW_WORKERS).pow(2);
    let step = (count / FEWEST_RANGES).clamp(SAMPLES_PER_RANGE, longest) / SAMPLES_PER_RANGE;
    let spell = |stack| {
        let mut spelled = Vec::new();
        words.spell(&Line::of(stack, FoldedWeight::Samples), &mut spelled);
        spelled
    };
    let mut samples = Vec::from_iter(profile.stacks().step_by(step).map(spell));
    samples.sort_unstable();
    samples.into_iter().step_by(SAMPLES_PER_RANGE).skip(1).collect()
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
        Words { numbers: of.into_iter().map(u32::to_be_bytes).collect(), texts, frames: profile.frames.len() }
    }

    #[inline]
    fn spell(&self, line: &Line<'_>, spelled: &mut Vec<Word>) {
        spelled.push(self.numbers[2 * (self.frames + line.context.0 as usize)]);
        spelled.extend(line.callers.iter().rev().map(|frame| self.numbers[2 * frame.0 as usize]));
        spelled.push(self.numbers[2 * line.leaf.0 as usize + 1]);
    }

    /// As many of the first words as fit in one number.
    #[inline]
    fn lead(&self, line: &[Word]) -> u128 {
        let bits = (usize::BITS - self.texts.len().leading_zeros()).max(1);
        let places = std::iter::successors(u128::BITS.checked_sub(bits), |place| place.checked_sub(bits));
        line.iter()
            .zip(places)
            .fold(0, |lead, (&word, place)| lead | u128::from(u32::from_be_bytes(word)) << place)
    }

    /// Sorted lines share most words with the one before, and those are copied in one piece.
    fn print(&self, lines: &[(&[Word], u64)], text: &mut Vec<u8>) {
        // The line before, where it starts, and the length of its text up to each word's end.
        let (mut before, mut start, mut ends): (&[Word], _, Vec<usize>) = (&[], text.len(), Vec::new());
        for alike in lines.chunk_by(|a, b| a.0.as_flattened() == b.0.as_flattened()) {
            let line = alike[0].0;
            ends.truncate(before.iter().zip(line).take_while(|(a, b)| a == b).count());
            let shared = start..start + ends.last().unwrap_or(&0);
            (before, start) = (line, text.len());
            text.extend_from_within(shared);
            for &word in &line[ends.len()..] {
                text.extend_from_slice(self.texts[u32::from_be_bytes(word) as usize].as_bytes());
                ends.push(text.len() - start);
            }
            let amount = alike.iter().fold(0_u64, |sum, (_, amount)| sum.saturating_add(*amount));
            text.extend_from_slice(itoa::Buffer::new().format(amount).as_bytes());
            text.push(b'\n');
        }
    }
}

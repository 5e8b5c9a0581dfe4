//! Decodes stretches on every core, and follows them on one.
//!
//! Trace is followed in pieces of a fixed size, always from the lane that is furthest behind. Workers only
//! decode pieces ahead of time, so the output does not depend on how many there are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use foldhash::HashMap;
use perfpipe_common::Cpu;
use perfpipe_coresight::{CallStacks, Decoder, Follower, Owner, Step, Wishes};
use perfpipe_engine::model::Moment;
use perfpipe_engine::workers::{States, Workers, share_out};

use super::Itrace;
use super::gaps::Gaps;
use super::memory::{Images, Memory};
use super::samples::{Layout, Sampler};
use super::stream::Stream;
use super::survey::{Stretch, Survey};

const PIECE_SIZE: usize = 4096;
/// Short stretches are decoded so many bytes at a time.
const BYTES_PER_WORKER: usize = 128 << 10;
/// How many steps may wait in all, at 24 bytes each. Stretches that would need more are decoded one by one.
const MOST_STEPS: usize = 16 << 20;
/// The one that is needed next decodes no further ahead than the others are known to get.
const FEWEST_STEPS: usize = 64 << 10;

/// A stretch that is being decoded.
#[derive(Default)]
struct Decoding<'a> {
    decoder: Option<Decoder<'a, Memory<'a>>>,
    fed: usize,
    pieces: VecDeque<Vec<Step>>,
    steps: usize,
}

struct Decoders<'a> {
    survey: &'a Survey,
    workers: States<Memory<'a>>,
    begun: BTreeMap<usize, Decoding<'a>>,
    has_begun: Vec<bool>,
    /// All stretches before this one have begun.
    next: usize,
}

pub fn run<'a>(
    survey: &'a Survey,
    layout: &'a Layout,
    options: &'a Itrace,
    images: &'a Images<'a>,
    workers: Workers,
    stream: &'a mut Stream<'_>,
) -> Gaps {
    let memory = || Memory::new(images, survey.has_own_times);
    let mut decoders = Decoders {
        survey,
        workers: workers.states(memory),
        begun: BTreeMap::new(),
        has_begun: vec![false; survey.stretches.len()],
        next: 0,
    };
    let mut sampler = Sampler {
        layout,
        options,
        images,
        memory: memory(),
        stream,
        cpu: Cpu(0),
        owner: Owner::default(),
        guest_threads: HashMap::default(),
        calls: CallStacks::default(),
        gaps: Gaps::default(),
    };
    let wishes = Wishes {
        period: options.period,
        branches: options.branches,
        history: options.history,
        ranges: options.callers > 0,
        has_timestamps: survey.has_timestamps,
    };
    let mut lanes: Vec<_> = survey
        .lanes
        .iter()
        .map(|lane| (&lane[..], Follower::new(survey.stretches[lane[0]].unit.registers, wishes)))
        .collect();
    let turn = |lane: usize, (stretches, follower): &(&[usize], Follower)| {
        let span = survey.stretches[*stretches.first()?].span;
        let moment =
            if survey.has_own_times { span.start.max(Moment::end_of(follower.now())) } else { span.end };
        Some(Reverse((moment, stretches[0], lane)))
    };
    let mut turns: BinaryHeap<_> =
        lanes.iter().enumerate().filter_map(|(number, lane)| turn(number, lane)).collect();
    while let Some(Reverse((moment, number, lane))) = turns.pop().filter(|_| !sampler.stream.is_closed) {
        let ((stretches, follower), stretch) = (&mut lanes[lane], &survey.stretches[number]);
        sampler.stream.advance(moment);
        sampler.memory.enter(stretch.span);
        sampler.cpu = stretch.unit.cpu;
        let (mut steps, is_last) = decoders.piece(number);
        if is_last && survey.has_timestamps && stretch.is_raw {
            sampler.gaps.cut_instructions += follower.cut_last_packet(&mut steps);
        }
        follower.follow(&steps, &mut sampler);
        if is_last {
            *stretches = &stretches[1..];
            follower.end_stretch(stretches.is_empty(), &mut sampler);
            if let Some(&next) = stretches.first() {
                // A thread may go on on another CPU, which as in perf is that of the branch between them.
                sampler.cpu = survey.stretches[next].unit.cpu;
                follower.leave_stretch(&mut sampler);
            }
        }
        turns.extend(turn(lane, &lanes[lane]));
    }
    sampler.gaps
}

impl Decoders<'_> {
    /// The next steps of a stretch, and whether they are its last.
    fn piece(&mut self, number: usize) -> (Vec<Step>, bool) {
        if self.begun.get(&number).is_none_or(|decoding| decoding.pieces.is_empty()) {
            self.decode_from(number);
        }
        let decoding = self.begun.entry(number).or_default();
        let steps = decoding.pieces.pop_front().unwrap_or_default();
        decoding.steps -= steps.len();
        let is_last = decoding.pieces.is_empty() && decoding.fed == self.survey.stretches[number].bytes.len();
        if is_last {
            self.begun.remove(&number);
        }
        (steps, is_last)
    }

    fn decode_from(&mut self, needed: usize) {
        let (stretches, workers) = (&self.survey.stretches, self.workers.len());
        self.begin(needed);
        let left =
            |(&number, decoding): (&usize, &Decoding<'_>)| stretches[number].bytes.len() - decoding.fed;
        let mut bytes: usize = self.begun.iter().map(left).sum();
        let mut unfinished = self.begun.iter().filter(|&decoding| left(decoding) > 0).count();
        let room = MOST_STEPS.saturating_sub(self.begun.values().map(|decoding| decoding.steps).sum());
        while self.next < stretches.len()
            && room > MOST_STEPS / 2
            && (unfinished < workers || bytes < workers * BYTES_PER_WORKER)
        {
            if self.begin(self.next) {
                (bytes, unfinished) = (bytes + stretches[self.next].bytes.len(), unfinished + 1);
            }
            self.next += 1;
        }
        // Alone, it gains nothing by running ahead.
        let share = if workers.min(unfinished) == 1 { 0 } else { room / unfinished };
        let jobs: Vec<_> = self
            .begun
            .iter_mut()
            .filter(|(number, decoding)| decoding.fed < stretches[**number].bytes.len())
            .collect();
        share_out(&mut self.workers, jobs, |memory, (&number, decoding)| {
            let most = decoding.steps + if number == needed { share.max(FEWEST_STEPS) } else { share };
            decoding.advance(&stretches[number], self.survey, most, memory);
        });
    }

    /// Whether it had not begun before.
    fn begin(&mut self, number: usize) -> bool {
        let is_new = !std::mem::replace(&mut self.has_begun[number], true);
        self.begun.extend(is_new.then(|| (number, Decoding::default())));
        is_new
    }
}

impl<'a> Decoding<'a> {
    fn advance(&mut self, stretch: &'a Stretch, survey: &Survey, most_steps: usize, memory: &mut Memory<'a>) {
        memory.enter(stretch.span);
        while self.steps < most_steps && self.fed < stretch.bytes.len() {
            if self.fed == 0 {
                // The survey has made one for each unit.
                self.decoder = Decoder::new(&stretch.bytes, stretch.unit.registers, survey.conversion).ok();
            }
            // The last byte is a piece of its own, for `cut_last_packet`.
            let length = (stretch.bytes.len() - 1 - self.fed).clamp(1, PIECE_SIZE);
            let mut steps = Vec::with_capacity(2 * length);
            self.decoder.iter_mut().for_each(|decoder| decoder.feed(length, memory, &mut steps));
            (self.fed, self.steps) = (self.fed + length, self.steps + steps.len());
            self.pieces.push_back(steps);
        }
        self.decoder.take_if(|_| self.fed == stretch.bytes.len());
    }
}

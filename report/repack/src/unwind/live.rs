//! The unwind stage as record's child: it answers each round of samples with their callchains.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Mutex;

use anyhow::{Context, Result};
use foldhash::HashMap;
use perfpipe_common::records::Observation;
use perfpipe_common::unwinding::{Anchor, Answer, GREETING, Look, MOST_FRAMES, Question};
use perfpipe_common::{Encoder, Section, Tid, Timestamp};
use perfpipe_engine::workers::lock;
use perfpipe_engine::{ChunkNumber, Hit, Lender, Resolver, StackEnd, Visit, Visitor};
use perfpipe_unwind::{OuterFrames, Stack};

use super::chain;

/// One question's work.
struct Round<'a> {
    looks: &'a [Look],
    whole_stacks: HashMap<(Tid, Timestamp), &'a [u8]>,
    /// For each block.
    results: Mutex<Vec<Unwound>>,
}

/// What a block of samples gave.
#[derive(Default)]
struct Unwound {
    chains: Vec<u8>,
    wanted: Vec<(Timestamp, Anchor)>,
    /// For the next sample.
    observation: Option<Observation>,
}

/// Answers questions until record hangs up.
pub fn serve() -> Result<()> {
    // With huge pages, every table that is barely used would count in full.
    _ = rustix::thread::disable_transparent_huge_pages(true);
    let shared = Section::map(io::stdin().as_fd().try_clone_to_owned()?.into());
    let shared = shared.context("standard input is not the memory of `perfpipe record`")?;
    let mut socket = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.write_all(GREETING)?;
    let (mut unwinder, mut looks) = (None, Vec::new());
    loop {
        let question = match Question::receive(&socket) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            question => question?,
        };
        looks.retain(|look: &Look| !question.ended.contains(&look.anchor));
        looks.extend(question.looks);
        unwinder.take_if(|_| question.starts_over);
        let unwinder = unwinder.get_or_insert_with(|| Lender::new(&question.records));
        let block = |range: &Range<u64>| shared.bytes().get(range.start as usize..range.end as usize);
        let blocks: Option<Vec<&[u8]>> = question.blocks.iter().map(block).collect();
        let blocks = blocks.context("a block lies outside the shared memory")?;
        let whole_stacks =
            question.whole_stacks.iter().map(|stack| ((stack.tid, stack.time), &stack.bytes[..])).collect();
        let round = Round {
            looks: &looks,
            whole_stacks,
            results: Mutex::new(blocks.iter().map(|_| Unwound::default()).collect()),
        };
        unwinder.fold(&question.records, &blocks, &round)?;
        answer(std::mem::take(&mut lock(&round.results))).send(&socket)?;
    }
}

impl Visitor for Round<'_> {
    type State = (Unwound, Vec<u8>);

    fn visit(&self, (result, words): &mut Self::State, mut visit: Visit<'_, '_>) {
        words.clear();
        let observation = std::mem::replace(&mut result.observation, Observation::of(visit.record));
        visit.whole_sample(|hit, resolver| {
            resolver.weave(observation);
            let wanted = unwind(resolver, hit, self, words);
            result.wanted.extend(wanted.map(|anchor| (hit.moment.time, anchor)));
        });
        Encoder::native(&mut result.chains).u64(words.len() as u64 / 8).bytes(words);
    }

    fn settle(
        &self,
        (result, _): &mut Self::State,
        _: &mut Resolver<'_>,
        block: Option<ChunkNumber>,
    ) -> Result<()> {
        block.inspect(|block| lock(&self.results)[block.0] = std::mem::take(result));
        Ok(())
    }
}

fn answer(results: Vec<Unwound>) -> Answer {
    let mut wanted: Vec<_> = results.iter().flat_map(|result| &result.wanted).collect();
    wanted.sort_by_key(|(time, _)| *time);
    let newest: HashMap<Tid, Anchor> = wanted.into_iter().map(|(_, anchor)| (anchor.tid, *anchor)).collect();
    Answer {
        blocks: results.into_iter().map(|result| result.chains).collect(),
        wanted: newest.into_values().collect(),
    }
}

/// Appends the sample's callchain. If that is cut for want of a look, it gives where to look.
fn unwind(
    resolver: &mut Resolver<'_>,
    hit: &Hit<'_>,
    round: &Round<'_>,
    words: &mut Vec<u8>,
) -> Option<Anchor> {
    let tid = hit.thread.tid;
    let own = round.looks.iter().filter(|look| look.anchor.tid == tid);
    let mut outer =
        OuterFrames::new(own.map(|look| Stack { start: look.anchor.address, bytes: &look.bytes }));
    outer.whole = round.whole_stacks.get(&(tid, hit.moment.time)).copied();
    let chosen_depth = Some(hit.attr.sample_max_stack).filter(|depth| (1..MOST_FRAMES).contains(depth));
    let depth = chosen_depth.map_or(usize::MAX, usize::from);
    let end = chain::write(resolver, hit, depth, Some(&mut outer), &mut Encoder::native(words));
    let address = outer
        .wanted()
        .filter(|_| !matches!(end, StackEnd::Whole | StackEnd::TooDeep) && outer.whole.is_none())?;
    Some(Anchor { tid, address })
}

//! `--heap`: turns what the sampler in each process sends into samples of three events.
//!
//! A thread of its own receives the allocations, and holds them for the unwind stage. The main thread enters them in
//! the ledger once they have their callchains. Those of the peak and of the leaks are written at the end.

mod blind_spots;
pub mod preload;
mod receiver;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver as Inbox, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use blind_spots::BlindSpots;
use perfpipe_common::abi::{CpuMode, context};
use perfpipe_common::event_names::HEAP;
use perfpipe_common::records::{RuntimeFrameId, Sample, SampleId, SampleTail};
use perfpipe_common::{
    ByteOrder, Encoder, Event, EventIndex, EventTable, FileOffset, Record, Records, VirtAddr, Words,
};
use perfpipe_heap::{Change, Channel, Ledger, Tallied};
pub use receiver::Entry;
use receiver::{Pending, Receiver};

use crate::executions::Exec;
use crate::notice::Notice;
use crate::readers::{Held, Holder};

/// The main thread's end.
pub struct Heap {
    events: EventTable,
    pending: Arc<Mutex<Pending>>,
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<Channel>>,
    /// Each block has its stored sample.
    ledger: Ledger<Box<[u8]>>,
    blind_spots: BlindSpots,
    execs: Inbox<Exec>,
}

impl Heap {
    /// `events` are as they are stored. `execs` tells of every program that is started.
    pub fn start(
        channel: Channel,
        holder: Holder,
        events: &EventTable,
        execs: Inbox<Exec>,
        notices: Sender<Notice>,
    ) -> Result<Heap> {
        let (event, _) = named(events, HEAP[0]).context("the recording lacks the events of --heap")?;
        let (pending, is_over) = (
            Arc::new(Mutex::new(Pending { holder, entries: Vec::new(), is_announced: false })),
            Arc::<AtomicBool>::default(),
        );
        let receiver = Receiver::new(event, Arc::clone(&pending), notices);
        let ends = Arc::clone(&is_over);
        let thread = thread::Builder::new()
            .name("perfpipe-heap".to_owned())
            .spawn(move || receiver.run(channel, &ends));
        let (ledger, blind_spots, thread) =
            (Ledger::default(), BlindSpots::default(), Some(thread.context("cannot start a thread")?));
        Ok(Heap { events: events.clone(), pending, is_over, thread, ledger, blind_spots, execs })
    }

    /// The samples that wait for their stacks, and all that has happened since the last call.
    pub fn collect(&self) -> (Vec<Held>, Vec<Entry>) {
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.is_announced = false;
        (pending.holder.collect(), std::mem::take(&mut pending.entries))
    }

    /// Takes those back, with the samples in their stored form, and gives the records to write.
    pub fn enter(&mut self, entries: Vec<Entry>, stored: &[u8]) -> Vec<u8> {
        let (mut samples, mut out) =
            (Records::new(stored, FileOffset(0), ByteOrder::NATIVE).flatten(), Vec::new());
        for entry in entries {
            let (life, start) = (entry.news.life, out.len());
            match entry.news.change {
                Change::Allocated { address, size, weight } => {
                    samples
                        .next()
                        .and_then(|record| without_sampler(&record, &entry, &self.events, &mut out));
                    address.inspect(|&address| {
                        self.ledger.allocate(life, address, [size, weight], out[start..].into())
                    });
                    self.blind_spots.untracked += u64::from(address.is_none());
                }
                Change::Freed(address) => self.ledger.free(life, address),
                Change::Ending => self.blind_spots.compare(&entry, self.ledger.end(life)),
                Change::Started { has_own_malloc } => {
                    self.blind_spots.notice_start(&entry.news, has_own_malloc)
                }
                Change::Forked => {}
            }
        }
        out
    }

    /// Ends the sampling. What was sent until now is in the next [`collect`](Self::collect).
    pub fn stop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        if let Some(channel) = self.thread.take().and_then(|thread| thread.join().ok()) {
            (self.blind_spots.was_given_up, self.blind_spots.strangers) =
                (channel.was_given_up(), channel.strangers());
        }
    }

    /// Whether its thread has taken all that was sent. Until then it needs rounds, to make room.
    pub fn wind_down(&self) -> bool {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// The samples of the peak and of the leaks, and a sentence for each thing that could not be seen.
    pub fn finish(&mut self) -> (Vec<u8>, Vec<String>) {
        let mut out = Vec::new();
        let [peak, leaks] = [HEAP[1], HEAP[2]].map(|name| named(&self.events, name).map(|(_, event)| event));
        for Tallied { site, at_peak, leaked } in std::mem::take(&mut self.ledger).finish() {
            let Some(Ok(record)) = Records::new(&site, FileOffset(0), ByteOrder::NATIVE).next() else {
                continue;
            };
            let Some((sample, tail, _)) = decode(&record, &self.events) else { continue };
            for (event, bytes) in [(peak, at_peak), (leaks, leaked)]
                .into_iter()
                .filter_map(|(event, bytes)| Some((event?, bytes)))
            {
                let origin = SampleId { id: event.ids.first().copied(), ..sample.origin };
                _ = (bytes > 0).then(|| {
                    Sample { origin, period: Some(bytes), ..sample }.encode(
                        &tail,
                        &event.attr,
                        &mut Encoder::native(&mut out),
                    )
                });
            }
        }
        (out, self.blind_spots.sentences(self.execs.try_iter()))
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

fn named<'a>(events: &'a EventTable, name: &str) -> Option<(EventIndex, &'a Event)> {
    events.iter().find(|(_, event)| *event.name() == *name.as_bytes())
}

fn decode<'a, 'e>(
    record: &Record<'a>,
    events: &'e EventTable,
) -> Option<(Sample<'a>, SampleTail<'a>, &'e Event)> {
    let (event, sample) = events.sample(record).ok()?;
    Some((sample, SampleTail::decode(&sample, record, &events[event].attr).ok()?, &events[event]))
}

/// Appends the sample as one of the call of `malloc`, so that a report needs no copy of the sampler.
fn without_sampler(record: &Record<'_>, entry: &Entry, events: &EventTable, out: &mut Vec<u8>) -> Option<()> {
    let (sample, tail, event) = decode(record, events)?;
    let user = context::of(CpuMode::User);
    let mut callers = sample
        .callchain
        .iter()
        .skip_while(|&word| word == user || entry.own_code.contains(&VirtAddr(word)))
        .peekable();
    // The first frame is not taken for a return address, so it must lie within the call.
    let first = callers
        .next_if(|&word| word < context::FIRST)
        .map(|word| word - u64::from(RuntimeFrameId::at(VirtAddr(word)).is_none() && word > 0));
    let chain = Vec::from_iter([user].into_iter().chain(first).chain(callers).flat_map(u64::to_ne_bytes));
    let sample = match first {
        Some(first) => {
            Sample { ip: Some(VirtAddr(first)), callchain: Words::new(&chain, ByteOrder::NATIVE), ..sample }
        }
        None => sample,
    };
    sample.encode(&tail, &event.attr, &mut Encoder::native(out)).ok()
}

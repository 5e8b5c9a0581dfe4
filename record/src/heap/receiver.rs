//! The thread that takes allocations from the sampled processes, and watches for those processes to end.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use perfpipe_common::{EventIndex, Pid, VirtAddr};
use perfpipe_events::target::{is_running, threads_of};
use perfpipe_heap::{Allocation, Change, Channel, News, Reply};

use crate::notice::Notice;
use crate::priority;
use crate::readers::{Holder, STACK_POINTER, Still};
use crate::unwinding::live_stack;

/// A process rings when much has come, or a thread waits.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
const PAUSE_FOR_ROOM: Duration = Duration::from_micros(200);
/// How often the processes are looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// More are not looked at whenever one starts.
const FEW_PROCESSES: usize = 32;
/// It asks for a round after so many bytes of stacks.
const ROUND_SIZE: usize = 4 << 20;

/// What the main thread has yet to take.
pub struct Pending {
    pub holder: Holder,
    /// Each allocation has the next sample of the holder.
    pub entries: Vec<Entry>,
    /// Whether the main thread has been asked to take them.
    pub is_announced: bool,
}

pub struct Entry {
    pub news: News,
    /// For an allocation, where the sampler's code is.
    pub own_code: Range<VirtAddr>,
    /// For an end: the process's name, and the most bytes of private memory that it was seen to use.
    pub usage: Option<(Vec<u8>, u64)>,
}

pub struct Receiver {
    event: EventIndex,
    pending: Arc<Mutex<Pending>>,
    notices: Sender<Notice>,
    /// The end of each process that runs, to be entered when it comes.
    ends: HashMap<Pid, Entry>,
    bytes_since_round: usize,
}

impl Receiver {
    pub fn new(event: EventIndex, pending: Arc<Mutex<Pending>>, notices: Sender<Notice>) -> Receiver {
        Receiver { event, pending, notices, ends: HashMap::default(), bytes_since_round: 0 }
    }

    pub fn run(mut self, mut channel: Channel, is_over: &AtomicBool) -> Channel {
        priority::raise(None);
        let mut watched_at = Instant::now();
        loop {
            let is_last = is_over.load(Ordering::Relaxed);
            channel.receive(|news, allocation| self.take(news, allocation));
            if is_last || watched_at.elapsed() > WATCH_INTERVAL {
                watched_at = Instant::now();
                self.ends.values_mut().for_each(measure);
                self.enter_ends(|pid| is_last || has_ended(pid));
                channel.reclaim(live_stack::exists);
            }
            if is_last {
                return channel;
            }
            if self.bytes_since_round > ROUND_SIZE {
                self.ask_for_round();
            }
            channel.sleep(LONGEST_SLEEP);
        }
    }

    fn take(&mut self, news: News, allocation: Option<Allocation<'_>>) -> Reply {
        let entry = |change| Entry { news: News { change, ..news }, own_code: Range::default(), usage: None };
        match (news.change, allocation) {
            (Change::Allocated { weight, .. }, Some(allocation)) => {
                return self.hold(news, weight, allocation);
            }
            (Change::Started { .. } | Change::Forked, _) => {
                // What one program has left must not add to the peak of the next.
                let are_few = self.ends.len() <= FEW_PROCESSES;
                self.enter_ends(|pid| pid == news.pid || (are_few && has_ended(pid)));
                let usage = (news.change != Change::Forked).then(Default::default);
                self.ends.insert(news.pid, Entry { usage, ..entry(Change::Ending) });
                self.pending().entries.push(entry(news.change));
            }
            (Change::Ending, _) => {
                self.ends.get_mut(&news.pid).into_iter().for_each(measure);
                self.enter_ends(|pid| pid == news.pid);
            }
            (change, _) => self.pending().entries.push(entry(change)),
        }
        Reply::default()
    }

    fn hold(
        &mut self,
        news: News,
        weight: u64,
        Allocation { registers, stack, waits, own_code }: Allocation<'_>,
    ) -> Reply {
        let top = VirtAddr(registers[STACK_POINTER]);
        let read = waits.then(|| live_stack::read_all(news.tid, top)).flatten();
        let stack = read.as_ref().map_or(stack, |(bytes, _)| bytes);
        let still = Still {
            event: self.event,
            task: (news.pid, news.tid),
            time: news.time,
            period: weight,
            registers,
            stack,
        };
        let must_halt = loop {
            let mut pending = self.pending();
            if pending.holder.hold_still(&still) {
                pending.entries.push(Entry { news, own_code, usage: None });
                break pending.holder.has_runtime(news.pid);
            }
            drop(pending);
            // A count is never traded for speed, so the program waits. If the recording has failed, nobody listens.
            if !self.ask_for_round() {
                return Reply::default();
            }
            std::thread::sleep(PAUSE_FOR_ROOM);
        };
        self.bytes_since_round += stack.len();
        let is_whole = read.as_ref().is_some_and(|&(_, is_whole)| is_whole);
        Reply {
            stack_end: is_whole.then_some(VirtAddr(top.0.wrapping_add(stack.len() as u64))),
            stack_size: stack.len(),
            must_halt,
        }
    }

    /// Says whether the main thread is still there.
    fn ask_for_round(&mut self) -> bool {
        self.bytes_since_round = 0;
        if !std::mem::replace(&mut self.pending().is_announced, true) {
            _ = self.notices.send(Notice::TickNow);
        }
        Arc::strong_count(&self.pending) > 1
    }

    fn enter_ends(&mut self, is_over: impl Fn(Pid) -> bool) {
        let ended = Vec::from_iter(self.ends.extract_if(|&pid, _| is_over(pid)).map(|(_, end)| end));
        self.pending().entries.extend(ended);
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A process lives on after its first thread.
fn has_ended(pid: Pid) -> bool {
    !is_running(pid.main_thread()) && !threads_of(pid).is_ok_and(|threads| threads.len() > 1)
}

/// A forked child is left out, since its memory is mostly its parent's.
fn measure(end: &mut Entry) {
    let status = fs::read(format!("/proc/{}/status", end.news.pid)).unwrap_or_default();
    let field = |label: &str| {
        status
            .split(|&byte| byte == b'\n')
            .find_map(|line| Some(line.strip_prefix(label.as_bytes())?.trim_ascii()))
    };
    let kibibytes = field("RssAnon:")
        .and_then(|text| str::from_utf8(text).ok()?.strip_suffix(" kB")?.parse::<u64>().ok());
    if let (Some((name, most)), Some(now), Some(kibibytes)) = (&mut end.usage, field("Name:"), kibibytes) {
        (*name, *most) = (now.to_vec(), (*most).max(kibibytes << 10));
    }
}

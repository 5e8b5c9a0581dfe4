//! The records of tasks and maps that the rest of a recording still needs.
//!
//! The unwind stage starts over from them, which keeps its memory flat. And each file starts with a copy of them, and
//! so stands alone. A new look at `/proc` would not do: it would miss a process that ends just after the switch, and
//! misname one that calls exec.

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::records::{
    Comm, CommandLine, Identification, Ksymbol, Language, Mmap, Owner, RuntimeFrame, Task,
};
use perfpipe_common::{ByteOrder, EventTable, FileOffset, Pid, Record, Records, Tid, Timestamp, VirtAddr};

/// A thread is still sampled for a moment after the record of its exit.
const AFTERLIFE: u64 = 1_000_000_000;

#[derive(Debug, Default)]
pub struct History {
    records: Vec<u8>,
}

/// What a record is about.
#[derive(Clone, Copy, Debug)]
enum Subject {
    Thread(Tid),
    Map(Pid, VirtAddr, u64),
    KernelSymbol(VirtAddr),
    Machine,
}

#[derive(Clone, Copy, Debug, Default)]
struct Life {
    process: Pid,
    /// The thread whose name, and the process whose maps, it started with and still has.
    source: Option<(Pid, Tid)>,
    ended: Option<Timestamp>,
}

impl History {
    pub fn add(&mut self, records: &[u8]) {
        self.records.extend_from_slice(records);
    }

    pub fn records(&self) -> &[u8] {
        &self.records
    }

    /// Drops what no sample from now on can need, so that memory follows what runs and not what has run.
    pub fn prune(&mut self, events: &EventTable) {
        let records = || Records::new(&self.records, FileOffset(0), ByteOrder::NATIVE).flatten();
        let mut timed: Vec<_> = records()
            .filter(|record| record.kind.is_from_kernel())
            .filter_map(|record| Some((events.split(&record).ok()?.1.time.unwrap_or_default(), record)))
            .collect();
        timed.sort_by_key(|(time, _)| *time);
        let horizon = timed.last().map_or(0, |(time, _)| time.0.saturating_sub(AFTERLIFE));

        let mut lives: HashMap<Tid, Life> = HashMap::default();
        let subjects: Vec<_> =
            timed.iter().map(|(time, record)| follow(record, *time, events, &mut lives)).collect();
        let (threads, processes, parents) = needed(&lives, horizon);

        // Newest first, so that a map is met after the one that replaced it.
        let (mut kept, mut maps, mut symbols) = (Vec::new(), HashSet::default(), HashSet::default());
        let mut paths = HashSet::default();
        for ((time, record), subject) in timed.iter().zip(subjects).rev() {
            let is_recent = time.0 >= horizon;
            let is_needed = match subject {
                None => false,
                Some(Subject::Thread(tid)) => threads.contains(&tid),
                Some(Subject::Map(pid, start, length)) => {
                    processes.contains(&pid)
                        && (is_recent || parents.contains(&pid) || maps.insert((pid, start, length)))
                }
                Some(Subject::KernelSymbol(start)) => is_recent || symbols.insert(start),
                Some(Subject::Machine) => true,
            };
            kept.extend(is_needed.then_some(record.bytes));
            if is_needed && record.kind == RecordType::MMAP2 {
                paths.extend(Mmap::decode(record, record.body()).map(|map| map.path));
            }
        }
        kept.reverse();
        let is_about_kept = |record: &Record<'_>| {
            Identification::of(record).is_some_and(|file| paths.contains(file.path))
                || Owner::of(record).is_some_and(|owner| processes.contains(&owner.pid))
                || CommandLine::of(record).is_some_and(|line| processes.contains(&line.pid))
                || RuntimeFrame::of(record).is_some()
                || Language::of(record).is_some()
        };
        kept.extend(records().filter(is_about_kept).map(|record| record.bytes));
        self.records = kept.concat();
    }
}

/// `None` for a record that tells only of its own moment, such as a loss or a context switch.
fn follow(
    record: &Record<'_>,
    time: Timestamp,
    events: &EventTable,
    lives: &mut HashMap<Tid, Life>,
) -> Option<Subject> {
    let (fields, _) = events.split(record).ok()?;
    Some(match record.kind {
        RecordType::FORK => {
            let task = Task::decode(record, fields)?;
            let source = (!task.synthesized || task.pid == task.parent_pid)
                .then_some((task.parent_pid, task.parent_tid));
            lives.insert(task.tid, Life { process: task.pid, source, ended: None });
            Subject::Thread(task.tid)
        }
        RecordType::EXIT => {
            let task = Task::decode(record, fields)?;
            lives.entry(task.tid).or_insert(Life { process: task.pid, ..Life::default() }).ended = Some(time);
            Subject::Thread(task.tid)
        }
        RecordType::COMM => {
            let comm = Comm::decode(record, fields)?;
            let life = lives.entry(comm.tid).or_default();
            // A thread that calls exec takes over the id of the first, whose exit has been recorded.
            let is_on_its_own = comm.exec || comm.tid != comm.pid.main_thread();
            *life = Life { process: comm.pid, source: life.source.filter(|_| !is_on_its_own), ended: None };
            Subject::Thread(comm.tid)
        }
        RecordType::MMAP | RecordType::MMAP2 => match Mmap::decode(record, fields)? {
            map if map.mode == CpuMode::Kernel => Subject::Machine,
            map => {
                lives.entry(map.tid).or_insert(Life { process: map.pid, ..Life::default() });
                Subject::Map(map.pid, map.start, map.length)
            }
        },
        RecordType::KSYMBOL => Subject::KernelSymbol(Ksymbol::decode(fields)?.start),
        RecordType::CGROUP => Subject::Machine,
        _ => return None,
    })
}

/// The threads and the processes that live or that a living one inherited from; and the processes whose
/// earlier maps a child still has.
fn needed(lives: &HashMap<Tid, Life>, horizon: u64) -> (HashSet<Tid>, HashSet<Pid>, HashSet<Pid>) {
    let (mut threads, mut processes, mut parents) =
        (HashSet::default(), HashSet::default(), HashSet::default());
    let living = lives.iter().filter(|(_, life)| life.ended.is_none_or(|time| time.0 >= horizon));
    let mut waiting: Vec<Tid> = living.map(|(&tid, _)| tid).collect();
    while let Some(tid) = waiting.pop() {
        let Some(life) = lives.get(&tid).filter(|_| threads.insert(tid)) else { continue };
        processes.insert(life.process);
        waiting.push(life.process.main_thread());
        if let Some((pid, tid)) = life.source {
            parents.extend((pid != life.process).then_some(pid));
            waiting.push(tid);
        }
    }
    (threads, processes, parents)
}

#[cfg(test)]
mod tests {
    use perfpipe_common::abi::{AttrFlags, SampleFormat};
    use perfpipe_common::records::{SampleId, Trailer};
    use perfpipe_common::{Encoder, Event, EventAttr};

    use super::*;

    /// Each step comes two seconds after the one before. Gives the steps that are kept.
    fn kept(steps: &[&'static str]) -> Vec<&'static str> {
        let attr = EventAttr {
            sample_type: SampleFormat::TIME,
            flags: AttrFlags::SAMPLE_ID_ALL,
            ..EventAttr::dummy()
        };
        let mut history = History::default();
        for (number, step) in (0..).zip(steps) {
            let words: Vec<&str> = step.split(' ').collect();
            let (pid, other) =
                (Pid(words[1].parse().unwrap()), words.get(2).map_or(0, |word| word.parse().unwrap()));
            let (tid, time) = (pid.main_thread(), Some(Timestamp(2 * AFTERLIFE * number)));
            let (trailer, out) = (
                Trailer::Of(&attr, SampleId { time, ..SampleId::default() }),
                &mut Encoder::native(&mut history.records),
            );
            let task = Task { pid, tid, parent_pid: Pid(other), parent_tid: Tid(other), ..Task::default() };
            match words[0] {
                "fork" => task.encode(RecordType::FORK, trailer, out),
                "exit" => task.encode(RecordType::EXIT, trailer, out),
                "exec" => Comm { pid, tid, name: b"x", exec: true }.encode(trailer, out),
                _ => Mmap { mode: CpuMode::User, pid, tid, start: VirtAddr(other as u64), ..Mmap::default() }
                    .encode(trailer, out),
            }
            .unwrap();
        }
        let events: EventTable = [Event { attr, ..Event::default() }].into_iter().collect();
        history.prune(&events);
        let records = Records::new(history.records(), FileOffset(0), ByteOrder::NATIVE).flatten();
        records
            .map(|record| steps[(events.split(&record).unwrap().1.time.unwrap().0 / 2 / AFTERLIFE) as usize])
            .collect()
    }

    #[test]
    fn what_has_ended_goes_and_so_does_a_map_that_was_replaced() {
        let steps = ["exec 1", "map 1 5", "fork 2 1", "exec 2", "map 2 5", "exit 2", "map 1 5", "map 1 6"];
        assert_eq!(kept(&steps), ["exec 1", "map 1 5", "map 1 6"]);
    }

    #[test]
    fn a_daemon_keeps_the_records_of_its_dead_parent_until_it_calls_exec() {
        let steps = ["exec 1", "map 1 5", "fork 2 1", "map 1 5", "exit 1", "map 2 6"];
        assert_eq!(kept(&steps), steps);
        assert_eq!(kept(&["exec 1", "map 1 5", "fork 2 1", "exit 1", "exec 2"]), ["fork 2 1", "exec 2"]);
    }

    #[test]
    fn a_process_that_has_only_just_ended_stays() {
        let steps = ["exec 1", "map 1 5", "exit 1"];
        assert_eq!(kept(&steps), steps);
    }
}

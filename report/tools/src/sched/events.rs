//! Decodes the scheduler's tracepoints.

use anyhow::{Result, ensure};
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::tracepoints::Field;
use perfpipe_common::{Metadata, Tid};
use perfpipe_engine::Hit;

use crate::{Decoder, Probe, Probes};

/// As many as Linux can be built for.
pub const MOST_CPUS: u32 = 8192;

/// A name as the kernel keeps it. What follows a NUL means nothing.
pub type Comm = [u8; 16];

/// A thread, as a tracepoint's fields name it.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub(crate) tid: Tid,
    pub(crate) comm: Comm,
}

impl Subject {
    pub(crate) fn name(&self) -> &[u8] {
        self.comm.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// The letter for what a thread does after it has left a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(pub u8);

impl State {
    pub(crate) const RUNNABLE: State = State(b'R');
    pub(crate) const UNINTERRUPTIBLE: State = State(b'D');
    pub(crate) const IDLE: State = State(b'I');
}

#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub(crate) prev: Subject,
    pub(crate) next: Subject,
    pub(crate) prev_prio: i16,
    pub(crate) next_prio: i16,
    pub(crate) state: State,
}

/// `by` is the thread that ran. Unlike the sample's own tid, it is still known while that thread exits.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Switch(Switch),
    Wakeup { subject: Subject, by: Tid, is_new: bool },
    Migration { subject: Subject, by: Tid, from: i32, to: i32 },
    Runtime { tid: Tid, nanoseconds: u64 },
}

/// What a view reads besides switches and wake-ups.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub(crate) runtimes: bool,
    pub(crate) migrations: bool,
    /// How many frames of each switch.
    pub(crate) depth: usize,
}

struct SubjectFields {
    tid: Field,
    comm: Field,
}

struct SwitchFields {
    prev: SubjectFields,
    next: SubjectFields,
    prev_prio: Field,
    next_prio: Field,
    state: Field,
    letters: Vec<(u64, State)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waking {
    /// `sched_waking`, which comes before the thread is put on a queue.
    Begun,
    Done,
    New,
}

enum Layout {
    Switch(Box<SwitchFields>),
    Wakeup { subject: SubjectFields, by: Field, kind: Waking },
    Migration { subject: SubjectFields, by: Field, from: Field, to: Field },
    Runtime { tid: Field, runtime: Field },
}

pub struct SchedDecoder {
    probes: Probes<Layout>,
    /// If so, `sched_wakeup` only repeats it.
    has_waking: bool,
    depth: usize,
}

impl SchedDecoder {
    pub(crate) fn new(metadata: &Metadata, needs: Needs) -> Result<SchedDecoder> {
        let probes = Probes::new(metadata, |probe| Layout::of(probe, needs))?;
        probes.require(|layout| matches!(layout, Layout::Switch(_)), "sched:sched_switch", "sched")?;
        let required = SampleFormat::CPU | SampleFormat::TIME | SampleFormat::RAW;
        ensure!(
            !probes.lack(metadata, required, |_| true),
            "the scheduler's events lack their CPU, time or fields: record with `perfpipe sched record`"
        );
        let has_waking = probes.has(|layout| matches!(layout, Layout::Wakeup { kind: Waking::Begun, .. }));
        Ok(SchedDecoder { probes, has_waking, depth: needs.depth })
    }

    /// Warnings for the tracepoints that the recording lacks.
    pub(crate) fn gaps(&self, needs: Needs) -> Vec<String> {
        let lacks = |fits: fn(&Layout) -> bool| !self.probes.has(fits);
        let gaps = [
            (
                lacks(|layout| matches!(layout, Layout::Wakeup { kind: Waking::Begun | Waking::Done, .. })),
                "sched_waking, so delays after a sleep",
            ),
            (
                needs.runtimes && lacks(|layout| matches!(layout, Layout::Runtime { .. })),
                "sched_stat_runtime, so run times",
            ),
            (
                needs.migrations && lacks(|layout| matches!(layout, Layout::Migration { .. })),
                "sched_migrate_task, so migrations",
            ),
        ];
        let warning = |what| {
            format!("the recording lacks sched:{what} are unknown: record with `perfpipe sched record`")
        };
        gaps.into_iter().filter(|gap| gap.0).map(|gap| warning(gap.1)).collect()
    }
}

impl Decoder for SchedDecoder {
    type Event = Event;

    #[inline]
    fn wants(&self, hit: &Hit<'_>) -> bool {
        self.probes.get(hit.event).is_some_and(|layout| {
            !(self.has_waking && matches!(layout, Layout::Wakeup { kind: Waking::Done, .. }))
        })
    }

    #[inline(always)]
    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<Event> {
        hit.sample.origin.cpu.filter(|cpu| cpu.0 < MOST_CPUS)?;
        let int = |field: &Field| field.integer(raw).map(|value| value as i32);
        Some(match self.probes.get(hit.event)? {
            Layout::Switch(fields) => {
                let bits = fields.state.integer(raw)?;
                let letter = fields.letters.iter().find(|(bit, _)| bits & bit != 0);
                Event::Switch(Switch {
                    prev: fields.prev.read(raw)?,
                    next: fields.next.read(raw)?,
                    prev_prio: int(&fields.prev_prio)? as i16,
                    next_prio: int(&fields.next_prio)? as i16,
                    // The bit for preemption has no letter.
                    state: letter.map_or(State::RUNNABLE, |(_, state)| *state),
                })
            }
            Layout::Wakeup { subject, by, kind } => {
                Event::Wakeup { subject: subject.read(raw)?, by: Tid(int(by)?), is_new: *kind == Waking::New }
            }
            Layout::Migration { subject, by, from, to } => Event::Migration {
                subject: subject.read(raw)?,
                by: Tid(int(by)?),
                from: int(from)?,
                to: int(to)?,
            },
            Layout::Runtime { tid, runtime } => {
                Event::Runtime { tid: Tid(int(tid)?), nanoseconds: runtime.integer(raw)? }
            }
        })
    }

    #[inline]
    fn depth(&self, event: &Event) -> usize {
        if matches!(event, Event::Switch(switch) if switch.prev.tid != Tid(0)) { self.depth } else { 0 }
    }
}

impl Layout {
    fn of(probe: Probe<'_>, needs: Needs) -> Result<Option<Layout>> {
        let subject = |prefix: &str| {
            anyhow::Ok(SubjectFields {
                tid: probe.field(&format!("{prefix}pid"))?,
                comm: probe.field(&format!("{prefix}comm"))?,
            })
        };
        let wakeup =
            |kind| anyhow::Ok(Layout::Wakeup { subject: subject("")?, by: probe.field("common_pid")?, kind });
        Ok(Some(match probe.name() {
            ("sched", "sched_switch") => Layout::Switch(Box::new(SwitchFields {
                prev: subject("prev_")?,
                next: subject("next_")?,
                prev_prio: probe.field("prev_prio")?,
                next_prio: probe.field("next_prio")?,
                state: probe.field("prev_state")?,
                letters: state_letters(&probe.0.print_format)?,
            })),
            ("sched", "sched_waking") => wakeup(Waking::Begun)?,
            ("sched", "sched_wakeup") => wakeup(Waking::Done)?,
            ("sched", "sched_wakeup_new") => wakeup(Waking::New)?,
            ("sched", "sched_migrate_task") if needs.migrations => Layout::Migration {
                subject: subject("")?,
                by: probe.field("common_pid")?,
                from: probe.field("orig_cpu")?,
                to: probe.field("dest_cpu")?,
            },
            ("sched", "sched_stat_runtime") if needs.runtimes => {
                Layout::Runtime { tid: probe.field("pid")?, runtime: probe.field("runtime")? }
            }
            _ => return Ok(None),
        }))
    }
}

impl SubjectFields {
    #[inline(always)]
    fn read(&self, raw: &[u8]) -> Option<Subject> {
        let bytes = self.comm.bytes(raw)?;
        let comm = bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut comm = Comm::default();
            comm[..bytes.len()].copy_from_slice(bytes);
            comm
        });
        Some(Subject { tid: Tid(self.tid.integer(raw)? as i32), comm })
    }
}

/// Reads the pairs such as `{ 0x02, "D" }`, lowest bit first. Kernels have renumbered the states several times.
fn state_letters(print_format: &str) -> Result<Vec<(u64, State)>> {
    let pair = |text: &str| {
        let (bit, name) = text.split_once('}')?.0.split_once(',')?;
        let bit = bit.trim_matches([' ', '(', ')']);
        let bit =
            bit.strip_prefix("0x").map_or_else(|| bit.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
        let letter = name.trim().strip_prefix('"')?.bytes().next().filter(u8::is_ascii_alphabetic)?;
        Some((bit, State(letter)))
    };
    let mut letters: Vec<_> = print_format.split('{').skip(1).filter_map(pair).collect();
    ensure!(
        !letters.is_empty(),
        "the format of sched:sched_switch names no states in this recording, so its kernel is not supported"
    );
    letters.sort_by_key(|(bit, _)| *bit);
    letters.dedup_by_key(|(bit, _)| *bit);
    letters.truncate(u64::BITS as usize);
    Ok(letters)
}

//! A worker's part: finds the records that tell when threads ran, and resolves the stacks that they stopped in.

use std::sync::Mutex;

use foldhash::HashMap;
use perfpipe_common::abi::{AttrFlags, RecordType};
use perfpipe_common::records::{Comm, Lost, Switch, Task};
use perfpipe_common::{Cpu, Pid, Record, Tid};

use super::charges::Charges;
use super::roles::Roles;
use super::waits::Cause;
use crate::index::{Chunk, Index};
use crate::interner::Interner;
use crate::model::Moment;
use crate::profile::worker::ContextKey;
use crate::profile::{FrameCache, FrameId, Shared};
use crate::resolve::{Hit, SampleReader, Walker};
use crate::workers::lock;

/// A position in [`Chains`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChainId(pub u32);

pub type Chains = Interner<Box<[FrameId]>>;

/// Something that happened to a thread, or to the recording.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub moment: Moment,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: Option<Cpu>,
    pub step: Step,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The thread is about to leave its CPU, here.
    Stack(ChainId),
    Leave(Cause),
    Return,
    /// The thread was sampled after so many cycles.
    Cycles(u64),
    Birth,
    Exec,
    Exit,
    /// Switches are watched from now on, or no longer.
    Start,
    Stop,
    /// The thread slept at the start.
    Asleep,
    /// The CPU's ring of samples had no room for so many records.
    Loss(u64),
    /// A part of the recorder's final count of those.
    CountedLoss(u64),
    /// Births and exits were lost.
    TaskLoss,
}

#[derive(Default)]
pub struct Collector {
    pub turns: Vec<Turn>,
    /// The waits that came with their durations.
    pub measured: Charges,
    pub walker: Walker,
    pub frames: FrameCache,
    known: HashMap<Box<[FrameId]>, ChainId>,
    chain: Vec<FrameId>,
}

/// What the collectors share during a batch.
pub struct Scene<'a> {
    pub shared: &'a Shared<'a>,
    pub index: &'a Index,
    pub roles: &'a Roles,
    pub chains: &'a Mutex<Chains>,
}

impl Collector {
    pub fn collect(&mut self, chunk: &Chunk<'_>, reader: &mut SampleReader<'_>, scene: &Scene<'_>) {
        for record in chunk.records().flatten() {
            chunk.read_ahead(&record);
            if record.kind != RecordType::SAMPLE {
                self.turns.extend(other_turn(&record, chunk, scene));
            } else if scene.roles.runs_in_cycles
                || scene.index.metadata.events.owner(&record) == Ok(scene.roles.waiting)
            {
                reader.read(&record, chunk, |hit| self.add(hit, scene));
            }
        }
    }

    fn add(&mut self, hit: &Hit<'_>, scene: &Scene<'_>) {
        let (Scene { roles, shared, .. }, origin) = (scene, hit.sample.origin);
        let step = if roles.is_running(hit) {
            Step::Cycles(hit.period)
        } else if hit.event != roles.waiting || hit.thread.tid == Tid(0) {
            return;
        } else if !roles.is_measured {
            Step::Stack(self.chain_of(hit, scene))
        } else {
            if shared.window.admits(origin.time, origin.cpu) {
                let dimensions = shared.recipe.dimensions;
                let context = ContextKey::of(hit.event, hit.thread, origin.cpu, hit.moment.time, dimensions);
                let chain = self.chain_of(hit, scene);
                self.measured.add(context, Some(chain), Cause::Sleeping, hit.period);
            }
            return;
        };
        let (pid, tid) = (hit.thread.pid, hit.thread.tid);
        self.turns.push(Turn { moment: hit.moment, pid, tid, cpu: origin.cpu, step });
    }

    fn chain_of(&mut self, hit: &Hit<'_>, Scene { shared, chains, .. }: &Scene<'_>) -> ChainId {
        let Collector { walker, frames, known, chain, .. } = self;
        chain.clear();
        if shared.recipe.dimensions.callchain {
            walker.walk(hit, shared.library, shared.recipe.max_stack, |code| {
                frames.extend(code, shared, chain)
            });
        }
        known.get(&chain[..]).copied().unwrap_or_else(|| {
            let id = ChainId(lock(chains).intern(chain[..].into()));
            known.insert(chain[..].into(), id);
            id
        })
    }
}

fn other_turn(
    record: &Record<'_>,
    chunk: &Chunk<'_>,
    Scene { index, roles, .. }: &Scene<'_>,
) -> Option<Turn> {
    use RecordType as T;
    let events = &index.metadata.events;
    if roles.is_measured || !record.kind.is_from_kernel() {
        return None;
    }
    let (fields, origin) = events.split(record).ok()?;
    let (mut pid, mut tid) = origin.task?;
    let step = match record.kind {
        T::SWITCH | T::SWITCH_CPU_WIDE => match Switch::decode(record, fields)? {
            Switch { out: false, .. } => Step::Return,
            Switch { preempted: true, .. } => Step::Leave(Cause::Preempted),
            Switch { .. } => Step::Leave(Cause::Sleeping),
        },
        T::FORK | T::EXIT => {
            let task = Task::decode(record, fields).filter(|task| !task.synthesized)?;
            (pid, tid) = (task.pid, task.tid);
            if record.kind == T::FORK { Step::Birth } else { Step::Exit }
        }
        T::COMM => Comm::decode(record, fields).filter(|comm| comm.exec).map(|_| Step::Exec)?,
        T::THROTTLE | T::UNTHROTTLE if events.owner(record) != Ok(roles.waiting) => return None,
        T::THROTTLE => Step::Stop,
        T::UNTHROTTLE if tid == Tid::NONE => Step::Start,
        T::UNTHROTTLE => Step::Asleep,
        T::LOST | T::LOST_SAMPLES => match Lost::decode(record, fields)? {
            _ if events[events.owner(record).ok()?].attr.flags.contains(AttrFlags::TASK) => Step::TaskLoss,
            Lost { id: Some(_), count } => Step::Loss(count),
            // With a time, it is the processor's own loss, which costs no switch.
            Lost { count, .. } if origin.time?.0 == 0 => Step::CountedLoss(count),
            Lost { .. } => return None,
        },
        _ => return None,
    };
    let moment = index.model.clock().moment(origin.time, chunk.section, record.offset);
    Some(Turn { moment, pid, tid, cpu: origin.cpu, step })
}

//! Tells which thread a tid in a tracepoint's field stands for, and what it is called.

use std::ops::Range;

use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_common::{Pid, Tid};
use perfpipe_engine::model::{MachineId, Model, Moment, ThreadId, ThreadName};

use super::events::{Comm, Subject};

const RECENT_SLOTS: usize = 4096;
const NOBODY: TaskId = TaskId(u32::MAX);

/// One life of a tid, or one CPU's idle task. They count up from zero in the order of the events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub u32);

/// A task under one of its names.
#[derive(Clone, Copy, Debug)]
pub struct LabelId(u32);

#[derive(Debug)]
pub struct Label {
    pub comm: String,
    pub pid: Option<Pid>,
    pub tid: Tid,
    /// Such as `name[tid/pid]`.
    pub text: String,
}

#[derive(Debug)]
struct Task {
    label: LabelId,
    thread: Option<ThreadId>,
    /// When the model need not be asked again, unless it has grown since `edition`.
    valid: Range<Moment>,
    edition: u32,
    /// The name in the last event, for a task that the model has no name for.
    stand_in: Option<Comm>,
}

#[derive(Debug, Default)]
pub struct Tasks {
    living: HashMap<Tid, TaskId>,
    /// Some of those, by the low bits of their tids.
    recent: Vec<(Tid, TaskId)>,
    tasks: Vec<Task>,
    labels: Vec<Label>,
    edition: u32,
    /// Fields hold the host's ids, and all other records those of the recorder's PID namespace.
    pub has_other_ids: bool,
}

impl Tasks {
    pub fn model_has_grown(&mut self) {
        self.edition = self.edition.wrapping_add(1);
    }

    /// Takes the tid of one thread by a sample's header, and by its fields. In the header, an exiting thread has none.
    #[inline]
    pub fn compare_ids(&mut self, sampled: Tid, traced: Tid) {
        if sampled != traced && sampled.0 > 0 && !self.has_other_ids {
            self.has_other_ids = true;
            self.model_has_grown();
        }
    }

    pub fn add_idle(&mut self) -> TaskId {
        self.add(Tid(0), "<idle>".to_owned())
    }

    /// The next mention of `tid` is of another thread.
    pub fn retire(&mut self, tid: Tid) {
        self.living.remove(&tid);
        self.recent.get_mut(tid.0 as usize % RECENT_SLOTS).into_iter().for_each(|slot| slot.1 = NOBODY);
    }

    #[inline(always)]
    pub fn find(&mut self, tid: Tid, moment: Moment, model: &Model) -> TaskId {
        match self.recent.get(tid.0 as usize % RECENT_SLOTS) {
            Some(&(known, id)) if known == tid && self.is_current(id, moment) => id,
            _ => self.look_up(tid, moment, model),
        }
    }

    #[inline(always)]
    fn is_current(&self, id: TaskId, moment: Moment) -> bool {
        self.tasks
            .get(id.0 as usize)
            .is_some_and(|task| task.edition == self.edition && task.valid.contains(&moment))
    }

    #[inline(never)]
    fn look_up(&mut self, tid: Tid, moment: Moment, model: &Model) -> TaskId {
        let known = self.living.get(&tid).copied().filter(|&id| self.is_current(id, moment));
        let id = known.unwrap_or_else(|| self.ask_model(tid, moment, model));
        self.recent.resize(RECENT_SLOTS, (Tid::NONE, NOBODY));
        self.recent[tid.0 as usize % RECENT_SLOTS] = (tid, id);
        id
    }

    #[inline(always)]
    pub fn find_named(&mut self, subject: &Subject, moment: Moment, model: &Model) -> TaskId {
        let id = self.find(subject.tid, moment, model);
        if self.tasks[id.0 as usize].stand_in.is_some_and(|known| known != subject.comm) {
            self.name_after(id, subject);
        }
        id
    }

    #[cold]
    fn name_after(&mut self, id: TaskId, subject: &Subject) {
        self.tasks[id.0 as usize].stand_in = Some(subject.comm);
        self.rename(id, &printable(subject.name()), self.label_of(id).pid);
    }

    #[cold]
    fn ask_model(&mut self, tid: Tid, moment: Moment, model: &Model) -> TaskId {
        let state = model.thread_at(MachineId::Host, Pid::NONE, tid, moment);
        let thread = state.id.filter(|_| !self.has_other_ids);
        let is_same =
            |id: &TaskId| self.tasks[id.0 as usize].thread.zip(thread).is_none_or(|(old, new)| old == new);
        let known = self.living.get(&tid).copied().filter(is_same);
        let id = known.unwrap_or_else(|| self.add(tid, model.name(ThreadName::Unknown(tid)).into_owned()));
        self.living.insert(tid, id);
        let is_named = thread.is_some() && matches!(state.name, ThreadName::Recorded(_));
        let task = &mut self.tasks[id.0 as usize];
        (task.thread, task.valid, task.edition) = (thread, state.valid, self.edition);
        task.stand_in = (!is_named).then(Comm::default);
        let comm =
            if is_named { model.name(state.name).into_owned() } else { self.label_of(id).comm.clone() };
        self.rename(id, &comm, thread.map(|_| state.pid));
        id
    }

    fn add(&mut self, tid: Tid, comm: String) -> TaskId {
        let label = self.add_label(comm, None, tid);
        self.tasks.push(Task { label, thread: None, valid: Range::default(), edition: 0, stand_in: None });
        TaskId(self.tasks.len() as u32 - 1)
    }

    fn rename(&mut self, id: TaskId, comm: &str, pid: Option<Pid>) {
        let old = self.label_of(id);
        if (old.comm.as_str(), old.pid) != (comm, pid) {
            self.tasks[id.0 as usize].label = self.add_label(comm.to_owned(), pid, old.tid);
        }
    }

    fn add_label(&mut self, comm: String, pid: Option<Pid>, tid: Tid) -> LabelId {
        let text = match pid {
            _ if tid == Tid(0) => comm.clone(),
            Some(pid) if pid.main_thread() != tid => format!("{comm}[{tid}/{pid}]"),
            _ => format!("{comm}[{tid}]"),
        };
        self.labels.push(Label { comm, pid, tid, text });
        LabelId(self.labels.len() as u32 - 1)
    }

    /// It keeps the name that the task has now.
    #[inline]
    pub fn label_id(&self, id: TaskId) -> LabelId {
        self.tasks[id.0 as usize].label
    }

    #[inline]
    pub fn label(&self, id: LabelId) -> &Label {
        &self.labels[id.0 as usize]
    }

    #[inline]
    pub fn label_of(&self, id: TaskId) -> &Label {
        self.label(self.label_id(id))
    }

    pub fn parent(&self, id: TaskId, model: &Model) -> Option<Tid> {
        model.parent(self.tasks[id.0 as usize].thread?)
    }
}

/// A value for each task or CPU, by its number.
#[derive(Debug, Default)]
pub struct Each<T>(Vec<T>);

impl<T: Default> Each<T> {
    #[inline(always)]
    pub fn at(&mut self, number: u32) -> &mut T {
        if number as usize >= self.0.len() {
            self.reach(number);
        }
        &mut self.0[number as usize]
    }

    #[cold]
    fn reach(&mut self, number: u32) {
        self.0.resize_with(number as usize + 1, T::default);
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.0.get(number as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.0)
    }
}

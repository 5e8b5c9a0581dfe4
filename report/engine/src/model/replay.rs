//! How each record changes the model.

use perfpipe_common::abi::{AttrFlags, CpuMode, RecordType};
use perfpipe_common::records::{
    Cgroup, Comm, CounterValue, DeferredCallchain, Identification, Ksymbol, Language, Mmap, Owner,
    RuntimeFrame, Task,
};
use perfpipe_common::{
    BuildIdEntry, Encoder, EventAttr, EventTable, FormatError, Pid, Record, Tid, Timestamp, VirtAddr,
};
use perfpipe_symbols::{ImageOffset, Mapper};
use perfpipe_system::cache;
use perfpipe_system::inode::Inode;

use super::{
    Binary, BinaryId, BinaryKind, Cookie, CounterKey, MachineId, Mapping, Model, Moment, ProcessId,
    ProcessSpace, SpaceId, Thread, ThreadId, ThreadName, Timeline,
};

/// x86 maps a part of the kernel a second time under this name, with its real address as the offset.
const KERNEL_TRAMPOLINE: &[u8] = b"__entry_SYSCALL_64_trampoline";

impl CounterKey {
    pub(crate) fn new(counter: &CounterValue, attr: &EventAttr, tid: Tid) -> CounterKey {
        let thread = attr.flags.contains(AttrFlags::INHERIT).then_some(tid);
        CounterKey { id: counter.id.unwrap_or_default(), thread }
    }
}

impl Model {
    /// Whether [`replay`](Self::replay) wants records of this type. It also wants samples that read counters.
    pub(crate) fn is_changed_by(kind: RecordType) -> bool {
        use RecordType as T;
        // EXIT is not among them: samples can follow it, and a tid's next owner announces itself.
        matches!(kind, T::MMAP | T::MMAP2 | T::COMM | T::FORK | T::KSYMBOL | T::CGROUP)
    }

    /// Applies a record. Call it in the order of the moments, and [`settle`](Self::settle) before any question.
    pub fn replay(
        &mut self,
        record: &Record<'_>,
        moment: Moment,
        events: &EventTable,
    ) -> Result<(), FormatError> {
        if record.kind == RecordType::SAMPLE {
            let (event, sample) = events.sample(record)?;
            let tid = sample.origin.task.map_or(Tid::NONE, |(_, tid)| tid);
            for counter in sample.reading.iter().flat_map(|reading| reading.counters()) {
                let key = CounterKey::new(&counter, &events[event].attr, tid);
                self.counters.entry(key).or_default().set(moment, counter.value);
            }
            return Ok(());
        }
        let (fields, _) = events.split(record)?;
        let applied = match record.kind {
            RecordType::MMAP | RecordType::MMAP2 => {
                Mmap::decode(record, fields).map(|map| self.mmap(&map, moment, events))
            }
            RecordType::COMM => Comm::decode(record, fields).map(|comm| self.comm(&comm, moment)),
            RecordType::FORK => Task::decode(record, fields).map(|task| self.fork(&task, moment)),
            RecordType::KSYMBOL => Ksymbol::decode(fields).map(|symbol| self.ksymbol(&symbol, moment)),
            RecordType::CGROUP => {
                Cgroup::decode(fields).map(|group| _ = self.cgroups.insert(group.id, group.path.into()))
            }
            _ => Some(()),
        };
        applied.ok_or_else(|| record.too_short())
    }

    /// Ends a run of replays: every version made so far stays as it is.
    pub fn settle(&mut self) {
        self.spaces.seal();
    }

    /// Takes in a row of the build-id table, for the maps that carry no id of their own.
    pub(crate) fn add_build_id(&mut self, entry: BuildIdEntry) {
        self.files.add_row(entry);
    }

    /// Takes in a record that needs no order.
    pub(crate) fn add_unordered(
        &mut self,
        record: &Record<'_>,
        events: &EventTable,
    ) -> Result<(), FormatError> {
        if record.kind == RecordType::CALLCHAIN_DEFERRED {
            return self.add_deferred(record, events);
        }
        Identification::of(record).into_iter().for_each(|file| self.files.add_identification(file));
        Language::of(record).into_iter().for_each(|language| self.add_language(language));
        RuntimeFrame::of(record).into_iter().for_each(|frame| self.add_runtime_frame(frame));
        Owner::of(record).into_iter().for_each(|owner| self.add_owner(owner));
        self.notes.add(record);
        Ok(())
    }

    fn add_deferred(&mut self, record: &Record<'_>, events: &EventTable) -> Result<(), FormatError> {
        let (fields, origin) = events.split(record)?;
        let deferred = DeferredCallchain::decode(fields).ok_or_else(|| record.too_short())?;
        let cookie = Cookie { tid: origin.task.map_or(Tid::NONE, |(_, tid)| tid), value: deferred.cookie };
        let mut bytes = Vec::with_capacity(8 * deferred.callchain.len());
        Encoder::new(&mut bytes, record.order).words(deferred.callchain);
        self.deferred.insert(cookie, (origin.time.unwrap_or(Timestamp(u64::MAX)), bytes.into()));
        Ok(())
    }

    fn comm(&mut self, comm: &Comm<'_>, moment: Moment) {
        let name = ThreadName::Recorded(self.names.intern(comm.name.into()));
        let thread = self.thread(comm.pid, comm.tid, moment);
        if thread.names.latest().is_none() {
            thread.first_name = Some(name);
        }
        thread.names.set(moment, name);
        let process = thread.process;
        if comm.exec {
            self.exec_jit(process);
            self.spaces.seal();
            let spaces = &mut self.processes[process.0 as usize];
            let before_exec = spaces.latest().unwrap_or_default().current;
            let execution = self.notes.execution(comm.pid, moment.time);
            spaces.set(moment, ProcessSpace { current: SpaceId::EMPTY, before_exec, execution });
        }
    }

    fn fork(&mut self, task: &Task, moment: Moment) {
        let parent = self.thread(task.parent_pid, task.parent_tid, moment);
        let (name, parent_process) = (parent.names.latest(), parent.process);
        let process = if task.pid == task.parent_pid {
            parent_process
        } else if task.tid != task.pid.main_thread() {
            self.thread(task.pid, task.pid.main_thread(), moment).process
        } else {
            // Old recorders did not mark the forks that they made up, but gave them no time.
            let inherits = !task.synthesized && task.time != Timestamp(0);
            self.spaces.seal();
            let maps = self.processes[parent_process.0 as usize].latest().filter(|_| inherits);
            let process = self.new_process(task.pid, maps, moment);
            self.fork_jit((parent_process, task.parent_pid), (process, task.pid), inherits, moment);
            process
        };
        let thread = self.new_thread(task.pid, task.tid, process, moment);
        self.threads[thread.0 as usize].parent = Some(task.parent_tid);
        if let Some(name) = name {
            self.threads[thread.0 as usize].names.set(moment, name);
        }
    }

    pub(super) fn mmap(&mut self, map: &Mmap<'_>, moment: Moment, events: &EventTable) {
        let mut mapping = Mapping {
            start: map.start,
            end: VirtAddr(map.start.0.saturating_add(map.length)),
            offset: ImageOffset(map.file_offset),
            binary: BinaryId::default(),
            is_data: !map.is_executable(),
        };
        let machine = if map.mode.is_guest() { MachineId::Guest(map.pid) } else { MachineId::Host };
        if map.mode.is_kernel() && map.path == KERNEL_TRAMPOLINE {
            let kernel = self.kernel_at(machine, Moment::LAST, &mut (Moment::FIRST..Moment::LAST));
            let Some(&Mapping { binary, .. }) = self.mapping(kernel, VirtAddr(map.file_offset)) else {
                return;
            };
            return self.change_kernel(machine, moment, |model, space| {
                model.spaces.map(space, Mapping { binary, ..mapping })
            });
        }
        let Some(mut binary) = Binary::of_map(map) else { return };
        self.files.describe(map, moment.time, &mut binary);
        if machine == MachineId::Host && binary.build_id.is_none() && self.is_jit_memfd(map, moment) {
            binary = Binary::of_perf_map(map.pid, None);
        }
        match binary.kind {
            // The recorder was not allowed to see the kernel's addresses.
            BinaryKind::Kernel { .. } if mapping.end.0 == 0 => mapping.end = VirtAddr(u64::MAX),
            BinaryKind::Vdso { .. } => mapping.offset = ImageOffset(0),
            // The id tells the builds apart. Without one, the mark keeps a newer file from being used.
            BinaryKind::File if binary.build_id.is_some() => {
                binary.path.truncate(cache::without_deleted(map.path).len())
            }
            BinaryKind::File => binary.inode = Inode::of(map.identity),
            _ => {}
        }
        let (is_file, has_only_inode) = (binary.kind == BinaryKind::File, binary.inode.is_some());
        if binary.is_absolute() {
            mapping.offset = ImageOffset(mapping.start.0);
        }
        if map.mode.is_kernel() {
            mapping.binary = BinaryId(self.binaries.intern(binary));
            self.change_kernel(machine, moment, |model, space| model.spaces.map(space, mapping));
        } else if machine == MachineId::Host {
            let process = self.thread(map.pid, map.tid, moment).process;
            self.notice_jit_dump(map, process, moment.time, events);
            mapping.binary = match binary.kind {
                BinaryKind::Jit { .. } => self.jit_memory(map, process, moment),
                _ => BinaryId(self.binaries.intern(binary)),
            };
            if is_file {
                let mapper = Mapper { pid: map.pid, start: mapping.start, end: mapping.end };
                self.mappers.entry(mapping.binary).or_insert([mapper; 2])[1] = mapper;
            }
            if has_only_inode && !mapping.is_data {
                let code = mapping.offset..mapping.offset_of(mapping.end);
                let longest = self.code_of_files.entry(mapping.binary).or_insert(code.clone());
                if map.length > longest.end.0.wrapping_sub(longest.start.0) {
                    *longest = code;
                }
            }
            let process = process.0 as usize;
            let moment = self.begin_mapping(moment);
            let old = self.processes[process].latest().unwrap_or_default();
            let current = self.spaces.map(old.current, mapping);
            self.processes[process].set(moment, ProcessSpace { current, ..old });
        }
    }

    fn ksymbol(&mut self, symbol: &Ksymbol<'_>, moment: Moment) {
        let (start, end) = (symbol.start, VirtAddr(symbol.start.0.saturating_add(symbol.length.into())));
        if symbol.removed {
            return self.change_kernel(MachineId::Host, moment, |model, space| {
                model.spaces.unmap(space, start, end)
            });
        }
        let kind = BinaryKind::Generated { start };
        let binary = Binary::new(kind, CpuMode::Kernel, symbol.name.to_vec());
        let mapping = Mapping {
            start,
            end,
            offset: ImageOffset(start.0),
            binary: BinaryId(self.binaries.intern(binary)),
            is_data: false,
        };
        self.change_kernel(MachineId::Host, moment, |model, space| model.spaces.map(space, mapping));
    }

    fn change_kernel(
        &mut self,
        machine: MachineId,
        moment: Moment,
        change: impl FnOnce(&mut Model, SpaceId) -> SpaceId,
    ) {
        let moment = self.begin_mapping(moment);
        let old = self.machines.entry(machine).or_default().kernel.latest().unwrap_or_default();
        let new = change(self, old);
        self.machines.entry(machine).or_default().kernel.set(moment, new);
    }

    /// Gives the moment to file a change of maps under. Changes that no sample can fall between, such as
    /// all those that were synthesized, share a moment and so make a single version.
    fn begin_mapping(&mut self, moment: Moment) -> Moment {
        if !self.mapped_at.is_one_with(moment, self.clock) {
            self.spaces.seal();
            self.mapped_at = moment;
        }
        self.mapped_at
    }

    /// The thread that now has `tid`, which is made up if there is none or if it is another process's.
    pub(super) fn thread(&mut self, pid: Pid, tid: Tid, moment: Moment) -> &mut Thread {
        let known = self.machines.get(&MachineId::Host).and_then(|host| host.threads.get(&tid)?.latest());
        let id = known.filter(|id| self.threads[id.0 as usize].pid == pid).unwrap_or_else(|| {
            let process = if tid == pid.main_thread() {
                self.new_process(pid, None, moment)
            } else {
                self.thread(pid, pid.main_thread(), moment).process
            };
            self.new_thread(pid, tid, process, moment)
        });
        &mut self.threads[id.0 as usize]
    }

    fn new_thread(&mut self, pid: Pid, tid: Tid, process: ProcessId, moment: Moment) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        self.threads.push(Thread {
            pid,
            tid,
            process,
            names: Timeline::default(),
            first_name: None,
            parent: None,
        });
        self.machines.entry(MachineId::Host).or_default().threads.entry(tid).or_default().set(moment, id);
        id
    }

    fn new_process(&mut self, pid: Pid, parent: Option<ProcessSpace>, moment: Moment) -> ProcessId {
        let execution =
            parent.map_or_else(|| self.notes.execution(pid, Timestamp(0)), |parent| parent.execution);
        let current = parent.unwrap_or_default().current;
        let mut spaces = Timeline::default();
        spaces.set(moment, ProcessSpace { current, before_exec: SpaceId::EMPTY, execution });
        self.processes.push(spaces);
        ProcessId(self.processes.len() as u32 - 1)
    }
}

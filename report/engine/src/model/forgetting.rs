//! Drops the versions of address spaces that lie in the past, for a recording that has no end.

use std::path::Path;

use foldhash::HashSet;
use perfpipe_common::Timestamp;

use super::{Model, ProcessId, ProcessSpace};

/// A smaller model is not worth the caches that the workers lose.
const FEWEST_NODES: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct Forgetting {
    /// How large the tree of maps was after the last time.
    nodes: usize,
    /// The processes that were gone then. Their last samples have been seen since.
    departed: HashSet<ProcessId>,
    count: u32,
}

impl Model {
    /// For a recording of this machine that goes on. Nothing may be asked about the time before `time` any more.
    pub(crate) fn forget_maps_before(&mut self, time: Timestamp) {
        if self.spaces.node_count() < FEWEST_NODES.max(2 * self.forgetting.nodes) {
            return;
        }
        for process in self.forgetting.departed.drain() {
            self.processes[process.0 as usize] = Default::default();
        }
        let mut copier = self.spaces.copier();
        for spaces in &mut self.processes {
            spaces.forget_before(time);
            spaces.change_each(|old| ProcessSpace {
                current: copier.copy(old.current),
                before_exec: copier.copy(old.before_exec),
                ..old
            });
        }
        for machine in self.machines.values_mut() {
            machine.kernel.forget_before(time);
            machine.kernel.change_each(|old| copier.copy(old));
        }
        self.spaces = copier.finish();
        let leaders = self.threads.iter().filter(|thread| thread.tid == thread.pid.main_thread());
        let with_maps = leaders.filter(|leader| self.processes[leader.process.0 as usize].latest().is_some());
        let departed = with_maps.filter(|leader| !Path::new(&format!("/proc/{}", leader.pid)).exists());
        self.forgetting = Forgetting {
            nodes: self.spaces.node_count(),
            departed: departed.map(|leader| leader.process).collect(),
            count: self.forgetting.count + 1,
        };
    }

    /// It changes when the ids of address spaces do, so that what was cached by those is void.
    pub(crate) fn numbering(&self) -> u32 {
        self.forgetting.count
    }
}

#[cfg(test)]
mod tests {
    use perfpipe_common::abi::CpuMode;
    use perfpipe_common::records::Mmap;
    use perfpipe_common::{EventTable, Pid, VirtAddr};

    use super::*;
    use crate::model::{MachineId, Moment};

    #[test]
    fn maps_that_come_and_go_leave_nothing_behind() {
        let (mut model, pid) = (Model::of_running_processes(), Pid(std::process::id() as i32));
        let at = |turn: u64| Moment::end_of(Timestamp(turn));
        let start = |turn: u64| VirtAddr((1 + turn % 200) << 20);
        for turn in 1..=50_000 {
            let (mode, tid, length) = (CpuMode::User, pid.main_thread(), 4096 * (1 + turn % 3));
            let map = Mmap {
                mode,
                pid,
                tid,
                start: start(turn),
                length,
                protection: 5,
                path: b"/a",
                ..Mmap::default()
            };
            model.mmap(&map, at(turn), &EventTable::default());
            model.settle();
            model.forget_maps_before(Timestamp(turn.saturating_sub(100)));
            assert!(model.spaces.node_count() < FEWEST_NODES);
        }
        assert!(model.numbering() >= 3);
        let space = model.thread_at(MachineId::Host, pid, pid.main_thread(), at(49_950)).user.current;
        assert!((0..200).all(|turn| model.mapping(space, start(turn)).is_some()));
    }
}

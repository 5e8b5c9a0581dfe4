//! Says which address space each address of a sample belongs to.

use perfpipe_common::abi::{CpuMode, context};
use perfpipe_common::{VirtAddr, Words};

use super::{CodeAddress, Hit, StackEnd};
use crate::model::{Cookie, MachineId, Moment, SpaceId};

/// The kernel's default for `perf_event_max_stack`, which holds when the attr gives no limit.
const KERNEL_MAX_STACK: usize = 127;

impl Hit<'_> {
    /// Where the sample hit.
    #[inline]
    pub fn leaf(&self) -> CodeAddress {
        self.code(self.mode, self.sample.ip.unwrap_or_default())
    }

    /// An address that comes with no privilege level, such as the end of a branch.
    pub fn anywhere(&self, address: VirtAddr) -> CodeAddress {
        let modes = if self.mode.is_guest() {
            [CpuMode::GuestUser, CpuMode::GuestKernel]
        } else {
            [CpuMode::User, CpuMode::Kernel]
        };
        let mut candidates = modes.into_iter().map(|mode| self.code(mode, address));
        let mapped = candidates.find(|code| self.index.model.mapping(code.space, address).is_some());
        mapped.unwrap_or_else(|| self.code(modes[usize::from(address.0 >> 63 == 1)], address))
    }

    /// The instruction that the thread was at in user space, or that it returns to from the kernel.
    pub(super) fn user_code(&self, address: VirtAddr) -> CodeAddress {
        let code = self.code(CpuMode::User, address);
        if self.mode == CpuMode::Kernel {
            CodeAddress { space: self.space_during_exec(address), ..code }
        } else {
            code
        }
    }

    /// Visits the frames that the kernel found, from the leaf outward, `limit` at most.
    #[inline(always)]
    pub fn walk_recorded(&self, limit: usize, mut visit: impl FnMut(CodeAddress)) -> StackEnd {
        self.walk_runs(limit, |first, callers| first.with_callers(callers).for_each(&mut visit))
    }

    /// The same, for each run of frames in one address space: its first frame, and the others' addresses.
    #[inline(always)]
    pub(super) fn walk_runs(&self, limit: usize, mut visit: impl FnMut(CodeAddress, Words<'_>)) -> StackEnd {
        let (mut rest, mut depth, mut may_defer) = (self.sample.callchain, 0, true);
        let mut code = self.code(self.mode, VirtAddr(0));
        while let Some(word) = rest.get(0) {
            rest = rest.split_at(1).1;
            if word < context::FIRST {
                if depth == limit {
                    return StackEnd::Whole;
                }
                let length = rest.iter().position(|word| word >= context::FIRST).unwrap_or(rest.len());
                let callers;
                (callers, rest) = rest.split_at(length.min(limit - depth - 1));
                visit(CodeAddress { address: VirtAddr(word), ..code }, callers);
                depth += 1 + callers.len();
                continue;
            }
            let mode = match word {
                context::KERNEL => CpuMode::Kernel,
                context::USER => CpuMode::User,
                context::HYPERVISOR => match StackEnd::spelled_by(rest.iter()) {
                    Some(end) if depth < limit => return end,
                    _ => CpuMode::Hypervisor,
                },
                context::GUEST | context::GUEST_KERNEL => CpuMode::GuestKernel,
                context::GUEST_USER => CpuMode::GuestUser,
                // A deferred chain cannot defer again.
                context::USER_DEFERRED if may_defer => {
                    let Some(deferred) = self.deferred(rest.get(0)) else { return StackEnd::NeverDelivered };
                    (rest, may_defer) = (deferred, false);
                    CpuMode::User
                }
                _ => return StackEnd::Garbled,
            };
            code = self.code(mode, VirtAddr(0));
            if mode == CpuMode::User && self.mode == CpuMode::Kernel && rest.len() == 1 {
                code.space = self.space_during_exec(rest.get(0).map(VirtAddr).unwrap_or_default());
            }
        }
        if depth == limit { StackEnd::Whole } else { self.end_at_depth(depth) }
    }

    /// Why a chain that the kernel walked has this many frames and no more.
    #[inline]
    pub(super) fn end_at_depth(&self, depth: usize) -> StackEnd {
        let kernel_limit = if self.attr.sample_max_stack == 0 {
            KERNEL_MAX_STACK
        } else {
            self.attr.sample_max_stack.into()
        };
        if depth == kernel_limit { StackEnd::KernelLimit } else { StackEnd::Whole }
    }

    #[inline]
    fn code(&self, mode: CpuMode, address: VirtAddr) -> CodeAddress {
        let space = match mode {
            _ if mode.is_guest() != self.mode.is_guest() => self.space_across_machines(mode),
            CpuMode::User | CpuMode::GuestUser => self.thread.user.current,
            CpuMode::Kernel | CpuMode::GuestKernel => self.thread.kernel,
            CpuMode::Hypervisor | CpuMode::Unknown => SpaceId::EMPTY,
        };
        CodeAddress { space, mode, address, is_return: false }
    }

    /// For a chain that passes from a guest to its host, or the other way.
    #[cold]
    fn space_across_machines(&self, mode: CpuMode) -> SpaceId {
        let machine = if mode.is_guest() { MachineId::Guest(self.thread.pid) } else { MachineId::Host };
        let model = &self.index.model;
        match mode {
            CpuMode::User => {
                model.thread_at(machine, self.thread.pid, self.thread.tid, self.moment).user.current
            }
            _ if mode.is_kernel() => {
                model.kernel_at(machine, self.moment, &mut (Moment::FIRST..Moment::LAST))
            }
            _ => SpaceId::EMPTY,
        }
    }

    /// Inside an exec the old stack is gone, but the one user frame left is still the old program's.
    fn space_during_exec(&self, address: VirtAddr) -> SpaceId {
        let user = self.thread.user;
        if self.index.model.mapping(user.current, address).is_some() || user.before_exec == SpaceId::EMPTY {
            user.current
        } else {
            user.before_exec
        }
    }

    fn deferred(&self, cookie: Option<u64>) -> Option<Words<'_>> {
        self.index
            .model
            .deferred_callchain(Cookie { tid: self.thread.tid, value: cookie? }, self.record.order)
    }
}

//! What the samples of one event hold, from the flags and from its own terms.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::{AttrFlags, BranchFormat, SampleFormat};

use super::spec::{ChainMethod, Origin};
use super::{CallGraph, EventSpec, Request, Side};

pub const DEFAULT_STACK_COPY: u32 = 8192;

/// The registers that go with a copied stack, as in perf: all general ones. Zero where none is known.
pub const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    // The kernel does not sample DS, ES, FS and GS.
    0xff_0fff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

/// The processor keeps the user's calls that have not returned yet.
const CALL_STACK: BranchFormat = BranchFormat::USER
    .union(BranchFormat::CALL_STACK)
    .union(BranchFormat::NO_FLAGS)
    .union(BranchFormat::NO_CYCLES)
    .union(BranchFormat::HW_INDEX);

/// What the flags ask of every event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    /// The fields that need no other setting.
    pub fields: SampleFormat,
    pub branches: BranchFormat,
    pub user_registers: u64,
    pub interrupt_registers: u64,
    /// The only side of call chains to record.
    pub chain_side: Option<Side>,
    pub context_switches: bool,
    pub no_inherit: bool,
}

impl Request {
    pub(super) fn call_graph_of(&self, spec: &EventSpec) -> Option<CallGraph> {
        let (own, common) = (&spec.overrides, self.call_graph.unwrap_or_default());
        let plain = CallGraph { max_depth: common.max_depth, ..CallGraph::default() };
        let mut call_graph = match own.call_graph {
            // A depth alone asks for call chains.
            None => self.call_graph.or(own.max_stack.map(|_| plain))?,
            Some(ChainMethod::None) => return None,
            Some(ChainMethod::FramePointers) => plain,
            Some(ChainMethod::CopiedStack) => {
                CallGraph { stack_copy: common.stack_copy.or(Some(DEFAULT_STACK_COPY)), ..plain }
            }
            Some(ChainMethod::BranchRecords) => CallGraph { by_branches: true, ..plain },
        };
        call_graph.max_depth = own.max_stack.unwrap_or(call_graph.max_depth);
        call_graph.stack_copy = call_graph.stack_copy.map(|bytes| own.stack_size.unwrap_or(bytes));
        Some(call_graph)
    }

    /// The most bytes of stack that a sample holds.
    pub(super) fn stack_copy(&self) -> usize {
        let copies = self.events.iter().filter_map(|spec| self.call_graph_of(spec)?.stack_copy);
        copies.max().unwrap_or(0) as usize
    }

    pub(super) fn add_contents(&self, spec: &EventSpec, attr: &mut EventAttr) {
        use SampleFormat as F;
        let contents = &self.contents;
        attr.sample_type |= contents.fields;
        if spec.is_traced() {
            attr.sample_type |= F::CPU;
        }
        if spec.tracepoint().is_some() {
            attr.sample_type |= F::RAW;
        }
        attr.sample_regs_user = contents.user_registers;
        attr.sample_regs_intr = contents.interrupt_registers;
        if !attr.is_dummy() {
            attr.branch_sample_type = spec.overrides.branches.unwrap_or(contents.branches);
        }
        if let Some(call_graph) = self.call_graph_of(spec) {
            self.add_call_graph(spec, call_graph, attr);
        }
        attr.sample_type.set(F::BRANCH_STACK, !attr.branch_sample_type.is_empty());
        attr.sample_type.set(F::REGS_USER, attr.sample_regs_user != 0);
        attr.sample_type.set(F::REGS_INTR, attr.sample_regs_intr != 0);
    }

    fn add_call_graph(&self, spec: &EventSpec, call_graph: CallGraph, attr: &mut EventAttr) {
        let side = self.contents.chain_side;
        attr.sample_type |= SampleFormat::CALLCHAIN;
        attr.sample_max_stack = call_graph.max_depth;
        // Without this, the kernel asks for the right to sample it even of an event that leaves it out.
        attr.flags
            .set(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL, !spec.samples_kernel() || side == Some(Side::User));
        if side == Some(Side::Kernel) {
            attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        } else if let Some(bytes) = call_graph.stack_copy {
            attr.sample_type |= SampleFormat::STACK_USER;
            attr.sample_regs_user |= USER_REGISTERS;
            attr.sample_stack_user = bytes;
            if spec.is_traced() || spec.counter.origin == Origin::Device {
                // The raw field has data of its own, so there is no place for a frame-pointer chain.
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            } else {
                // The raw field comes empty, and the readers move the user's frame-pointer chain into it.
                attr.sample_type |= SampleFormat::RAW;
            }
        } else if call_graph.by_branches && !attr.is_dummy() {
            attr.branch_sample_type = CALL_STACK;
        }
    }
}

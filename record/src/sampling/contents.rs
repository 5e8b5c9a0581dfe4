//! What the samples of one event hold, from the flags and from its own terms.

use perfpipe_common::EventAttr;
use perfpipe_common::abi::{AttrFlags, BranchFormat, SampleFormat};
use perfpipe_events::values::USER_REGISTERS;
use perfpipe_events::{ChainMethod, EventSpec, Origin, Side};

use super::first_caller;
use super::request::{CallGraph, Method, Request};

/// The processor keeps the user's calls that have not returned yet.
const CALL_STACK: BranchFormat = BranchFormat::USER
    .union(BranchFormat::CALL_STACK)
    .union(BranchFormat::NO_FLAGS)
    .union(BranchFormat::NO_CYCLES)
    .union(BranchFormat::HW_INDEX);

impl Request {
    pub(super) fn call_graph_of(&self, spec: &EventSpec) -> Option<CallGraph> {
        let (own, common) = (&spec.overrides, self.call_graph.unwrap_or_default());
        let method = match own.call_graph {
            // A depth alone asks for call chains.
            None => self.call_graph.or(own.max_stack.map(|_| common))?.method,
            Some(ChainMethod::None) => return None,
            Some(ChainMethod::FramePointers) => Method::FramePointers,
            Some(ChainMethod::CopiedStack) if matches!(common.method, Method::Copied(_)) => common.method,
            Some(ChainMethod::CopiedStack) => Method::Unwound,
            Some(ChainMethod::BranchRecords) => Method::Branches,
        };
        let method = match (method, own.stack_size) {
            (Method::Unwound | Method::Copied(_), Some(bytes)) if USER_REGISTERS != 0 => {
                Method::Copied(bytes)
            }
            (Method::Unwound, _) if self.lacks_unwinder || USER_REGISTERS == 0 => Method::FramePointers,
            _ => method,
        };
        Some(CallGraph { max_depth: own.max_stack.unwrap_or(common.max_depth), method })
    }

    /// Whether the event's stacks are unwound while recording.
    pub(super) fn unwinds(&self, spec: &EventSpec) -> bool {
        self.call_graph_of(spec).is_some_and(|call_graph| call_graph.method == Method::Unwound)
            && self.contents.chain_side != Some(Side::Kernel)
            && !spec.is_hardware_trace()
    }

    pub fn needs_unwinder(&self) -> bool {
        self.events.iter().any(|spec| self.unwinds(spec))
    }

    /// Whether the kernel keeps the newest samples. Those that are unwound are kept by the readers.
    pub(super) fn overwrites_rings(&self) -> bool {
        self.overwrite && !self.needs_unwinder()
    }

    /// The most bytes of stack that a stored sample holds.
    pub(super) fn stack_copy(&self) -> usize {
        let copy = |spec| {
            if let Method::Copied(bytes) = self.call_graph_of(spec)?.method { Some(bytes) } else { None }
        };
        self.events.iter().filter_map(copy).max().unwrap_or(0) as usize
    }

    pub(super) fn add_contents(&self, spec: &EventSpec, attr: &mut EventAttr) {
        use SampleFormat as F;
        let contents = &self.contents;
        attr.sample_type |= contents.fields;
        if spec.is_tracepoint_or_probe() {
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
        } else if let Method::Copied(bytes) = call_graph.method {
            attr.sample_type |= SampleFormat::STACK_USER;
            attr.sample_regs_user |= USER_REGISTERS;
            attr.sample_stack_user = bytes;
            if spec.is_tracepoint_or_probe() || spec.counter.origin == Origin::Device {
                // The raw field has data of its own, so there is no place for a frame-pointer chain.
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            } else {
                // The raw field comes empty, and the readers move the user's frame-pointer chain into it.
                attr.sample_type |= SampleFormat::RAW;
            }
        } else if call_graph.method == Method::Branches && !attr.is_dummy() {
            attr.branch_sample_type = CALL_STACK;
        } else if call_graph.method == Method::FramePointers && !attr.is_dummy() {
            first_caller::ask_for(spec, attr);
        }
    }
}

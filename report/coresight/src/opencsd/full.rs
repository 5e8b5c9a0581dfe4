//! OpenCSD following trace through the code by itself, in every protocol and instruction set.

use std::ffi::c_void;
use std::marker::PhantomData;

use opencsd_sys as sys;
use perfpipe_common::VirtAddr;
use perfpipe_common::coresight::Registers;
use perfpipe_common::records::TimeConversion;

use super::Tree;
use crate::DecoderError;
use crate::situation::{Context, Situation};
use crate::step::{Ending, Gap, InstructionSet, Program, Range, Step};

#[derive(Debug)]
pub struct FullDecoder<P> {
    tree: Tree,
    situation: Situation,
    last_read: VirtAddr,
    bearings: Bearings,
    /// The callbacks are made for it, since each instruction is read through them.
    program: PhantomData<fn(P)>,
}

/// At an exception, OpenCSD's ETMv4 decoder walks from its last address even if the trace has not said where the
/// CPU is. That address is then stale, or was never set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bearings {
    AlwaysChecked,
    Known,
    Lost,
}

impl Bearings {
    fn turn(&mut self, to: Bearings) {
        if *self != Bearings::AlwaysChecked {
            *self = to;
        }
    }
}

struct Feeding<'a, P> {
    bearings: &'a mut Bearings,
    situation: &'a mut Situation,
    last_read: &'a mut VirtAddr,
    program: &'a mut P,
    steps: &'a mut Vec<Step>,
}

impl<P: Program> FullDecoder<P> {
    pub fn new(unit: Registers, conversion: TimeConversion) -> Result<Self, DecoderError> {
        let tree = Tree::new(unit, sys::OCSD_CREATE_FLG_FULL_DECODER, add_callbacks::<P>)?;
        Ok(FullDecoder {
            tree,
            situation: Situation::new(unit, conversion),
            last_read: VirtAddr(0),
            bearings: if matches!(unit, Registers::Etm4 { .. }) {
                Bearings::Lost
            } else {
                Bearings::AlwaysChecked
            },
            program: PhantomData,
        })
    }

    /// Appends the steps that `bytes` complete. After damage, it goes on at the next point of synchronization.
    pub fn feed(&mut self, mut bytes: &[u8], program: &mut P, steps: &mut Vec<Step>) {
        self.situation.resume(program);
        while !bytes.is_empty() {
            let FullDecoder { situation, last_read, bearings, .. } = self;
            let mut feeding = Feeding { situation, last_read, bearings, program, steps };
            // SAFETY: both callbacks take a `Feeding` of this `P`.
            if !unsafe { self.tree.process(&mut bytes, &mut feeding) } {
                steps.extend([Step::Gap(Gap::Damaged), Step::Break]);
                self.bearings.turn(Bearings::Lost);
            }
        }
    }
}

/// OpenCSD's own cache of code is off: with ETMv3 and PTM, it would outlive a switch of process.
fn add_callbacks<P: Program>(&Tree { handle, slot, .. }: &Tree) -> bool {
    let (slot, any_space) = (slot.cast(), sys::_ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY);
    // SAFETY: the lock is held, and the slot outlives the tree.
    unsafe {
        sys::ocsd_dt_set_gen_elem_outfn(handle, Some(on_element::<P>), slot) == 0
            && sys::ocsd_dt_add_callback_mem_acc(handle, 0, u64::MAX, any_space, Some(on_read::<P>), slot)
                == 0
            && sys::ocsd_dt_set_mem_acc_cacheing(handle, 0, 0, 0) == 0
    }
}

unsafe extern "C" fn on_read<P: Program>(
    slot: *const c_void,
    address: u64,
    _: sys::ocsd_mem_space_acc_t,
    length: u32,
    into: *mut u8,
) -> u32 {
    // SAFETY: it is called only within `feed`, with room for `length` bytes.
    let (feeding, into) = unsafe {
        (
            &mut **slot.cast::<*mut Feeding<'_, P>>(),
            std::slice::from_raw_parts_mut(into.cast::<std::mem::MaybeUninit<u8>>(), length as usize),
        )
    };
    *feeding.last_read = VirtAddr(address);
    // Every decoder asks for one word at a time.
    let (Some(word), mut bytes) = (into.first_chunk_mut(), [0; 4]) else { return 0 };
    let count = feeding.program.read(VirtAddr(address), &mut bytes);
    *word = bytes.map(std::mem::MaybeUninit::new);
    count as u32
}

unsafe extern "C" fn on_element<P: Program>(
    slot: *const c_void,
    _: u32,
    _: u8,
    element: *const sys::ocsd_generic_trace_elem,
) -> sys::ocsd_datapath_resp_t {
    // SAFETY: it is called only within `feed`, and the element lives until it returns.
    let (feeding, element) = unsafe { (&mut **slot.cast::<*mut Feeding<'_, P>>(), &*element) };
    feeding.take(element);
    sys::_ocsd_datapath_resp_t_OCSD_RESP_CONT
}

impl<P: Program> Feeding<'_, P> {
    #[inline]
    fn take(&mut self, element: &sys::ocsd_generic_trace_elem) {
        // SAFETY: each type that is read below keeps its detail in this first word of the union.
        let detail = || unsafe { element.__bindgen_anon_2.exception_number };
        let step = match element.elem_type {
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE
            | sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC
                if *self.bearings == Bearings::Lost =>
            {
                return;
            }
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => Step::Ran(range_of(element, detail())),
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_PE_CONTEXT => {
                self.bearings.turn(Bearings::Known);
                self.situation.switch(context_of(&element.context), self.program)
            }
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP => {
                return self.steps.extend(self.situation.stamp(element.timestamp, self.program));
            }
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION => Step::Exception(detail()),
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION_RET => Step::ExceptionReturn,
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC => {
                Step::Gap(Gap::NoCode(VirtAddr(element.st_addr)))
            }
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TRACE_ON => {
                self.steps.extend(
                    (detail() == sys::_trace_on_reason_t_TRACE_ON_OVERFLOW)
                        .then_some(Step::Gap(Gap::Overflow)),
                );
                Step::Break
            }
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_NO_SYNC
            | sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EO_TRACE => {
                self.bearings.turn(Bearings::Lost);
                self.steps.extend(match detail() {
                    sys::_unsync_info_t_UNSYNC_BAD_PACKET => Some(Step::Gap(Gap::Damaged)),
                    sys::_unsync_info_t_UNSYNC_BAD_IMAGE => Some(Step::Gap(Gap::OtherCode(*self.last_read))),
                    _ => None,
                });
                Step::Break
            }
            _ => return,
        };
        self.steps.push(step);
    }
}

#[inline]
fn range_of(element: &sys::ocsd_generic_trace_elem, count: u32) -> Range {
    // SAFETY: both members of the union are the same word of plain bits.
    let bits = unsafe { element.__bindgen_anon_1.__bindgen_anon_1 };
    let last = match (element.last_i_type, element.last_i_subtype) {
        (
            sys::_ocsd_instr_type_OCSD_INSTR_BR | sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT,
            sys::_ocsd_instr_subtype_OCSD_S_INSTR_BR_LINK,
        ) => Ending::Call,
        (sys::_ocsd_instr_type_OCSD_INSTR_BR, _) if bits.last_instr_cond() != 0 => Ending::ConditionalJump,
        (sys::_ocsd_instr_type_OCSD_INSTR_BR, _) => Ending::Jump,
        (sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT, sys::_ocsd_instr_subtype_OCSD_S_INSTR_NONE) => {
            Ending::IndirectJump
        }
        (sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT, sys::_ocsd_instr_subtype_OCSD_S_INSTR_V8_ERET) => {
            Ending::ExceptionReturn
        }
        (sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT, _) => Ending::Return,
        _ => Ending::Other,
    };
    Range {
        start: VirtAddr(element.st_addr),
        length: element.en_addr.wrapping_sub(element.st_addr) as u32,
        count,
        set: match element.isa {
            sys::_ocsd_isa_ocsd_isa_thumb2 => InstructionSet::T32,
            sys::_ocsd_isa_ocsd_isa_arm => InstructionSet::A32,
            _ => InstructionSet::A64,
        },
        last,
        last_size: bits.last_instr_sz() as u8,
        is_taken: last != Ending::Other && bits.last_instr_exec() != 0,
    }
}

fn context_of(context: &sys::ocsd_pe_context) -> Context {
    let valid = &context.__bindgen_anon_1;
    Context {
        is_at_el1: valid.el_valid() != 0 && context.exception_level == sys::_ocsd_ex_level_ocsd_EL1,
        id: (valid.ctxt_id_valid() != 0).then_some(context.context_id),
        vmid: (valid.vmid_valid() != 0).then_some(context.vmid),
    }
}

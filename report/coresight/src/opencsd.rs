//! The one wrapper around OpenCSD, Arm's reference decoder.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use opencsd_sys as sys;
use perfpipe_common::coresight::Registers;
use perfpipe_common::records::TimeConversion;
use perfpipe_common::{Tid, Timestamp, VirtAddr};

use crate::DecoderError;
use crate::step::{Ending, Gap, InstructionSet, Owner, Program, Range, Step};

/// With these, OpenCSD notices most code that does not fit the trace. Thumb's IT blocks would fool the first.
const CHECKS: u32 = sys::OCSD_OPFLG_N_UNCOND_DIR_BR_CHK
    | sys::OCSD_OPFLG_N_UNCOND_CHK_NO_THUMB
    | sys::OCSD_OPFLG_CHK_RANGE_CONTINUE
    | sys::ETM4_OPFLG_PKTDEC_AA64_OPCODE_CHK;
const MOST_BYTES_PER_CALL: usize = 1 << 20;

/// Turns one unbroken stretch of one unit's trace into steps.
#[derive(Debug)]
pub struct Decoder<P> {
    tree: sys::dcd_tree_handle_t,
    /// OpenCSD keeps this address for its callbacks. During `feed`, it points to the `Feeding`.
    slot: *mut *mut c_void,
    state: State,
    position: u32,
    /// The callbacks are made for it, since each instruction is read through them.
    program: PhantomData<fn(P)>,
}

// SAFETY: a tree shares nothing with others outside `lock_library`, and only `&mut self` reaches it.
unsafe impl<P> Send for Decoder<P> {}

#[derive(Clone, Copy, Debug)]
struct State {
    ids: ThreadIds,
    conversion: TimeConversion,
    owner: Owner,
    time: Option<Timestamp>,
    last_read: VirtAddr,
}

/// Where the trace has the ids of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ThreadIds {
    Nowhere,
    ContextId,
    /// The host's kernel runs at EL2.
    Vmid,
}

struct Feeding<'a, P> {
    state: &'a mut State,
    program: &'a mut P,
    steps: &'a mut Vec<Step>,
}

/// OpenCSD lists its trees in variables that nothing guards, and would keep its last error in another.
fn lock_library() -> MutexGuard<'static, ()> {
    static LISTS: Mutex<()> = Mutex::new(());
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        // SAFETY: it only sets a level, before there is any tree.
        unsafe { sys::ocsd_def_errlog_init(sys::_ocsd_err_severity_t_OCSD_ERR_SEV_NONE, 0) };
    });
    LISTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<P: Program> Decoder<P> {
    pub fn new(unit: Registers, conversion: TimeConversion) -> Result<Self, DecoderError> {
        let state = State {
            ids: ThreadIds::of(unit),
            conversion,
            owner: Owner::default(),
            time: None,
            last_read: VirtAddr(0),
        };
        let lock = lock_library();
        // SAFETY: the lock is held. `Drop` destroys the tree, and accepts the null of a failure.
        let tree = unsafe { sys::ocsd_create_dcd_tree(sys::_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0) };
        let decoder = Decoder {
            tree,
            slot: Box::into_raw(Box::new(ptr::null_mut())),
            state,
            position: 0,
            program: PhantomData,
        };
        let is_ready = !tree.is_null() && decoder.add_unit(unit) && decoder.add_callbacks();
        drop(lock);
        if is_ready { Ok(decoder) } else { Err(DecoderError::Registers) }
    }

    fn add_unit(&self, unit: Registers) -> bool {
        const PTM_VERSION: u32 = 0x300;
        let (core_prof, reg_traceidr) = (sys::_ocsd_core_profile_profile_CortexA, 1);
        match unit {
            Registers::Etm3 { cr: reg_ctrl, ccer: reg_ccer, idr: reg_idr } => {
                let (reg_trc_id, arch_ver) = (reg_traceidr, sys::_ocsd_arch_version_ARCH_V7);
                if reg_idr & PTM_VERSION == PTM_VERSION {
                    self.add(
                        c"PTM",
                        0,
                        &sys::ocsd_ptm_cfg { reg_idr, reg_ctrl, reg_ccer, reg_trc_id, arch_ver, core_prof },
                    )
                } else {
                    self.add(
                        c"ETMV3",
                        0,
                        &sys::ocsd_etmv3_cfg { reg_idr, reg_ctrl, reg_ccer, reg_trc_id, arch_ver, core_prof },
                    )
                }
            }
            Registers::Etm4 {
                configr: reg_configr,
                idr0: reg_idr0,
                idr1: reg_idr1,
                idr2: reg_idr2,
                idr8: reg_idr8,
                devarch,
                ..
            } => {
                // From ETMv4.4 on, a core may have the instructions that came after Armv8.0.
                let is_recent = devarch.is_some() || reg_idr1 >> 4 & 0xf >= 4;
                let arch_ver = if is_recent {
                    sys::_ocsd_arch_version_ARCH_AA64
                } else {
                    sys::_ocsd_arch_version_ARCH_V8
                };
                match devarch {
                    Some(reg_devarch) => {
                        let config = sys::ocsd_ete_cfg {
                            reg_idr0,
                            reg_idr1,
                            reg_idr2,
                            reg_idr8,
                            reg_devarch,
                            reg_configr,
                            reg_traceidr,
                            arch_ver,
                            core_prof,
                        };
                        self.add(c"ETE", CHECKS, &config)
                    }
                    None => {
                        let [reg_idr9, reg_idr10, reg_idr11, reg_idr12, reg_idr13] = [0; 5];
                        let config = sys::ocsd_etmv4_cfg {
                            reg_idr0,
                            reg_idr1,
                            reg_idr2,
                            reg_idr8,
                            reg_idr9,
                            reg_idr10,
                            reg_idr11,
                            reg_idr12,
                            reg_idr13,
                            reg_configr,
                            reg_traceidr,
                            arch_ver,
                            core_prof,
                        };
                        self.add(c"ETMV4I", CHECKS, &config)
                    }
                }
            }
        }
    }

    fn add<Config>(&self, protocol: &CStr, checks: u32, config: &Config) -> bool {
        let flags = (sys::OCSD_CREATE_FLG_FULL_DECODER | checks) as i32;
        // SAFETY: the lock is held, and `add_unit` passes each protocol's own type of config, which is copied.
        0 == unsafe {
            sys::ocsd_dt_create_decoder(
                self.tree,
                protocol.as_ptr(),
                flags,
                ptr::from_ref(config).cast(),
                &mut 0,
            )
        }
    }

    /// OpenCSD's own cache of code is off: with ETMv3 and PTM, it would outlive a switch of process.
    fn add_callbacks(&self) -> bool {
        let (slot, any_space) = (self.slot.cast(), sys::_ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY);
        // SAFETY: the lock is held, and the slot outlives the tree.
        unsafe {
            sys::ocsd_dt_set_gen_elem_outfn(self.tree, Some(on_element::<P>), slot) == 0
                && sys::ocsd_dt_add_callback_mem_acc(
                    self.tree,
                    0,
                    u64::MAX,
                    any_space,
                    Some(on_read::<P>),
                    slot,
                ) == 0
                && sys::ocsd_dt_set_mem_acc_cacheing(self.tree, 0, 0, 0) == 0
        }
    }

    /// Appends the steps that `bytes` complete. After damage, it goes on at the next point of synchronization.
    pub fn feed(&mut self, mut bytes: &[u8], program: &mut P, steps: &mut Vec<Step>) {
        program.switch_to(self.state.owner);
        self.state.time.inspect(|&time| program.advance_to(time));
        while !bytes.is_empty() {
            let mut feeding = Feeding { state: &mut self.state, program, steps };
            let (length, mut used) = (bytes.len().min(MOST_BYTES_PER_CALL) as u32, 0);
            // SAFETY: `bytes` has that length, and the callbacks alone use `feeding` until the calls return.
            let has_failed = unsafe {
                *self.slot = (&raw mut feeding).cast();
                let data = sys::_ocsd_datapath_op_t_OCSD_OP_DATA;
                let answer = sys::ocsd_dt_process_data(
                    self.tree,
                    data,
                    self.position,
                    length,
                    bytes.as_ptr(),
                    &mut used,
                );
                let has_failed = answer >= sys::_ocsd_datapath_resp_t_OCSD_RESP_FATAL_NOT_INIT;
                if has_failed {
                    sys::ocsd_dt_process_data(
                        self.tree,
                        sys::_ocsd_datapath_op_t_OCSD_OP_RESET,
                        0,
                        0,
                        ptr::null(),
                        &mut 0,
                    );
                }
                has_failed
            };
            steps.extend(has_failed.then_some([Step::Gap(Gap::Damaged), Step::Break]).into_iter().flatten());
            let used = used.clamp(1, length);
            (bytes, self.position) = (&bytes[used as usize..], self.position.wrapping_add(used));
        }
    }
}

impl<P> Drop for Decoder<P> {
    fn drop(&mut self) {
        let _lock = lock_library();
        // SAFETY: the lock is held, both were made in `new`, and nothing uses the slot once the tree is gone.
        unsafe {
            sys::ocsd_destroy_dcd_tree(self.tree);
            drop(Box::from_raw(self.slot));
        }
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
    feeding.state.last_read = VirtAddr(address);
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
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => Step::Ran(range_of(element, detail())),
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_PE_CONTEXT => {
                self.state.owner = self.state.ids.owner(&element.context, self.state.owner);
                self.program.switch_to(self.state.owner);
                Step::Switch(self.state.owner)
            }
            // A counter that was never started gives zeros.
            sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP if element.timestamp != 0 => {
                let time = *self.state.time.insert(self.state.conversion.time(element.timestamp));
                self.program.advance_to(time);
                Step::Time(time)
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
                self.steps.extend(match detail() {
                    sys::_unsync_info_t_UNSYNC_BAD_PACKET => Some(Step::Gap(Gap::Damaged)),
                    sys::_unsync_info_t_UNSYNC_BAD_IMAGE => {
                        Some(Step::Gap(Gap::OtherCode(self.state.last_read)))
                    }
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

impl ThreadIds {
    fn of(unit: Registers) -> ThreadIds {
        const ETM3_CONTEXT_ID: u32 = 3 << 14;
        const ETM4_CONTEXT_ID: u32 = 1 << 6;
        const ETM4_VMID: u32 = 1 << 7 | 1 << 15;
        match unit {
            Registers::Etm3 { cr, .. } if cr & ETM3_CONTEXT_ID != 0 => ThreadIds::ContextId,
            Registers::Etm4 { configr, .. } if configr & ETM4_VMID != 0 => ThreadIds::Vmid,
            Registers::Etm4 { configr, .. } if configr & ETM4_CONTEXT_ID != 0 => ThreadIds::ContextId,
            _ => ThreadIds::Nowhere,
        }
    }

    /// A kernel that writes context ids runs at EL1 itself, so guests cannot be told from it.
    fn owner(self, context: &sys::ocsd_pe_context, before: Owner) -> Owner {
        let valid = &context.__bindgen_anon_1;
        let id = match self {
            ThreadIds::ContextId if valid.ctxt_id_valid() != 0 => Some(context.context_id),
            ThreadIds::Vmid if valid.vmid_valid() != 0 => Some(context.vmid),
            _ => None,
        };
        Owner {
            is_guest: self != ThreadIds::ContextId
                && valid.el_valid() != 0
                && context.exception_level == sys::_ocsd_ex_level_ocsd_EL1,
            tid: id.map(|id| Tid(id as i32)).or(before.tid),
        }
    }
}

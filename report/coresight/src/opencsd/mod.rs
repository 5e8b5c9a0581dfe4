//! The one wrapper around OpenCSD, Arm's reference decoder.
//!
//! A [`PacketReader`] has it only cut trace into packets. A [`FullDecoder`] has it follow them through the code too.

mod full;
mod packets;

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

pub use full::FullDecoder;
use opencsd_sys as sys;
pub use packets::{Packet, PacketReader};
use perfpipe_common::coresight::Registers;

use crate::DecoderError;

/// With these, OpenCSD notices most code that does not fit the trace. Thumb's IT blocks would fool the first.
const CHECKS: u32 = sys::OCSD_OPFLG_N_UNCOND_DIR_BR_CHK
    | sys::OCSD_OPFLG_N_UNCOND_CHK_NO_THUMB
    | sys::OCSD_OPFLG_CHK_RANGE_CONTINUE
    | sys::ETM4_OPFLG_PKTDEC_AA64_OPCODE_CHK;
const MOST_BYTES_PER_CALL: usize = 1 << 20;

/// OpenCSD's decoder for one unit.
#[derive(Debug)]
struct Tree {
    handle: sys::dcd_tree_handle_t,
    /// OpenCSD keeps this address for its callbacks. During `process`, it points to what they work on.
    slot: *mut *mut c_void,
    position: u32,
}

// SAFETY: a tree shares nothing with others outside `lock_library`, and only `&mut self` reaches it.
unsafe impl Send for Tree {}

/// From ETMv4.4 on, a core may have the instructions that came after Armv8.0.
pub fn has_recent_instructions(idr1: u32, devarch: Option<u32>) -> bool {
    devarch.is_some() || idr1 >> 4 & 0xf >= 4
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

impl Tree {
    /// `depth` says how far it decodes. `add_callbacks` is called with the lock held.
    fn new(unit: Registers, depth: u32, add_callbacks: fn(&Tree) -> bool) -> Result<Tree, DecoderError> {
        let lock = lock_library();
        // SAFETY: the lock is held. `Drop` destroys the tree, and accepts the null of a failure.
        let handle = unsafe { sys::ocsd_create_dcd_tree(sys::_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0) };
        let tree = Tree { handle, slot: Box::into_raw(Box::new(ptr::null_mut())), position: 0 };
        let is_ready = !handle.is_null() && tree.add_unit(unit, depth) && add_callbacks(&tree);
        drop(lock);
        if is_ready { Ok(tree) } else { Err(DecoderError::Registers) }
    }

    fn add_unit(&self, unit: Registers, depth: u32) -> bool {
        const PTM_VERSION: u32 = 0x300;
        let (core_prof, reg_traceidr) = (sys::_ocsd_core_profile_profile_CortexA, 1);
        match unit {
            Registers::Etm3 { cr: reg_ctrl, ccer: reg_ccer, idr: reg_idr } => {
                let (reg_trc_id, arch_ver) = (reg_traceidr, sys::_ocsd_arch_version_ARCH_V7);
                if reg_idr & PTM_VERSION == PTM_VERSION {
                    self.add(
                        c"PTM",
                        depth,
                        &sys::ocsd_ptm_cfg { reg_idr, reg_ctrl, reg_ccer, reg_trc_id, arch_ver, core_prof },
                    )
                } else {
                    self.add(
                        c"ETMV3",
                        depth,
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
                let arch_ver = if has_recent_instructions(reg_idr1, devarch) {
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
                        self.add(c"ETE", depth | CHECKS, &config)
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
                        self.add(c"ETMV4I", depth | CHECKS, &config)
                    }
                }
            }
        }
    }

    fn add<Config>(&self, protocol: &CStr, flags: u32, config: &Config) -> bool {
        let config = ptr::from_ref(config).cast();
        // SAFETY: the lock is held, and `add_unit` passes each protocol's own type of config, which is copied.
        0 == unsafe {
            sys::ocsd_dt_create_decoder(self.handle, protocol.as_ptr(), flags as i32, config, &mut 0)
        }
    }

    /// Takes some of `bytes` off their front. If it cannot make sense of them, it starts afresh and gives false.
    ///
    /// # Safety
    ///
    /// `T` must be the type that this tree's callbacks take the slot to point to.
    unsafe fn process<T>(&mut self, bytes: &mut &[u8], context: &mut T) -> bool {
        let (length, mut used) = (bytes.len().min(MOST_BYTES_PER_CALL) as u32, 0);
        let (data, reset) = (sys::_ocsd_datapath_op_t_OCSD_OP_DATA, sys::_ocsd_datapath_op_t_OCSD_OP_RESET);
        // SAFETY: `bytes` has that length, and the callbacks alone use `context` until the calls return.
        let is_sound = unsafe {
            *self.slot = ptr::from_mut(context).cast();
            let answer = sys::ocsd_dt_process_data(
                self.handle,
                data,
                self.position,
                length,
                bytes.as_ptr(),
                &mut used,
            );
            let is_sound = answer < sys::_ocsd_datapath_resp_t_OCSD_RESP_FATAL_NOT_INIT;
            if !is_sound {
                sys::ocsd_dt_process_data(self.handle, reset, 0, 0, ptr::null(), &mut 0);
            }
            is_sound
        };
        let used = used.max(1).min(length);
        (*bytes, self.position) = (&bytes[used as usize..], self.position.wrapping_add(used));
        is_sound
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _lock = lock_library();
        // SAFETY: the lock is held, both were made in `new`, and nothing uses the slot once the tree is gone.
        unsafe {
            sys::ocsd_destroy_dcd_tree(self.handle);
            drop(Box::from_raw(self.slot));
        }
    }
}

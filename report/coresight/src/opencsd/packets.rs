//! OpenCSD cutting ETMv4 or ETE trace into packets.

use std::ffi::c_void;

use opencsd_sys as sys;
use perfpipe_common::VirtAddr;
use perfpipe_common::coresight::Registers;

use super::Tree;
use crate::DecoderError;
use crate::situation::Context;

#[derive(Clone, Copy, Debug)]
pub enum Packet {
    Sync,
    /// It follows a `Sync`. In a plain one, no speculation or transaction is under way.
    Info {
        is_plain: bool,
    },
    On,
    Overflow,
    /// A bit for each branch, the oldest lowest.
    Atoms {
        taken: u32,
        count: u8,
    },
    Address(VirtAddr),
    Context(Context),
    /// The address that follows is where it came, which may be the target of the branch before.
    Exception {
        number: u32,
        is_at_target: bool,
    },
    ExceptionReturn,
    Timestamp(u64),
    TimestampMarker,
    /// It says nothing of the program's way.
    Aside,
    Unusual,
    Unreadable,
}

#[derive(Debug)]
pub struct PacketReader(Tree);

impl PacketReader {
    pub fn new(unit: Registers) -> Result<PacketReader, DecoderError> {
        let Registers::Etm4 { .. } = unit else { return Err(DecoderError::Registers) };
        Tree::new(unit, sys::OCSD_CREATE_FLG_PACKET_PROC, add_callback).map(PacketReader)
    }

    /// Appends the packets that `bytes` complete.
    pub fn feed(&mut self, mut bytes: &[u8], packets: &mut Vec<Packet>) {
        while !bytes.is_empty() {
            // SAFETY: the callback takes a `Vec<Packet>`.
            if !unsafe { self.0.process(&mut bytes, packets) } {
                packets.push(Packet::Unreadable);
            }
        }
    }
}

fn add_callback(&Tree { handle, slot, .. }: &Tree) -> bool {
    let (sink, callback) = (sys::_ocsd_c_api_cb_types_OCSD_C_API_CB_PKT_SINK, on_packet as *mut c_void);
    // SAFETY: the lock is held, the slot outlives the tree, and a sink has the type of `on_packet`.
    0 == unsafe { sys::ocsd_dt_attach_packet_callback(handle, 0, sink, callback, slot.cast()) }
}

unsafe extern "C" fn on_packet(
    slot: *const c_void,
    _: sys::ocsd_datapath_op_t,
    _: u32,
    packet: *const c_void,
) -> sys::ocsd_datapath_resp_t {
    // SAFETY: it is called only within `feed`. The packet is null, or one of ETMv4 that lives until it returns.
    let (packets, packet) =
        unsafe { (&mut **slot.cast::<*mut Vec<Packet>>(), packet.cast::<sys::ocsd_etmv4_i_pkt>().as_ref()) };
    packet.into_iter().for_each(|packet| translate(packet, packets));
    sys::_ocsd_datapath_resp_t_OCSD_RESP_CONT
}

#[inline]
fn translate(packet: &sys::ocsd_etmv4_i_pkt, packets: &mut Vec<Packet>) {
    const ADDRESS_IS_A_TARGET: u32 = 2;
    // SAFETY: the members of each union are the same word of plain bits.
    let (valid, info) = unsafe { (packet.pkt_valid.bits, packet.trace_info.bits) };
    let address = || {
        if packet.v_addr_ISA == 0 { Packet::Address(VirtAddr(packet.v_addr.val)) } else { Packet::Unusual }
    };
    let translated = match packet.type_ {
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F1
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F2
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F3
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F4
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F5
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ATOM_F6 => {
            Packet::Atoms { taken: packet.atom.En_bits, count: packet.atom.num }
        }
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_MATCH
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_S_IS0
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_L_32IS0
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_L_64IS0 => address(),
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_CTXT_L_32IS0
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ADDR_CTXT_L_64IS0 => {
            packets.push(context(&packet.context));
            address()
        }
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_CTXT => context(&packet.context),
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_EXCEPT => Packet::Exception {
            number: packet.exception_info.exceptionType(),
            is_at_target: packet.exception_info.addr_interp() == ADDRESS_IS_A_TARGET,
        },
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_EXCEPT_RTN => Packet::ExceptionReturn,
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_TIMESTAMP => Packet::Timestamp(packet.ts.timestamp),
        sys::_ocsd_etmv4_i_pkt_type_ETE_PKT_I_TS_MARKER => Packet::TimestampMarker,
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_ASYNC => Packet::Sync,
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_TRACE_INFO => Packet::Info {
            is_plain: info.in_trans_state() == 0
                && (valid.spec_depth_valid() == 0 || packet.curr_spec_depth == 0),
        },
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_TRACE_ON => Packet::On,
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_OVERFLOW => Packet::Overflow,
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_IGNORE | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_EVENT => {
            Packet::Aside
        }
        sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_CCNT_F1
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_CCNT_F2
        | sys::_ocsd_etmv4_i_pkt_type_ETM4_PKT_I_CCNT_F3
            if valid.commit_elem_valid() == 0 || packet.commit_elements == 0 =>
        {
            Packet::Aside
        }
        _ => Packet::Unusual,
    };
    packets.push(translated);
}

fn context(context: &sys::etmv4_context_t) -> Packet {
    let bits = &context.__bindgen_anon_1;
    match (bits.updated(), bits.SF()) {
        (0, _) => Packet::Aside,
        (_, 0) => Packet::Unusual,
        _ => Packet::Context(Context {
            is_at_el1: bits.EL() == 1,
            id: (bits.updated_c() != 0).then_some(context.ctxtID),
            vmid: (bits.updated_v() != 0).then_some(context.VMID),
        }),
    }
}

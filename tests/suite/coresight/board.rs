//! A made-up board: programs of branches and no-ops, the hardware trace of random walks through them, and a
//! recording.

use std::fs::File;

use perfpipe_common::abi::{AttrFlags, CpuMode, SampleFormat as F};
use perfpipe_common::coresight::{Header, Registers, TraceId, Unit};
use perfpipe_common::records::{Aux, AuxTrace, Comm, Mmap, SampleId, Trailer};
use perfpipe_common::{
    Cpu, Encoder, Event, EventAttr, EventId, Metadata, Pid, Tid, Timestamp, VirtAddr, Writer,
};
use perfpipe_tests::Scratch;

/// Every program is mapped here.
pub const BASE: u64 = 0x10000;
const BLOCKS: usize = 16;
const PMU: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Etm3,
    Ptm,
    Etm4,
    Ete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Set {
    A64,
    A32,
    T32,
}

/// Blocks of no-ops that each end in a conditional branch.
pub struct Program {
    /// The addresses of each block's instructions, and the block that it branches to.
    blocks: Vec<(Vec<u64>, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ring {
    Raw,
    /// In frames, in the ring of CPU 0.
    Shared,
    /// In frames, and with no CPU or time in the records.
    OfThread,
    Snapshot,
}

pub struct Board {
    pub scratch: Scratch,
    /// The CPU, the thread and the address of each instruction that ran.
    pub ran: Vec<(u32, i32, u64)>,
    protocol: Protocol,
    set: Set,
    ring: Ring,
    random: fastrand::Rng,
    attr: EventAttr,
    records: Vec<u8>,
    copies: Vec<u64>,
    heads: [u64; 2],
    time: u64,
}

impl Board {
    pub fn new(protocol: Protocol, set: Set, ring: Ring) -> Board {
        let sample_type = F::IP
            | F::TID
            | F::IDENTIFIER
            | if ring == Ring::OfThread { F::empty() } else { F::TIME | F::CPU };
        let attr = EventAttr {
            kind: PMU,
            sample_period: 1,
            sample_type,
            flags: AttrFlags::SAMPLE_ID_ALL,
            ..EventAttr::default()
        };
        let etm4 = |idr1, devarch| Registers::Etm4 {
            configr: 1 << 6,
            idr0: 0x2800_0ea1,
            idr1,
            idr2: 0x488,
            idr8: 0,
            authstatus: 0xcc,
            devarch,
        };
        let registers = match protocol {
            Protocol::Etm3 => Registers::Etm3 { cr: 3 << 14, ccer: 0x3440_08f2, idr: 0x410c_f250 },
            Protocol::Ptm => Registers::Etm3 { cr: 3 << 14, ccer: 0x34c0_1ac2, idr: 0x411c_f312 },
            Protocol::Etm4 => etm4(0x4100_f403, None),
            Protocol::Ete => etm4(0x4100_fff0, Some(0x4770_5a13)),
        };
        let unit = |cpu| Unit {
            cpu: Cpu(cpu),
            id: TraceId(0x10 + 2 * cpu as u8),
            registers,
            has_kernel_time: false,
        };
        let version = if protocol == Protocol::Etm3 { 0 } else { 1 };
        let mut records = Vec::new();
        let header =
            Header { version, pmu: PMU, is_snapshot: ring == Ring::Snapshot, units: vec![unit(0), unit(1)] };
        header.encode(&mut Encoder::native(&mut records)).unwrap();
        let (scratch, random) = (Scratch::new(), fastrand::Rng::with_seed(7));
        Board {
            scratch,
            ran: Vec::new(),
            protocol,
            set,
            ring,
            random,
            attr,
            records,
            copies: Vec::new(),
            heads: [0; 2],
            time: 0,
        }
    }

    fn origin(&mut self, cpu: u32, tid: i32) -> SampleId {
        self.time += 1000;
        SampleId {
            task: Some((Pid(tid), Tid(tid))),
            time: Some(Timestamp(self.time)),
            id: Some(EventId(1)),
            cpu: Some(Cpu(cpu)),
            stream_id: None,
        }
    }

    /// A process takes this name, and maps a new program of the same name.
    pub fn exec(&mut self, tid: i32, name: &str) -> Program {
        let (program, code) = self.program();
        self.scratch.write(name, code);
        let (origin, path) = (self.origin(0, tid), format!("/{name}"));
        let (trailer, out) = (Trailer::Of(&self.attr, origin), &mut Encoder::native(&mut self.records));
        let (pid, tid) = (Pid(tid), Tid(tid));
        Comm { pid, tid, name: name.as_bytes(), exec: true }.encode(trailer, out).unwrap();
        let (mode, protection) = (CpuMode::User, Mmap::PROT_EXEC);
        let map = Mmap {
            mode,
            pid,
            tid,
            start: VirtAddr(BASE),
            length: 4096,
            protection,
            path: path.as_bytes(),
            ..Mmap::default()
        };
        map.encode(trailer, out).unwrap();
        program
    }

    fn program(&mut self) -> (Program, Vec<u8>) {
        let (mut blocks, mut code) = (Vec::<(Vec<u64>, usize)>::new(), Vec::new());
        for _ in 0..BLOCKS {
            let mut addresses = Vec::new();
            for _ in 0..self.random.usize(0..4) {
                addresses.push(BASE + code.len() as u64);
                code.extend_from_slice(match self.set {
                    Set::A64 => b"\x1f\x20\x03\xd5",
                    Set::A32 => b"\x00\xf0\x20\xe3",
                    Set::T32 if self.random.bool() => b"\xaf\xf3\x00\x80",
                    Set::T32 => &b"\x00\xbf"[..],
                });
            }
            addresses.push(BASE + code.len() as u64);
            code.resize(code.len() + if self.set == Set::T32 { 2 } else { 4 }, 0);
            blocks.push((addresses, self.random.usize(0..BLOCKS)));
        }
        for (addresses, target) in &blocks {
            let from = *addresses.last().unwrap();
            let distance = blocks[*target].0[0].wrapping_sub(from) as u32;
            let (word, size) = match self.set {
                Set::A64 => (0x5400_0001 | (distance >> 2 & 0x7ffff) << 5, 4),
                Set::A32 => (0x1a00_0000 | distance.wrapping_sub(8) >> 2 & 0xff_ffff, 4),
                Set::T32 => (0xd100 | distance.wrapping_sub(4) >> 1 & 0xff, 2),
            };
            code[(from - BASE) as usize..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
        }
        code.resize(4096, 0);
        (Program { blocks }, code)
    }

    /// One fragment, in which each of these threads takes so many branches in turn.
    pub fn run(&mut self, cpu: u32, turns: &[(i32, &Program, usize)]) {
        let mut packets = match self.protocol {
            Protocol::Etm3 | Protocol::Ptm => [&[0; 5][..], &[0x80]].concat(),
            Protocol::Etm4 | Protocol::Ete => [&[0; 11][..], &[0x80, 0x01, 0x00]].concat(),
        };
        for &(tid, program, branches) in turns {
            packets.extend(self.start(tid));
            let mut block = 0;
            for _ in 0..branches {
                let ((addresses, target), is_taken) =
                    (&program.blocks[block], block == BLOCKS - 1 || self.random.bool());
                self.ran.extend(addresses.iter().map(|&address| (cpu, tid, address)));
                packets.push(match self.protocol {
                    Protocol::Etm3 if is_taken => 0x80 | (addresses.len() as u8) << 2,
                    Protocol::Etm3 => 0xc0 | (addresses.len() as u8 - 1) << 2,
                    Protocol::Ptm => 0x84 | u8::from(!is_taken) << 1,
                    Protocol::Etm4 | Protocol::Ete => 0xf6 | u8::from(is_taken),
                });
                block = if is_taken { *target } else { block + 1 };
            }
        }
        self.store(cpu, turns[0].0, packets);
    }

    /// Tracing begins, for a thread in user space at the start of its program.
    fn start(&self, tid: i32) -> Vec<u8> {
        let (id, address) =
            (tid.to_le_bytes(), (BASE as u32 | u32::from(self.set == Set::T32)).to_le_bytes());
        match (self.protocol, self.set) {
            (Protocol::Etm3, _) => [&[0x08][..], &id, &[0x29], &address].concat(),
            (Protocol::Ptm, _) => [&[0x08][..], &address, &[0x29], &id].concat(),
            (_, Set::A64) => [&[0x04, 0x85, 0, 0x00, 0x01, 0, 0, 0, 0, 0, 0xb0][..], &id].concat(),
            (_, Set::A32) => [&[0x04, 0x82, 0, 0x00, 0x01, 0, 0xa0][..], &id].concat(),
            (_, Set::T32) => [&[0x04, 0x83, 0, 0x00, 0x01, 0, 0xa0][..], &id].concat(),
        }
    }

    fn store(&mut self, cpu: u32, tid: i32, packets: Vec<u8>) {
        let mut bytes = if self.ring == Ring::Raw { packets } else { frames(0x10 + 2 * cpu as u8, &packets) };
        let ring = if matches!(self.ring, Ring::Raw | Ring::Snapshot) { cpu } else { 0 };
        let (offset, size) = (self.heads[ring as usize], bytes.len() as u64);
        self.heads[ring as usize] += size;
        let aux = match self.ring {
            Ring::Raw => Aux { offset, size, flags: Aux::RAW },
            Ring::Snapshot => Aux { offset: offset + size, size, flags: Aux::OVERWRITE },
            Ring::Shared | Ring::OfThread => Aux { offset, size, flags: 0 },
        };
        let origin = self.origin(ring, tid);
        let out = &mut Encoder::native(&mut self.records);
        aux.encode(Trailer::Of(&self.attr, origin), out).unwrap();
        self.copies.push(out.position() as u64);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let (cpu, tid) =
            if self.ring == Ring::OfThread { (None, Tid(tid)) } else { (Some(Cpu(ring)), Tid::NONE) };
        AuxTrace { size: bytes.len() as u64, offset, reference: self.time, ring, tid, cpu }.encode(out);
        out.bytes(&bytes);
    }

    /// Writes `perf.data`, and gives the place of each copy of hardware trace in it.
    pub fn save(&self) -> Vec<u64> {
        let mut metadata = Metadata::default();
        metadata.events.push(Event {
            attr: self.attr.clone(),
            ids: vec![EventId(1)],
            name: Some(b"cs_etm//u".to_vec()),
        });
        let file = File::create(self.scratch.path("perf.data")).unwrap();
        let mut writer = Writer::file(&file, &metadata).unwrap();
        let places: Vec<u64> = self.copies.iter().map(|copy| writer.position().unwrap() + copy).collect();
        metadata
            .features
            .set_aux_index(&places.iter().map(|&place| (place, AuxTrace::SIZE as u16)).collect::<Vec<_>>());
        writer.write(&self.records).unwrap();
        writer.finish(&metadata).unwrap();
        places
    }
}

/// Each frame names the unit anew. The last ones take a byte each, and then turn to the padding's id.
fn frames(id: u8, packets: &[u8]) -> Vec<u8> {
    let (whole, rest) = packets.as_chunks::<14>();
    let full = whole.iter().map(|bytes| {
        let mut frame = [&[id << 1 | 1][..], bytes, &[0]].concat();
        for position in (2..15).step_by(2) {
            frame[15] |= (frame[position] & 1) << (position / 2);
            frame[position] &= !1;
        }
        frame
    });
    full.chain(rest.iter().map(|&byte| [&[id << 1 | 1, byte, 1][..], &[0; 13]].concat())).flatten().collect()
}

//! The shortcut gives the steps that OpenCSD gives, on random code and trace.

use fastrand::Rng;
use perfpipe_common::{Tid, Timestamp, VirtAddr};

use super::*;
use crate::step::{Gap, Owner};

const BASE: u64 = 0x40_0000;
const WORDS: u32 = 256;
const SYNC_AND_INFO: [u8; 15] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x01, 0x01, 0x00];

/// Odd and even threads have different code.
struct Code([Vec<u32>; 2], usize);

impl Program for Code {
    fn switch_to(&mut self, owner: Owner) {
        self.1 = owner.tid.unwrap_or(Tid(0)).0 as usize % 2;
    }

    fn advance_to(&mut self, _: Timestamp) {}

    fn read(&mut self, address: VirtAddr, into: &mut [u8]) -> usize {
        let word = self.0[self.1].get((address.0.wrapping_sub(BASE) / 4) as usize);
        word.map(|word| into.copy_from_slice(&word.to_le_bytes())).map_or(0, |()| 4)
    }
}

fn instruction(random: &mut Rng) -> u32 {
    let near = random.i32(-20..20) as u32;
    match random.u32(..1000) {
        0..100 => 0x5400_0000 | (near & 0x7ffff) << 5,
        100..150 => 0xb500_0000 | (near & 0x7ffff) << 5,
        150..200 => 0x3600_0000 | (near & 0x3fff) << 5,
        200..210 => random.choice([0x1400_0000, 0x9400_0000]).unwrap() | near & 0x3ff_ffff,
        210..260 => random
            .choice([0xd61f_0020, 0xd63f_0040, 0xd65f_03c0, 0xd69f_03e0, 0xd503_3fdf, 0xd503_207f])
            .unwrap(),
        260 => random.u32(..),
        _ => 0x9100_0400,
    }
}

fn hardware_trace(random: &mut Rng) -> Vec<u8> {
    let address = |random: &mut Rng, header: u8| {
        let address = BASE as u32 + 4 * random.u32(..WORDS + 8);
        let [_, _, third, fourth] = address.to_le_bytes();
        vec![header, (address >> 2) as u8 & 0x7f, (address >> 9) as u8 & 0x7f, third, fourth]
    };
    // In 64 bits, with a context id.
    let context = |random: &mut Rng| vec![0xb0 | random.u8(..2), random.u8(1..5), 0, 0, 0];
    let with_context = |random: &mut Rng| [address(random, 0x82), context(random)].concat();
    let mut bytes = [vec![0xf7; random.usize(..3)], SYNC_AND_INFO.into(), with_context(random)].concat();
    for _ in 0..40 {
        bytes.extend(match random.u32(..200) {
            0..30 => [vec![0xf7], address(random, 0x9a)].concat(),
            30..40 => [vec![0x04], with_context(random)].concat(),
            40..45 => [vec![0xf7, 0x81], context(random)].concat(),
            45..55 => [vec![0x06, random.choice([0x05, 0x5c]).unwrap()], address(random, 0x9a)].concat(),
            55..58 => [vec![0x06, 0x5c], with_context(random)].concat(),
            58..68 => vec![0x02, random.u8(..0x80)],
            68..70 => [&[0x00, 0x05][..], &SYNC_AND_INFO, &[0x04], &with_context(random)].concat(),
            70..74 => SYNC_AND_INFO.into(),
            74..78 => vec![random.choice([0x07, 0x88, 0x71, 0x80]).unwrap()],
            78 => vec![random.u8(..)],
            _ => vec![random.choice([0xf7, 0xf7, 0xf6, 0xdb, 0xd9, 0xff, 0xc0]).unwrap()],
        });
    }
    bytes
}

fn unit(random: &mut Rng) -> Registers {
    let (idr1, devarch) = random
        .choice([
            (0x4100_f403, None),
            (0x4100_f443, None),
            (0x4100_fff3, Some(0x4770_5a13)),
            (0x4100_fff3, Some(0x4771_5a13)),
        ])
        .unwrap();
    let (idr0, idr2) = (0x2800_0ea1 | u32::from(random.bool()) << 23, 0x488 | u32::from(random.bool()) << 31);
    Registers::Etm4 { configr: 0x841, idr0, idr1, idr2, idr8: 0, authstatus: 0, devarch }
}

/// The steps, and whether the shortcut was taken to the end.
fn decode_both_ways(bytes: &[u8], unit: Registers, code: &mut Code, random: &mut Rng) -> (Vec<Step>, bool) {
    let mut both =
        [(); 2].map(|()| (Decoder::new(bytes, unit, TimeConversion::default()).unwrap(), Vec::new()));
    both[1].0.shortcut = None;
    while both[0].0.fed < bytes.len() {
        let length = random.usize(1..40);
        both.iter_mut().for_each(|(decoder, steps)| decoder.feed(length, code, steps));
        assert_eq!(both[0].1, both[1].1, "{unit:x?} {:x?}", &bytes[..both[0].0.fed]);
    }
    let [(decoder, steps), _] = both;
    (steps, decoder.shortcut.is_some())
}

#[test]
fn any_trace_gives_the_same_steps() {
    let (mut random, mut walked) = (Rng::with_seed(1), Vec::new());
    for _ in 0..1500 {
        let mut code = Code([(); 2].map(|()| (0..WORDS).map(|_| instruction(&mut random)).collect()), 0);
        let (steps, took_shortcut) =
            decode_both_ways(&hardware_trace(&mut random), unit(&mut random), &mut code, &mut random);
        walked.extend(steps.into_iter().filter(|_| took_shortcut));
    }
    let count = |fits: fn(&Step) -> bool| walked.iter().filter(|step| fits(step)).count();
    let counts = [
        count(|step| matches!(step, Step::Ran(_))) / 100,
        count(|step| matches!(step, Step::Exception(_))),
        count(|step| matches!(step, Step::ExceptionReturn)),
        count(|step| matches!(step, Step::Time(_))),
        count(|step| matches!(step, Step::Gap(Gap::NoCode(_)))),
        count(|step| matches!(step, Step::Gap(Gap::Overflow))),
    ];
    assert!(counts.iter().all(|&count| count > 30), "{counts:?}");
}

#[test]
fn any_branch_or_system_instruction_ends_a_range_as_in_opencsd() {
    let (mut random, mut known) = (Rng::with_seed(2), 0);
    let bytes = [&SYNC_AND_INFO[..], &[0x82, 0, 0, 0x40, 0, 0x30, 0xdb]].concat();
    let seeds = [
        0xd61f_0000,
        0xd65f_0bff,
        0xd69f_03e0,
        0xd69f_0bff,
        0xd71f_0800,
        0xd503_30df,
        0xd503_205f,
        0xd503_1000,
    ];
    for _ in 0..3000 {
        let flipped = (0..random.u32(..4)).fold(0, |bits, _| bits | 1 << random.u32(..32));
        let any = random.u32(..) & !(0b111 << 26) | 0b101 << 26;
        let word = if random.u32(..3) == 0 { any } else { random.choice(seeds).unwrap() ^ flipped };
        let mut code = Code([vec![word, 0xd65f_03c0], Vec::new()], 0);
        known += u32::from(decode_both_ways(&bytes, unit(&mut random), &mut code, &mut random).1);
    }
    assert!(known > 1500, "{known}");
}

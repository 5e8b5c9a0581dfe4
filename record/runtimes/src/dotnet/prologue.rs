//! Where a method of x86_64 has its return address, at the instructions where its frame pointer does not tell.

use crate::memory::{Pointer, View};

/// No prologue pushes and reserves in more bytes, and no epilogue undoes that in more.
const LONGEST: usize = 40;
const LARGEST_METHOD: u64 = 1 << 20;
const RET: u8 = 0xc3;
const POP_RBP: u8 = 0x5d;

/// What a method does to the stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prologue {
    /// For each instruction that moves the stack pointer: where it ends, and by how many bytes.
    moves: Vec<(u64, u64)>,
    /// From here on, it has set its frame pointer.
    framed_from: Option<u64>,
}

impl Prologue {
    pub fn read(start: Pointer, memory: &mut View<'_>) -> Option<Prologue> {
        memory.array::<LONGEST>(start).map(|code| Prologue::of(&code))
    }

    fn of(code: &[u8]) -> Prologue {
        let (mut moves, mut end) = (Vec::new(), 0);
        loop {
            let (length, bytes) = match code[end..] {
                [0x50..=0x57, ..] => (1, 8),
                [0x41, 0x50..=0x57, ..] => (2, 8),
                [0x48, 0x83, 0xec, size, ..] => (4, size.into()),
                [0x48, 0x81, 0xec, a, b, c, d, ..] => (7, u32::from_le_bytes([a, b, c, d]).into()),
                // `vzeroupper`
                [0xc5, 0xf8, 0x77, ..] => (3, 0),
                _ => break,
            };
            end += length;
            moves.push((end as u64, bytes));
        }
        Prologue { moves, framed_from: (code.first() == Some(&0x55)).then_some(end as u64 + 1) }
    }

    /// How many bytes lie on top of the return address, `offset` into the method. `None` if the frame pointer tells.
    /// `around` is the code from the byte before on, unless a call returns there.
    pub fn pushed_at(&self, offset: u64, around: Option<[u8; LONGEST]>) -> Option<u64> {
        let pushed = self.moves.iter().filter(|&&(end, _)| end <= offset).map(|&(_, bytes)| bytes).sum();
        match (self.framed_from, around) {
            (Some(start), _) if offset < start => Some(pushed),
            (Some(_), Some([_, RET, ..] | [POP_RBP, 0xe9 | 0xff, ..] | [POP_RBP, 0x48, 0xff, ..])) => Some(0),
            (Some(_), _) => None,
            (None, around) => around.and_then(|code| left_by_epilogue(&code[1..])).or(Some(pushed)),
        }
    }
}

/// The size of the frame of a method that took over from a slower form of itself in the middle of a loop. Its frame
/// pointer leads past its caller, and only its epilogue covers both forms' frames.
pub fn size_after_replacement(start: Pointer, size: u64, memory: &mut View<'_>) -> Option<u64> {
    let code = memory.bytes(start, size.min(LARGEST_METHOD))?;
    let mut additions = (0..code.len()).filter(|&at| matches!(code[at..], [0x48, 0x81 | 0x83, 0xc4, ..]));
    additions.find_map(|at| left_by_epilogue(&code[at..]))
}

/// How many bytes the code takes off the stack, if it does nothing else before it returns.
pub fn left_by_epilogue(code: &[u8]) -> Option<u64> {
    let (mut rest, mut total) = (&code[..code.len().min(LONGEST)], 0);
    loop {
        let (length, bytes) = match *rest {
            [RET, ..] => return Some(total),
            [0x58..=0x5f, ..] => (1, 8),
            [0x41, 0x58..=0x5f, ..] => (2, 8),
            [0x48, 0x83, 0xc4, size, ..] => (4, size.into()),
            [0x48, 0x81, 0xc4, a, b, c, d, ..] => (7, u32::from_le_bytes([a, b, c, d]).into()),
            _ => return None,
        };
        (rest, total) = (&rest[length..], total + bytes);
    }
}

#[test]
fn the_frame_pointer_tells_only_between_a_prologue_and_its_epilogue() {
    let framed = Prologue::of(b"\x55\x41\x57\x48\x83\xec\x18\x48\x8d\x6c\x24\x20");
    assert_eq!(
        [0, 1, 3, 7, 12].map(|offset| framed.pushed_at(offset, None)),
        [Some(0), Some(8), Some(16), Some(40), None]
    );
    assert_eq!(framed.pushed_at(90, Some([RET; LONGEST])), Some(0));
    let bare = Prologue::of(b"\x53\x50\x8b\xdf");
    let mut popping = [RET; LONGEST];
    popping[1] = 0x5b;
    assert_eq!([bare.pushed_at(9, None), bare.pushed_at(90, Some(popping))], [Some(16), Some(8)]);
}

//! Puts a fragment together from the copies of its ring, which may end anywhere within it.

use std::borrow::Cow;

use perfpipe_common::records::Aux;
use perfpipe_coresight::frames::FRAME_SIZE;

/// An offset in the ring, and the bytes from there on, with up to seven of padding.
pub type RingCopy<'a> = (u64, &'a [u8]);

/// As much of a fragment's start as was copied, or in a snapshot of its end. The copies are in order.
pub fn fragment<'a>(copies: &[RingCopy<'a>], aux: Aux) -> Cow<'a, [u8]> {
    if !aux.has(Aux::OVERWRITE) {
        return read(copies, aux.offset, aux.offset.saturating_add(aux.size));
    }
    // Its offset is that of its end, and its start may have been overwritten.
    let Some(last) =
        Some(copies.partition_point(|copy| end(copy) < aux.offset)).filter(|&it| it < copies.len())
    else {
        return Cow::Borrowed(&[]);
    };
    let (wanted, mut first) = (aux.offset.saturating_sub(aux.size), last);
    while first > 0 && copies[first].0 > wanted && end(&copies[first - 1]) >= copies[first].0 {
        first -= 1;
    }
    let kept = aux.offset.saturating_sub(copies[first].0).min(aux.size);
    // Frames are then counted from its end.
    let partial_frame = if aux.has(Aux::RAW) || kept == aux.size { 0 } else { kept % FRAME_SIZE as u64 };
    read(&copies[first..=last], aux.offset - kept + partial_frame, aux.offset)
}

fn end(copy: &RingCopy<'_>) -> u64 {
    copy.0.saturating_add(copy.1.len() as u64)
}

/// Stops at the first gap.
fn read<'a>(copies: &[RingCopy<'a>], mut at: u64, until: u64) -> Cow<'a, [u8]> {
    let mut bytes = Cow::Borrowed(&[][..]);
    let first = copies.partition_point(|copy| copy.0 <= at).saturating_sub(1);
    for (number, copy) in copies.iter().enumerate().skip(first) {
        if copy.0 > at || at >= until {
            break;
        }
        // The next copy begins where this one's padding does.
        let stop = copies.get(number + 1).map_or(until, |next| next.0.min(until)).min(end(copy));
        let piece = copy.1.get((at - copy.0) as usize..(stop - copy.0) as usize).unwrap_or_default();
        if bytes.is_empty() {
            bytes = Cow::Borrowed(piece);
        } else {
            bytes.to_mut().extend_from_slice(piece);
        }
        at += piece.len() as u64;
    }
    bytes
}

#[test]
fn a_fragment_goes_on_in_the_next_copy_but_not_across_a_gap() {
    let copies: [RingCopy<'_>; 4] =
        [(0, b"abcde\0\0\0"), (5, b"fghijklm"), (13, b"nopqrstu"), (40, b"ABCDEFGH")];
    let bytes =
        |offset, size, flags| fragment(&copies, Aux { offset, size, flags: flags | Aux::RAW }).to_vec();
    assert_eq!(bytes(1, 3, 0), b"bcd");
    assert_eq!(bytes(3, 12, 0), b"defghijklmno");
    assert_eq!(bytes(19, 25, 0), b"tu");
    assert_eq!(bytes(30, 15, 0), b"");
    assert_eq!(bytes(15, 12, Aux::OVERWRITE), b"defghijklmno");
    assert_eq!(bytes(44, 30, Aux::OVERWRITE), b"ABCD");
    assert_eq!(bytes(30, 20, Aux::OVERWRITE), b"");
}

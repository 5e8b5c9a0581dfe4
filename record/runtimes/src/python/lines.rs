//! The three forms of a code object's table of lines.

/// The line of the instruction that lies `offset` bytes into the bytecode. One that has none gets the line before.
pub fn line_at(minor: u8, table: &[u8], first_line: u32, offset: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    if minor <= 10 {
        for &[length, change] in table.as_chunks().0 {
            // 3.9 gives the distance to a line's start, and 3.10 the length of its code.
            let start = if minor == 9 { end + u64::from(length) } else { end };
            if start > offset {
                break;
            }
            end += u64::from(length);
            if minor == 9 || change != 0x80 {
                line = line.wrapping_add_signed(change.cast_signed().into());
            }
        }
        return line;
    }
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        line = line.wrapping_add_signed(match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        });
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if end > offset {
            break;
        }
    }
    line
}

/// Six bits to a byte, with the sign in the lowest.
fn signed(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take(5).position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rev().fold(0, |number, byte| number << 6 | i32::from(byte & 63));
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}

#[test]
fn each_form_gives_the_lines_10_11_and_8() {
    let tables: [(u8, &[u8]); 3] = [
        (9, &[4, 1, 4, 0xfd]),
        (10, &[4, 0, 2, 1, 2, 0x80, 2, 0xfd]),
        (11, &[0x81, 0, 0xd8, 1, 2, 0xf8, 0xe8, 7]),
    ];
    for (minor, table) in tables {
        assert_eq!(
            [0, 2, 4, 6, 8].map(|offset| line_at(minor, table, 10, offset)),
            [10, 10, 11, 11, 8],
            "{minor}"
        );
    }
}

//! Appends padded numbers and names, much faster than `write!` does.

use unicode_width::UnicodeWidthStr;

const SHORT: usize = 32;

/// A buffer of text. Each method gives it back, for the next.
pub trait Append {
    /// Adds text as it is.
    fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// Adds a byte `count` times.
    fn fill(&mut self, byte: u8, count: usize) -> &mut Self;

    /// Right-aligned.
    #[inline]
    fn padded(&mut self, text: &str, width: usize) -> &mut Self {
        self.fill(b' ', width.saturating_sub(columns(text.as_bytes()))).put(text)
    }

    /// Left-aligned.
    #[inline]
    fn left_aligned(&mut self, text: &str, width: usize) -> &mut Self {
        self.put(text).fill(b' ', width.saturating_sub(columns(text.as_bytes())))
    }

    /// Right-aligned in `width` columns.
    #[inline]
    fn decimal(&mut self, number: impl itoa::Integer, width: usize) -> &mut Self {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        self.fill(b' ', width.saturating_sub(digits.len())).put(digits)
    }

    /// As `{number:>width$.2}` would.
    #[inline]
    fn hundredths(&mut self, number: f64, width: usize) -> &mut Self {
        let scaled = number * 100.0;
        let rounded = (scaled + 0.5) as u32;
        // The product is not exact, which matters near a half.
        if number.is_sign_negative() || !(..0.499_999).contains(&(scaled - f64::from(rounded)).abs()) {
            return self.put(format!("{number:>width$.2}"));
        }
        self.decimal(rounded / 100, width.saturating_sub(3)).put(".").zero_padded((rounded % 100).into(), 2)
    }

    /// With zeros in front, up to `width` digits.
    #[inline(always)]
    fn zero_padded(&mut self, number: u64, width: usize) -> &mut Self {
        // Where the width is a constant, this has no branch and no call.
        if (1..=9).contains(&width) && number < 10_u64.pow(width as u32) {
            let digits: [u8; 9] =
                std::array::from_fn(|at| b'0' + (number as u32 / 10_u32.pow(8 - at as u32) % 10) as u8);
            return self.put(&digits[9 - width..]);
        }
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        self.fill(b'0', width.saturating_sub(digits.len())).put(digits)
    }

    /// Right-aligned in `width` columns, without `0x`.
    #[inline]
    fn hex(&mut self, number: u64, width: usize) -> &mut Self {
        let digits: [u8; 16] =
            std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15]);
        let used = &digits[(number | 1).leading_zeros() as usize / 4..];
        self.fill(b' ', width.saturating_sub(used.len())).put(used)
    }
}

impl Append for Vec<u8> {
    #[inline]
    fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    fn fill(&mut self, byte: u8, count: usize) -> &mut Self {
        let end = self.len() + count;
        // A fixed size takes no call.
        if count <= SHORT {
            self.extend_from_slice(&[byte; SHORT]);
            self.truncate(end);
        } else {
            self.resize(end, byte);
        }
        self
    }
}

/// How much room a terminal gives to `text`. Some letters take two columns, and some none.
#[inline]
pub fn columns(text: &[u8]) -> usize {
    if text.is_ascii() { text.len() } else { String::from_utf8_lossy(text).width() }
}

/// As `format!("{text:width$}")`, which would count letters and not columns.
pub fn left_aligned(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(columns(text.as_bytes())))
}

/// Adds text as a JSON string, with its quotes.
pub fn json_string(out: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    _ = serde_json::to_writer(out, text);
}

#[test]
fn hundredths_are_rounded_as_the_standard_library_does() {
    let unusual = [-0.0, -1.234, 42_949_672.954, 42_949_672.96, 1e300, f64::NAN, f64::INFINITY];
    for number in (0..50_000).flat_map(|step| [400.0, 7.0].map(|it| f64::from(step) / it)).chain(unusual) {
        for width in [0, 7] {
            assert_eq!(Vec::new().hundredths(number, width), format!("{number:>width$.2}").as_bytes());
        }
    }
}

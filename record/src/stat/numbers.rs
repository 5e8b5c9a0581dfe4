//! Writes numbers as the user's locale does.

use std::ffi::CStr;

#[derive(Debug)]
pub struct Numbers {
    point: String,
    separator: String,
}

impl Numbers {
    pub fn plain() -> Numbers {
        Numbers { point: ".".to_owned(), separator: String::new() }
    }

    pub fn of_locale() -> Numbers {
        // SAFETY: the locale is this function's own, and its strings are copied before it is freed.
        unsafe {
            let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
            if locale.is_null() {
                return Numbers::plain();
            }
            let text =
                |item| CStr::from_ptr(libc::nl_langinfo_l(item, locale)).to_string_lossy().into_owned();
            let numbers = Numbers { point: text(libc::RADIXCHAR), separator: text(libc::THOUSEP) };
            libc::freelocale(locale);
            numbers
        }
    }

    pub fn write(&self, value: f64, decimals: usize) -> String {
        // Integers are far quicker to write than floats.
        let scale = 10_u64.pow(decimals as u32);
        let plain = match (value * scale as f64).round() {
            scaled @ 0.0..1e15 if decimals == 0 => (scaled as u64).to_string(),
            scaled @ 0.0..1e15 => {
                let mut digits = (scaled as u64 % scale + scale).to_string();
                digits.replace_range(..1, ".");
                (scaled as u64 / scale).to_string() + &digits
            }
            _ => format!("{value:.decimals$}"),
        };
        if self.separator.is_empty() && self.point == "." {
            return plain;
        }
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let mut text = String::new();
        for (place, digit) in whole.char_indices() {
            let starts_group =
                (whole.len() - place).is_multiple_of(3) && text.ends_with(|it: char| it.is_ascii_digit());
            text += if starts_group { &self.separator } else { "" };
            text.push(digit);
        }
        if fraction.is_empty() { text } else { text + &self.point + fraction }
    }
}

#[test]
fn digits_come_in_threes() {
    let numbers = Numbers { point: ",".to_owned(), separator: ".".to_owned() };
    let written =
        [(999.6, 0), (-123456.789, 2), (12.0, 1)].map(|(value, decimals)| numbers.write(value, decimals));
    assert_eq!(written, ["1.000", "-123.456,79", "12,0"]);
}

//! Appends times as perf writes them, and the members of a JSON object.

use perfpipe_common::Timestamp;
use perfpipe_engine::padding::{Append, json_string};

pub trait Figures {
    /// Cut to microseconds.
    fn seconds(&mut self, time: Timestamp, width: usize) -> &mut Self;
    /// Rounded to microseconds.
    fn milliseconds(&mut self, nanoseconds: u64, width: usize) -> &mut Self;
    /// Begins a member that is not its object's first.
    fn key(&mut self, key: &str) -> &mut Self;
    /// Such a member, with a number or null.
    fn number(&mut self, key: &str, value: Option<impl itoa::Integer>) -> &mut Self;
    /// Such a member, with a string or null.
    fn string(&mut self, key: &str, value: Option<&str>) -> &mut Self;
}

impl Figures for Vec<u8> {
    #[inline]
    fn seconds(&mut self, time: Timestamp, width: usize) -> &mut Self {
        self.decimal(time.0 / 1_000_000_000, width - ".000000".len());
        self.put(".").zero_padded(time.0 % 1_000_000_000 / 1000, 6)
    }

    #[inline]
    fn milliseconds(&mut self, nanoseconds: u64, width: usize) -> &mut Self {
        // perf rounds a float, whose error decides a tie. That is too slow for the other values.
        if nanoseconds % 1000 == 500 {
            return self.put(format!("{:width$.3}", nanoseconds as f64 / 1e6));
        }
        let micros = nanoseconds.saturating_add(500) / 1000;
        self.decimal(micros / 1000, width - ".000".len()).put(".").zero_padded(micros % 1000, 3)
    }

    #[inline]
    fn key(&mut self, key: &str) -> &mut Self {
        self.put(",\"").put(key).put("\":")
    }

    #[inline]
    fn number(&mut self, key: &str, value: Option<impl itoa::Integer>) -> &mut Self {
        match value {
            Some(value) => self.key(key).decimal(value, 0),
            None => self.key(key).put("null"),
        }
    }

    fn string(&mut self, key: &str, value: Option<&str>) -> &mut Self {
        let Some(value) = value else { return self.key(key).put("null") };
        json_string(self.key(key), value);
        self
    }
}

//! Writes times and durations as `perf kwork` does.

use perfpipe_common::Timestamp;
use perfpipe_engine::writing::Append;

pub trait Figures {
    /// In 17 columns, cut to microseconds.
    fn seconds(&mut self, time: Timestamp) -> &mut Self;
    /// Rounded to microseconds.
    fn milliseconds(&mut self, nanoseconds: u64, width: usize) -> &mut Self;
}

impl Figures for Vec<u8> {
    #[inline]
    fn seconds(&mut self, time: Timestamp) -> &mut Self {
        self.decimal(time.0 / 1_000_000_000, 10).put(".").zero_padded(time.0 % 1_000_000_000 / 1000, 6)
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
}

//! The progress bar, shown on a terminal once the work has taken long enough to want one.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const DELAY: Duration = Duration::from_millis(100);

/// Counts the bytes of a recording that have been dealt with. The bar is wiped when this is dropped.
#[derive(Debug)]
pub struct Progress {
    /// `None` when nothing is to be shown.
    started: Option<Instant>,
    total: AtomicU64,
    done: AtomicU64,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    pub fn new(wanted: bool) -> Progress {
        let started = (wanted && io::stderr().is_terminal()).then(Instant::now);
        Progress { started, total: AtomicU64::new(0), done: AtomicU64::new(0), bar: OnceLock::new() }
    }

    /// Without a total, as for a pipe, only the count is shown.
    pub fn set_total(&self, bytes: u64) {
        self.total.store(bytes, Ordering::Relaxed);
    }

    pub fn advance(&self, bytes: usize) {
        let done = self.done.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64;
        if self.started.is_some_and(|started| started.elapsed() >= DELAY) {
            self.bar.get_or_init(|| self.new_bar()).set_position(done);
        }
    }

    fn new_bar(&self) -> ProgressBar {
        let total = self.total.load(Ordering::Relaxed);
        let template =
            if total == 0 { "Resolving {spinner} {bytes}" } else { "Resolving {wide_bar} {percent:>3}%" };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        ProgressBar::new(total).with_style(style)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.get().inspect(|bar| bar.finish_and_clear());
    }
}

//! What `lock contention` is asked for.

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, ValueEnum};

use super::kinds::LockKind;

/// What makes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The function that asked for the lock.
    Caller,
    /// The thread that waited.
    Thread,
    /// The lock itself.
    Lock,
}

/// A figure of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Column {
    Contended,
    WaitTotal,
    WaitMax,
    WaitMin,
    AvgWait,
}

/// The flags of `lock contention`.
#[derive(Args, Debug)]
#[group(skip)]
pub struct Flags {
    /// One row for each thread
    #[arg(short, long, conflicts_with = "lock_addr")]
    threads: bool,
    /// One row for each lock
    #[arg(short, long)]
    lock_addr: bool,
    /// Sort by this column
    #[arg(short, long, value_name = "COLUMN", default_value = "wait_total")]
    pub(super) key: Column,
    /// Show these columns, and the one that sorts
    #[arg(
        short = 'F',
        long,
        value_name = "COLUMN,…",
        value_delimiter = ',',
        default_value = "contended,wait_total,wait_max,avg_wait"
    )]
    field: Vec<Column>,
    /// Show at most this many rows
    #[arg(short = 'E', long, value_name = "N")]
    pub(super) entries: Option<usize>,
    /// Only these kinds of lock, such as spinlock, mutex or rwsem:W
    #[arg(short = 'Y', long, value_name = "TYPE,…")]
    type_filter: Vec<String>,
    /// Only these locks, by address or by the name of their variable
    #[arg(short = 'L', long, value_name = "LOCK,…")]
    pub(super) lock_filter: Vec<String>,
    /// Only waits beneath a kernel function whose name contains one of these
    #[arg(short = 'S', long, value_name = "TEXT,…")]
    pub(super) callstack_filter: Vec<String>,
    /// Pass over this many frames before looking for the caller. Locking functions are passed over anyway
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) stack_skip: usize,
    /// Show the callchain of each caller's row
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Part the columns with this, and give times in nanoseconds
    #[arg(short = 'x', long, value_name = "SEPARATOR")]
    pub(super) field_separator: Option<String>,
}

impl Flags {
    pub(super) fn grouping(&self) -> Grouping {
        match (self.threads, self.lock_addr) {
            (true, _) => Grouping::Thread,
            (_, true) => Grouping::Lock,
            _ => Grouping::Caller,
        }
    }

    pub(super) fn shows_callchains(&self) -> bool {
        self.verbose > 0 && self.grouping() == Grouping::Caller
    }

    pub(super) fn filters_by_function(&self) -> bool {
        words(&self.callstack_filter).next().is_some()
    }

    pub(super) fn kinds(&self) -> Result<Vec<LockKind>> {
        Ok(words(&self.type_filter).map(LockKind::named).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for &column in self.field.iter().chain([&self.key]) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    /// Fails unless `-x` suits the output.
    pub fn check_separator(&self, is_json: bool) -> Result<()> {
        let Some(separator) = &self.field_separator else { return Ok(()) };
        ensure!(!is_json, "-x is for text: leave it out to get JSON");
        ensure!(
            !separator.is_empty() && !separator.contains(|c: char| c.is_alphanumeric() || ":+.".contains(c)),
            "the columns hold letters, digits, `:`, `+` and `.`: give -x another separator, such as a comma"
        );
        Ok(())
    }
}

/// As in perf, commas or spaces part the words of a filter.
pub fn words(lists: &[String]) -> impl Iterator<Item = &str> {
    lists.iter().flat_map(|list| list.split([',', ' '])).filter(|word| !word.is_empty())
}

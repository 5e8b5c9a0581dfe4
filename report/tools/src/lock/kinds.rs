//! The kinds of lock that `lock:contention_begin` tells apart.

use anyhow::{Result, bail};

const SPIN: u32 = 1;
const READ: u32 = 1 << 1;
const WRITE: u32 = 1 << 2;
const RT: u32 = 1 << 3;
const PERCPU: u32 = 1 << 4;
const MUTEX: u32 = 1 << 5;

/// The flags, the kind with its mode, and the kind alone.
const KINDS: [(u32, &str, &str); 13] = [
    (0, "semaphore", "semaphore"),
    (SPIN, "spinlock", "spinlock"),
    (SPIN | READ, "rwlock:R", "rwlock"),
    (SPIN | WRITE, "rwlock:W", "rwlock"),
    (READ, "rwsem:R", "rwsem"),
    (WRITE, "rwsem:W", "rwsem"),
    (RT, "rt-mutex", "rt-mutex"),
    (RT | READ, "rwlock-rt:R", "rwlock-rt"),
    (RT | WRITE, "rwlock-rt:W", "rwlock-rt"),
    (PERCPU | READ, "pcpu-sem:R", "pcpu-sem"),
    (PERCPU | WRITE, "pcpu-sem:W", "pcpu-sem"),
    (MUTEX, "mutex", "mutex"),
    (MUTEX | SPIN, "mutex", "mutex"),
];

/// The `flags` of a begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockKind(pub u32);

impl LockKind {
    /// The kinds that a word of `--type-filter` stands for.
    pub fn named(word: &str) -> Result<Vec<LockKind>> {
        let word = match word {
            "mutex-spin" | "mutex:spin" => return Ok(vec![LockKind(MUTEX | SPIN)]),
            "percpu-rwsem" => "pcpu-sem",
            _ => word,
        };
        let fitting = KINDS.iter().filter(|(_, name, family)| word == *name || word == *family);
        let kinds: Vec<_> = fitting.map(|kind| LockKind(kind.0)).collect();
        if kinds.is_empty() {
            let mut names: Vec<_> = KINDS.iter().map(|kind| kind.2).collect();
            names.dedup();
            bail!(
                "`{}` is no type of lock: choose from {}; add :R or :W for readers or writers",
                word.escape_debug(),
                names.join(", ")
            );
        }
        Ok(kinds)
    }

    pub(crate) fn name(self) -> &'static str {
        KINDS.iter().find(|kind| kind.0 == self.0).map_or("unknown", |kind| kind.1)
    }

    /// The name without the mode.
    pub(crate) fn family(self) -> &'static str {
        KINDS.iter().find(|kind| kind.0 == self.0).map_or("unknown", |kind| kind.2)
    }

    pub(crate) fn is_spinlock(self) -> bool {
        self.0 == SPIN
    }

    pub(crate) fn is_mutex(self) -> bool {
        self.0 & MUTEX != 0
    }

    /// Whether the wait ends on the CPU where it began.
    pub(crate) fn stays_on_cpu(self) -> bool {
        self.0 & (SPIN | MUTEX) == SPIN
    }
}

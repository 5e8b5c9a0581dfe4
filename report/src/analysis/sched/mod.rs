//! `perfpipe sched`.

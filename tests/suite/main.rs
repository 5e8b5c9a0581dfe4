//! The real binaries together, and against real perf.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

/// Makes two tests of each function: one with the system's perf, and one with the new perf.
macro_rules! with_each_perf {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn system_perf() {
                super::$test(&super::Tool::perf());
            }

            #[test]
            fn new_perf() {
                if let Some(perf) = super::Tool::new_perf() {
                    super::$test(&perf);
                }
            }
        }
    )*};
}

mod a_head_start;
mod aarch64;
mod annotate;
mod archive;
mod kmem;
mod kwork;
mod lock;
mod off_cpu;
mod sched;
mod trace;
mod tracepoints;

mod browser;
mod clients;
mod diff;
mod exports;
mod flame;

mod bad_input;
mod batch;
mod ceiling;
mod containers;
mod contracts;
mod coresight;
mod corpus;
mod endings;
mod events;
mod flood;
mod guest;
mod inputs;
mod inspect;
mod jit;
mod matrix;
mod perf_reads_ours;
mod pipes;
mod profiles;
mod recorder;
mod report_flags;
mod same_as_perf;
mod samply;
mod script;
mod slurm;
mod stages;
mod unwinding;
mod unwound;

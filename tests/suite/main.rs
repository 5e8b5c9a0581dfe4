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

mod _boot_guests_first;
mod aarch64;
mod annotate;
mod archive;
mod bad_input;
mod batch;
mod browser;
mod cache;
mod ceiling;
mod clients;
mod containers;
mod contracts;
mod coresight;
mod corpus;
mod descriptions;
mod diff;
mod endings;
mod events;
mod exports;
mod flame;
mod flood;
mod go;
mod guest;
mod hangs;
mod hardware_stacks;
mod hazards;
mod heap;
mod inject;
mod inputs;
mod inspect;
mod jit;
mod kmem;
mod kwork;
mod lock;
mod made_up;
mod manual;
mod matrix;
mod narrow_stacks;
mod no_rules;
mod off_cpu;
mod perf_reads_ours;
mod pipes;
mod probed_callers;
mod probes;
mod processors;
mod profiles;
mod ratios;
mod readable;
mod recorder;
mod released;
mod report_flags;
mod runtimes;
mod same_as_perf;
mod samply;
mod sched;
mod script;
mod slurm;
mod stages;
mod stat;
mod stripped;
mod topdown;
mod trace;
mod tracepoints;
mod unwinding;
mod unwound;
mod vendor_events;
mod whole_stacks;

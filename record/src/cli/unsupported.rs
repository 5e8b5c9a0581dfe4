//! The flags of `perf record` and `perf stat` that perfpipe lacks. They stay out of the parser, and so out of `--help`,
//! which tools search to learn what they may ask for.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Flags, and what to do about one.
pub struct Lacking(pub &'static str, pub &'static str);

pub const OF_RECORD: Lacking =
    Lacking(FLAGS, "leave it out, or record with perf, whose files `perfpipe report` reads");
pub const OF_STAT: Lacking = Lacking(
    "-g --group -T --transaction -b --bpf-prog --bpf-counters --bpf-attr-map --iostat --smi-cost --record-tpebs --tpebs-mode \
     --percore-show-thread --pmu-filter",
    "leave it out, or count with perf",
);

const FLAGS: &str = "\
    -n --no-samples -r --realtime -s --stat \
    --affinity --all-cgroups \
    --aux-sample --clang-opt --clang-path --code-page-size --data-mmap --data-page-size \
    --debuginfod --group --kcore --latency \
    --mmap-flush --namespaces --no-buffering --no-overwrite --no-buildid-mmap --no-period --no-timestamp \
    --pfm-events --phys-data --proc-map-timeout \
    --running-time --sample-mem-info --setup-filter \
    --switch-output-event --tail-synthesize \
    --transaction --vmlinux";

/// Rewords the error for one of these flags, which is no typing mistake.
pub fn explain(error: clap::Error, Lacking(flags, fix): &Lacking) -> clap::Error {
    match error.get(ContextKind::InvalidArg) {
        Some(ContextValue::String(flag))
            if error.kind() == ErrorKind::UnknownArgument && flags.split(' ').any(|known| known == flag) =>
        {
            let message = format!("perf's `{flag}` is not supported: {fix}\n");
            clap::Error::raw(ErrorKind::UnknownArgument, message)
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use crate::Cli;

    #[test]
    fn no_listed_flag_is_accepted() {
        for flag in super::FLAGS.split(' ') {
            let message = Cli::from_args(["perfpipe-record", flag, "true"]).unwrap_err().to_string();
            assert!(message.contains("is not supported"), "{flag}: {message}");
        }
    }
}

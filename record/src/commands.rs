//! What the launcher offers. The man pages and the completions follow this list.

/// The one line that says what perfpipe is.
pub const ABOUT: &str = "A Linux profiler that speaks perf's file format and flags";
/// The command to show to a newcomer.
pub const FIRST_STEP: &str = "perfpipe record -g ./app && perfpipe report";

/// Each command, the stage that implements it, and what it does. A command that is not named after
/// its stage is a subcommand of that stage.
pub const COMMANDS: &[(&str, &str, &str)] = &[
    ("record", "record", "Sample a command, running processes or whole CPUs into perf.data"),
    ("stat", "record", "Count the events of a command, running processes or whole CPUs, or compare commands"),
    ("list", "record", "List the events and metrics that this machine has"),
    ("report", "report", "Show where a recording spent its time"),
    ("annotate", "report", "Show a function's source and instructions, with the share of each"),
    ("diff", "report", "Compare two recordings by function"),
    ("top", "report", "Show where time goes right now"),
    ("stacks", "report", "Print the stack of every thread of a running process, without stopping it"),
    ("script", "report", "Print the samples of a recording in time order"),
    ("sched", "report", "Show how long threads waited for a CPU"),
    ("lock", "report", "Show who waited for the kernel's locks"),
    ("kmem", "report", "Show who allocated the kernel's memory"),
    ("kwork", "report", "Show the time spent on interrupts and work queues"),
    ("trace", "report", "Show system calls with their arguments and durations"),
    ("unwind", "report", "Replace the copied stacks of a recording with plain callchains"),
    (
        "inject",
        "report",
        "Copy a recording, with its hardware trace decoded, its build ids added or its stacks unwound",
    ),
    ("archive", "report", "Bundle the binaries and symbols that a recording needs elsewhere"),
    ("evlist", "report", "List the events of a recording"),
    ("buildid-list", "report", "List the build ids of a recording"),
    ("buildid-cache", "record", "Show and change the cache that keeps the binaries of recordings"),
    ("synth", "synth", "Describe running tasks, their maps and the kernel as a recording"),
    ("merge", "merge", "Join the parts of a recording"),
    ("batch", "merge", "Turn a folder of recordings into one profile, as Slurm jobs or on local cores"),
];

/// The first argument with which a stage is asked for one of its subcommands. To the recorder, a plain word would
/// be a command to record, and `--stat` is a flag of perf's.
pub fn subcommand(name: &str, stage: &str) -> Option<String> {
    (name != stage).then(|| if stage == "record" { format!("--as-{name}") } else { name.to_owned() })
}

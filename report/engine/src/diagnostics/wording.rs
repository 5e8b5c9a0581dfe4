//! The sentence for each diagnostic: what happened, and what to do about it.

use std::fmt::{self, Display, Formatter};

use perfpipe_common::Fault;
use serde::{Serialize, Serializer};

use super::kinds::{Diagnostic, StackFlaw, WhyEmpty, WhyUnnamed};
use crate::resolve::StackEnd;

const RECORD_WHOLE: &str = "record with `perfpipe record -g`";

impl Display for Diagnostic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Diagnostic::Damage(damage) => {
                const REPAIR: &str = ", and `perfpipe merge -o fixed.data FILE` repairs the file";
                let (what, fix): (&dyn Display, _) = match damage.fault {
                    Fault::BrokenOff => (&damage.fault, ""),
                    Fault::Unfinished => (&damage.fault, REPAIR),
                    _ => (damage, REPAIR),
                };
                write!(f, "{what}; every whole record was used{fix}")
            }
            Diagnostic::Malformed(count, first) => {
                write!(f, "{} left out; the first: {first}", counted(*count, "damaged record", ""))
            }
            Diagnostic::ForeignRecords(count) => {
                write!(f, "{} left out", counted(*count, "record", " of a type that only the recorder knows"))
            }
            Diagnostic::Throttled(count) => {
                let times = if *count == 1 { "once".to_owned() } else { format!("{count} times") };
                write!(
                    f,
                    "the kernel paused sampling {times}, so busy code is undercounted; record with a lower -F"
                )
            }
            Diagnostic::UndecodedTrace(bytes) => {
                write!(f, "{bytes} bytes of hardware trace (AUX data) are not decoded, and were left out")
            }
            Diagnostic::Lost { count, event: None, .. } => {
                let records = counted(*count, "record", " about tasks and maps");
                write!(f, "{records} lost, so names may be missing; record with a larger -m")
            }
            Diagnostic::Lost { count, event: Some(name), is_tracepoint } => {
                let fewer = if *is_tracepoint { "fewer events" } else { "a lower -F" };
                let samples = counted(*count, "sample", &format!(" of {name}"));
                write!(f, "{samples} lost; record with a larger -m or {fewer}")
            }
            Diagnostic::Stacks { flaw, count, total } => {
                let stacks = if matches!(flaw, StackFlaw::NoCallers) { "user stacks" } else { "stacks" };
                write!(f, "{} of {stacks} ({count}) {flaw}", share(*count, *total))
            }
            Diagnostic::Unnamed { path, why, count: 0, .. } => {
                write!(f, "callers in {path} have no names: {why}")
            }
            Diagnostic::Unnamed { path, why, count, total } => {
                write!(f, "{} of samples ({count}) in {path} have no name: {why}", share(*count, *total))
            }
            Diagnostic::MoreUnnamed(binaries, samples) => {
                let noun = if *binaries == 1 { "binary" } else { "binaries" };
                write!(f, "names are missing in {binaries} more {noun}, with {samples} samples; --sort dso,sym lists them")
            }
            Diagnostic::DebugFile(path, 0, problem) => write!(f, "{path} {problem}"),
            Diagnostic::DebugFile(path, 1, problem) => write!(f, "{path} (like 1 more binary) {problem}"),
            Diagnostic::DebugFile(path, others, problem) => {
                write!(f, "{path} (like {others} more binaries) {problem}")
            }
            Diagnostic::NoSamples(why) => f.write_str(match why {
                WhyEmpty::Idle => "the recording has no samples, so its target used next to no CPU time: if it was waiting, record with --off-cpu, and if it is short, with a higher -F",
                WhyEmpty::NeverOccurred => "the recording has no samples, so its events hardly occurred: check the event, its filter and the target",
                WhyEmpty::NoEvents => "the recording has no samples, only tasks and maps: merge it with a recording that has some",
                WhyEmpty::Unknown => "the input has no samples",
            }),
            Diagnostic::NoneAdmitted => f.write_str("no sample passes the filters"),
            Diagnostic::Remark(sentence) => f.write_str(sentence),
        }
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// It goes on from "so many stacks".
impl Display for StackFlaw {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        /// A record's size must fit in 16 bits.
        const LARGEST_COPY: u32 = 65528;
        match *self {
            StackFlaw::Cut(end) => f.write_str(match end {
                StackEnd::KernelLimit => "were cut at the kernel's depth limit: raise the sysctl kernel.perf_event_max_stack",
                StackEnd::NotUnwound => "have only the kernel's chain, because unwinding did not keep up or had ended: record with a lower -F, or fewer events",
                StackEnd::BranchLimit => "fill the processor's branch stack, which drops the outermost calls: record with `perfpipe record -g`",
                StackEnd::TooDeep => "were cut at the most frames that a sample holds",
                StackEnd::NeverDelivered => "lack their user frames, which were deferred and never written",
                StackEnd::Garbled => "were cut at a marker that means nothing",
                StackEnd::NotCopied => "end where the kernel could not copy the stack, as in an exec, a page fault on it, a large frame with untouched pages, a signal's own stack, or a Go program's system stack",
                StackEnd::Astray => "end where the unwind rules led to no code: the binary may have changed, or switches stacks",
                StackEnd::OtherArchitecture => "were not unwound, because only x86 and aarch64 are supported: record with --call-graph fp",
                StackEnd::HiddenByRuntime => "end where their runtime does not say who called them, as in a virtual thread that has waited",
                StackEnd::Whole | StackEnd::CopyTooShort | StackEnd::NoRules => "were cut",
            }),
            StackFlaw::ShortCopy(0) => f.write_str(
                "are deeper than the kernel's copy of them, and nothing vouches for the rest: frame pointers reach further, as far as every library keeps them",
            ),
            StackFlaw::ShortCopy(size) => {
                match size {
                    ..1024 => write!(f, "were cut at {size} bytes: "),
                    _ => write!(f, "were cut at {} KB: ", size.saturating_add(512) / 1024),
                }?;
                match size {
                    ..60_000 => write!(f, "record with --call-graph dwarf,{}, or ", (4 * size).clamp(8192, LARGEST_COPY)),
                    _ => f.write_str("the kernel copies no more, so record "),
                }?;
                f.write_str("with `perfpipe record -g`, which reads beyond the copy")
            }
            StackFlaw::Unread => f.write_str(
                "have only native frames, because their interpreter had moved on before it was read: record as root, and let the recorder run on the same CPUs",
            ),
            StackFlaw::DepthLimit(0) => write!(
                f,
                "were cut at the kernel's depth limit: {RECORD_WHOLE}, which goes deeper, or raise the sysctl kernel.perf_event_max_stack"
            ),
            StackFlaw::DepthLimit(depth) => {
                write!(f, "were cut at the recording's depth limit of {depth}: {RECORD_WHOLE} and no depth")
            }
            StackFlaw::NoRules { ref path, is_generated, has_others } => write!(
                f,
                "end in code with no unwind rules or frame pointer, {}in {}: {}",
                if has_others { "mostly " } else { "" },
                path.as_deref().unwrap_or("unmapped code"),
                if is_generated {
                    "have the JIT keep frame pointers, as java does with -XX:+PreserveFramePointer"
                } else if path.as_deref().is_some_and(|path| path.ends_with(".dll")) {
                    "set DOTNET_ReadyToRun=0, so that .NET compiles and names that code as it runs"
                } else {
                    "make that binary available, or build it with unwind tables"
                }
            ),
            StackFlaw::MissingCaller => {
                write!(f, "lack the caller of the probed function, which has no frame of its own there: {RECORD_WHOLE}")
            }
            StackFlaw::NoCallers => write!(f, "have no callers, as in code without frame pointers: {RECORD_WHOLE}"),
        }
    }
}

impl Display for WhyUnnamed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            WhyUnnamed::Missing(missing) => return missing.fmt(f),
            WhyUnnamed::Stripped => "it is stripped; install its debug symbols",
            WhyUnnamed::Uncovered => "no symbol covers those addresses",
            WhyUnnamed::NoMap => "the recording has no map for those addresses; after --synth=no, merge it with the output of `perfpipe synth`",
        })
    }
}

fn counted(count: u64, noun: &str, which: &str) -> String {
    if count == 1 { format!("1 {noun}{which} was") } else { format!("{count} {noun}s{which} were") }
}

/// A percentage, as precise as a sentence needs it.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.1 => "under 0.1%".to_owned(),
        percent @ ..10.0 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

#[test]
fn any_size_of_a_copied_stack_can_be_told() {
    let words = |size| StackFlaw::ShortCopy(size).to_string();
    assert!(words(8192).starts_with("were cut at 8 KB: record with --call-graph dwarf,32768, or with"));
    assert!(words(u32::MAX).starts_with("were cut at 4194303 KB: the kernel copies no more"));
}

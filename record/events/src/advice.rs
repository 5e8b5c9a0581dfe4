//! Turns the kernel's last refusal into one message, with its cause and its fix.

use std::io;

use anyhow::{Error, anyhow};
use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::text::{counted, printable};
use perfpipe_common::{Cpu, Tid};

use crate::catalog::quoted;
use crate::kernel::{ANY_CPU, Kernel};
use crate::layout::Layout;
use crate::refusal::{Refusal, is_denial, is_missing_counter};
use crate::selection::Selection;
use crate::spec::{EventSpec, Origin};
use crate::target::Target;

/// The message for a `refusal` of `layout` that nothing overcomes.
pub fn explain(kernel: &impl Kernel, selection: &Selection<'_>, layout: &Layout, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Open { spec, thread, cpu, error } => {
            // All events have the same clock, so the first can speak for one of the caller's own.
            let attr = &layout.events[spec.map_or(0, |spec| spec.0 as usize)].attr;
            let spec = spec.map(|spec| &selection.specs[spec.0 as usize]);
            let errno = error.raw_os_error().unwrap_or(0);
            let wants_branches = attr.sample_type.contains(SampleFormat::BRANCH_STACK);
            if let Some(advice) = spec.and_then(|spec| for_kind_of_event(kernel, spec, wants_branches, errno))
            {
                return advice;
            }
            // The kernel cannot read every clock in every interrupt.
            let has_odd_clock =
                attr.flags.contains(AttrFlags::USE_CLOCKID) && attr.clockid != libc::CLOCK_MONOTONIC;
            match errno {
                _ if is_denial(errno) => denied(kernel, selection, spec, thread, errno),
                libc::EMFILE => out_of_descriptors(kernel, selection, layout),
                libc::EINVAL if has_odd_clock => anyhow!(
                    "the kernel refuses the event with this clock: {error}: use `-k monotonic`, which suits all events"
                ),
                _ => not_opened(kernel, spec, cpu, &error),
            }
        }
        Refusal::NoProcess(pid) => anyhow!("no process {pid} is running: find its id with `pgrep NAME`"),
        Refusal::NoThread(tid) => anyhow!("no thread {tid} is running: find its id with `ps -eT`"),
        Refusal::Other(_, error) if error.raw_os_error() == Some(libc::EMFILE) => {
            out_of_descriptors(kernel, selection, layout)
        }
        Refusal::Other(action, error) => anyhow!("cannot {action}: {error}"),
        Refusal::Worded(error) => error,
    }
}

/// The causes that only some events have.
fn for_kind_of_event(
    kernel: &impl Kernel,
    spec: &EventSpec,
    wants_branches: bool,
    errno: i32,
) -> Option<Error> {
    use libc::{E2BIG, EBUSY, EILSEQ, EINVAL, ENOENT, ENOSPC, EOPNOTSUPP};
    /// The kernel's own code for an instruction that it cannot probe.
    const ENOTSUPP: i32 = 524;
    let name = quoted(&spec.name());
    let paranoia = kernel.setting("perf_event_paranoid").unwrap_or(-1);
    Some(match (&spec.counter.origin, errno) {
        (Origin::KernelProbe(_) | Origin::UserProbe(_), _) if is_denial(errno) => {
            anyhow!(
                "permission to place the probe {name} is denied: run as root, on a kernel that is not locked down"
            )
        }
        (Origin::Tracepoint(_), _) if is_denial(errno) && paranoia > -1 => anyhow!(
            "permission to record the tracepoint {name} is denied, and kernel.perf_event_paranoid is {paranoia}: \
             run as root or with CAP_PERFMON, or `sudo sysctl kernel.perf_event_paranoid=-1`"
        ),
        _ if wants_branches && is_missing_counter(errno) => anyhow!(
            "this machine cannot record branches with {name}: that takes a hardware event and a processor \
             with branch records, which virtual machines seldom show; leave out -b, -j and `--call-graph lbr`"
        ),
        (Origin::KernelProbe(_), ENOENT | EINVAL | EILSEQ) => anyhow!(
            "the kernel has no place for {name}: name a function from /proc/kallsyms that may be traced, and \
             an offset at which an instruction starts"
        ),
        (Origin::UserProbe(_), EINVAL | EOPNOTSUPP | ENOTSUPP) => {
            anyhow!("the kernel cannot probe the instruction at {name}: choose another function or offset")
        }
        (Origin::Breakpoint(_), ENOSPC) => {
            anyhow!(
                "no debug register is left for {name}: most processors have four, so use fewer breakpoints"
            )
        }
        (Origin::Breakpoint(_), EINVAL | EOPNOTSUPP) => anyhow!(
            "the processor cannot watch {name}: align the address to the length, and use w, rw or x as the access"
        ),
        (_, E2BIG) if spec.leader().is_some() => {
            anyhow!(
                "the group of {name} is too large for the kernel: split it, or add :W to let it be broken up"
            )
        }
        (Origin::Core, EINVAL | EOPNOTSUPP) if spec.least_precision() > 0 => {
            anyhow!(
                "the processor cannot sample {name} that precisely: use :P, which takes the best on offer"
            )
        }
        (Origin::Core, EINVAL) if spec.leader().is_some() => anyhow!(
            "the kernel refuses {name} in its group, which may need more counters than there are: split the \
             group, or add :W to let it be broken up"
        ),
        (Origin::HardwareTrace, EBUSY) => anyhow!(
            "another recording has the trace units, which serve one at a time: stop it, and try {name} again"
        ),
        (Origin::Device, EINVAL | EOPNOTSUPP) => anyhow!(
            "the kernel refuses to sample {name}: many PMUs only count, take no modifiers, or need -a; one that \
             counts can be read in a group, as in '{{cpu-clock,EVENT}}:S'"
        ),
        _ => return None,
    })
}

fn denied(
    kernel: &impl Kernel,
    selection: &Selection<'_>,
    spec: Option<&EventSpec>,
    thread: Option<Tid>,
    errno: i32,
) -> Error {
    const FILTERED: &str = "permission to use perf_event_open is denied, probably by a container or a security \
        module: give the container CAP_PERFMON (`docker run --cap-add PERFMON`), or record from the host";
    let (target, verb) = (selection.target, selection.verb());
    let (action, needed) = match target {
        Target::Cpus(_) => (format!("{verb} whole CPUs"), 0),
        _ if spec.is_some_and(EventSpec::samples_kernel) => (format!("{verb} the kernel"), 1),
        _ => (verb.to_owned(), 2),
    };
    let is_attached = matches!(target, Target::Processes(_) | Target::Threads(_) | Target::User(_));
    match (kernel.setting("perf_event_paranoid"), thread) {
        // The kernel's own checks give EACCES. EPERM comes from a system call filter.
        _ if errno == libc::EPERM => anyhow!(FILTERED),
        (Some(level), _) if level > needed => anyhow!(
            "permission to {action} is denied, because kernel.perf_event_paranoid is {level}: run as root or \
             with CAP_PERFMON, or `sudo sysctl kernel.perf_event_paranoid={needed}`"
        ),
        (_, Some(tid)) if is_attached => anyhow!(
            "permission to {verb} task {tid} is denied, because it is another user's or has more privileges: \
             run as its owner, or as root"
        ),
        _ => anyhow!(FILTERED),
    }
}

fn out_of_descriptors(kernel: &impl Kernel, selection: &Selection<'_>, layout: &Layout) -> Error {
    let own = layout.placements.iter().filter(|placement| placement.spec.is_none()).count();
    let threads = match selection.target {
        Target::Launched(_) | Target::Cpus(_) => 1,
        Target::Threads(tids) => tids.len(),
        Target::User(uid) => kernel.threads_of_user(*uid).map_or(1, |all| all.len()),
        Target::Processes(pids) => {
            pids.iter().flat_map(|&pid| kernel.threads_of(pid)).map(|all| all.len()).sum()
        }
    };
    anyhow!(
        "out of file descriptors: {} on {} need {}, and the limit is {}: raise `ulimit -Hn`, or sample fewer \
         threads or events",
        counted(threads, "thread"),
        counted(selection.chosen_cpus.len(), "CPU"),
        threads * (selection.chosen_cpus.len() * selection.specs.len() + own * selection.online_cpus.len()),
        kernel.raise_descriptor_limit(),
    )
}

fn not_opened(kernel: &impl Kernel, spec: Option<&EventSpec>, cpu: Cpu, error: &io::Error) -> Error {
    let name = spec.map_or_else(|| "dummy".to_owned(), EventSpec::name);
    let name = printable(name.as_bytes());
    let is_hardware = spec.is_some_and(|spec| spec.counter.origin == Origin::Core);
    match error.raw_os_error().unwrap_or(0) {
        errno if is_hardware && is_missing_counter(errno) => anyhow!(
            "this machine has no counter that can sample `{name}`, as is usual in virtual machines: use a \
             software event, such as `-e cpu-clock`"
        ),
        libc::ENODEV => anyhow!("CPU {cpu} went offline while its events were opened: try again"),
        libc::ENOSYS => anyhow!(
            "this kernel or sandbox has no perf_event_open: record on a kernel built with CONFIG_PERF_EVENTS"
        ),
        libc::EOVERFLOW => anyhow!(
            "call chains may be {} frames deep at most: ask for less, or raise kernel.perf_event_max_stack",
            kernel.setting("perf_event_max_stack").unwrap_or(127)
        ),
        libc::EBUSY => {
            anyhow!("another program has the counter for `{name}` to itself: stop it, or use `-e cpu-clock`")
        }
        _ => {
            let place = if cpu == ANY_CPU { "with --per-thread".to_owned() } else { format!("on CPU {cpu}") };
            anyhow!("the kernel refuses to sample `{name}` {place}: {error}: try another event or rate")
        }
    }
}

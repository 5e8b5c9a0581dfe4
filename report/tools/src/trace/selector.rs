//! `-e`: which system calls and tracepoints to show.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use glob::Pattern;

use super::abi::{Abi, Call, Returns, Syscall};
use super::parameter::Kind;

/// strace's groups. `file` and `desc` also take in each call that is given a path or a descriptor.
const GROUPS: [(&str, &str); 8] = [
    ("file", "getcwd"),
    (
        "desc",
        "open creat pipe pipe2 *poll ppoll_time64 *select pselect6* epoll_create* eventfd* inotify_init* memfd_* \
         timerfd_create pidfd_open io_uring_setup userfaultfd fanotify_init bpf mq_open fsopen",
    ),
    ("network", NETWORK),
    ("net", NETWORK),
    ("process", "clone* *fork execve* exit* wait* kill t*kill pidfd_send_signal rt_*sigqueueinfo"),
    ("signal", "sig* rt_sig* rt_tgsig* kill t*kill pause pidfd_send_signal"),
    ("ipc", "ipc msg* sem* shm*"),
    (
        "memory",
        "brk mmap* munmap mremap *mprotect madvise mlock* munlock* msync mincore mbind mseal *_mempolicy* \
         m*_pages remap_file_pages shmat shmdt map_shadow_stack",
    ),
];
const NETWORK: &str =
    "socket* bind connect listen accept* shutdown send* recv* ?etsockopt getsockname getpeername";

/// The value of `-e`: the system calls and the other events to show.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// `None` admits any call that is not refused.
    wanted: Option<BTreeSet<&'static str>>,
    refused: BTreeSet<&'static str>,
    /// For each `-e` that has any, its tracepoints as the recorder takes them.
    pub tracepoints: Vec<Vec<String>>,
    patterns: Vec<Pattern>,
}

impl Selector {
    /// Reads the lists of each `-e`.
    pub fn parse(lists: &[String]) -> Result<Selector> {
        let mut selector = Selector::default();
        for list in lists {
            let list = list.strip_prefix("trace=").unwrap_or(list);
            let (mut is_negated, mut tracepoints) = (false, Vec::new());
            for item in items(list) {
                is_negated |= item.starts_with('!');
                let item = item.trim_start_matches('!');
                if item.contains(':') {
                    ensure!(
                        !is_negated,
                        "-e: `!` is for system calls: give `{}` an -e of its own",
                        item.escape_debug()
                    );
                    selector.patterns.push(pattern(item.split('/').next().unwrap_or(item))?);
                    tracepoints.push(item.to_owned());
                } else if is_negated {
                    selector.refused.extend(calls_named(item)?);
                } else {
                    selector.wanted.get_or_insert_default().extend(calls_named(item)?);
                }
            }
            selector.tracepoints.extend((!tracepoints.is_empty()).then_some(tracepoints));
        }
        Ok(selector)
    }

    /// Whether any system call was named.
    pub fn names_calls(&self) -> bool {
        self.wanted.is_some() || !self.refused.is_empty()
    }

    pub(crate) fn admits(&self, call: Call) -> bool {
        call.known.map_or(self.wanted.is_none(), |known| self.admits_name(known.name))
    }

    fn admits_name(&self, name: &str) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted.contains(name)) && !self.refused.contains(name)
    }

    /// With no `-e` at all, a recording shows every tracepoint that it has.
    pub(crate) fn admits_tracepoint(&self, name: &str) -> bool {
        (self.patterns.is_empty() && !self.names_calls()) || self.patterns.iter().any(|it| it.matches(name))
    }

    /// Fails for a tracepoint that is not among `recorded`.
    pub(crate) fn check_tracepoints(&self, recorded: &[String]) -> Result<()> {
        match self.patterns.iter().find(|pattern| !recorded.iter().any(|name| pattern.matches(name))) {
            Some(missing) => {
                bail!("the recording lacks {missing}: record with `perfpipe trace record -e {missing}`")
            }
            None => Ok(()),
        }
    }

    /// Whether [`kernel_filter`](Self::kernel_filter) also drops other calls of 32-bit programs.
    pub(crate) fn drops_by_native_number(&self) -> bool {
        self.wanted.is_none() && !self.refused.is_empty()
    }

    /// A filter for raw_syscalls. The kernel cannot tell which numbering a program uses, so it may pass too much.
    pub fn kernel_filter(&self, abi: Abi) -> Result<Option<String>> {
        let numbers = |abi: Abi, fits: &dyn Fn(&Syscall) -> bool| -> BTreeSet<i32> {
            abi.calls().filter(|(_, call)| fits(call)).map(|(number, _)| number.0).collect()
        };
        if self.wanted.is_none() {
            let refused = numbers(abi, &|call| self.refused.contains(call.name));
            return Ok((!refused.is_empty()).then(|| format!("!({})", among(&refused))));
        }
        // Either kind of exec returns as execve.
        let execs = self.admits_name("execveat");
        let fits =
            |call: &Syscall| self.admits_name(call.name) || (execs && call.returns == Returns::Elsewhere);
        let wanted = &numbers(abi, &fits) | &numbers(abi.compat(), &fits);
        ensure!(!wanted.is_empty(), "-e leaves no system call that this machine has");
        Ok(Some(among(&wanted)))
    }
}

/// Runs of numbers become ranges, since a filter may have only a page of text.
fn among(numbers: &BTreeSet<i32>) -> String {
    let numbers: Vec<i32> = numbers.iter().copied().collect();
    let test = |run: &[i32]| match run {
        [first, _, .., last] => format!("(id>={first}&&id<={last})"),
        _ => run.iter().map(|number| format!("id=={number}")).collect::<Vec<_>>().join("||"),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(test).collect::<Vec<_>>().join("||")
}

/// Commas between slashes belong to an event's terms.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_terms = false;
    let ends_item = move |character| {
        is_in_terms ^= character == '/';
        character == ',' && !is_in_terms
    };
    list.split(ends_item).map(str::trim)
}

fn pattern(text: &str) -> Result<Pattern> {
    Pattern::new(text).with_context(|| format!("-e: `{}` is no valid pattern", text.escape_debug()))
}

/// Looks on every architecture, since a recording may come from any.
fn calls_named(item: &str) -> Result<BTreeSet<&'static str>> {
    let all = || Abi::KNOWN.into_iter().flat_map(Abi::calls).map(|(_, call)| call);
    let group = GROUPS.iter().find(|(name, _)| *name == item.trim_start_matches('%'));
    let patterns = match group {
        Some((_, members)) => members.split_whitespace().map(pattern).collect::<Result<_>>()?,
        None => vec![pattern(if item == "all" { "*" } else { item })?],
    };
    let is_of_group = |kind| {
        matches!((group, kind), (Some(("file", _)), Kind::Path) | (Some(("desc", _)), Kind::Fd | Kind::DirFd))
    };
    let fits = |call: &&Syscall| {
        patterns.iter().any(|pattern| pattern.matches(call.name))
            || call.parameters.iter().flatten().any(|parameter| is_of_group(parameter.kind))
    };
    let names: BTreeSet<_> = all().filter(fits).map(|call| call.name).collect();
    if names.is_empty() {
        let nearest = all().map(|call| (strsim::damerau_levenshtein(item, call.name), call.name)).min();
        let hint =
            nearest.filter(|(edits, _)| *edits <= 2).map(|(_, name)| format!(" (did you mean {name}?)"));
        bail!(
            "-e: `{}` is no system call{}: give names, patterns such as 'open*', groups such as %file, or \
             tracepoints such as sched:sched_switch",
            item.escape_debug(),
            hint.unwrap_or_default()
        );
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(list: &str) -> Option<String> {
        Selector::parse(&[list.to_owned()]).unwrap().kernel_filter(Abi::X86_64).unwrap()
    }

    #[test]
    fn the_kernel_passes_both_numberings_and_its_filter_fits_in_a_page() {
        assert_eq!(filter("openat").unwrap(), "id==257||id==295");
        assert_eq!(filter("!read,write,open,mmap").unwrap(), "!((id>=0&&id<=2)||id==9)");
        assert_eq!(filter("sched:sched_switch/period=1,call-graph=no/"), None);
        for list in ["%desc,%file", "*e*", "*t*", "*s*"] {
            assert!(filter(list).unwrap().len() < 3000, "{list}");
        }
    }
}

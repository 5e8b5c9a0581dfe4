//! Matches the names of `-G` to events, and finds their folders.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use perfpipe_common::text::{counted, printable, printable_path};
use perfpipe_common::{Cpu, EventAttr};

use crate::kernel::{Kernel, Scope, Site};
use crate::refusal::Refusal;

/// The folder of each event's cgroup. Names go to events in order, and an empty one leaves its event
/// unconfined. A single name goes to the events that come `before` it.
pub fn folders(names: &[String], events: usize, before: usize) -> Result<Vec<Option<PathBuf>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let root = hierarchy(&mounts).context(
        "no cgroup file system is mounted, which -G needs: `sudo mount -t cgroup2 none /sys/fs/cgroup`",
    )?;
    folders_under(&root, names, events, before)
}

/// The names of the cgroups whose paths beneath the root pass the test, sorted.
pub fn matching(is_match: impl Fn(&str) -> bool) -> Vec<String> {
    let Some(root) = hierarchy(&fs::read("/proc/self/mounts").unwrap_or_default()) else { return Vec::new() };
    let (mut unread, mut names) = (vec![root.clone()], Vec::new());
    while let Some(folder) = unread.pop() {
        let children = fs::read_dir(&folder).into_iter().flatten().flatten();
        unread.extend(
            children.filter(|child| child.file_type().is_ok_and(|it| it.is_dir())).map(|child| child.path()),
        );
        let name = folder.strip_prefix(&root).ok().and_then(Path::to_str).filter(|name| is_match(name));
        names.extend(name.map(|name| if name.is_empty() { "/" } else { name }.to_owned()));
    }
    names.sort_unstable();
    names
}

fn folders_under(
    root: &Path,
    names: &[String],
    events: usize,
    before: usize,
) -> Result<Vec<Option<PathBuf>>> {
    ensure!(
        names.len() <= events,
        "-G names {} for {}: give each cgroup an event, as in `-e cycles,cycles -G one,two`",
        counted(names.len(), "cgroup"),
        counted(events, "event"),
    );
    let folder = |name: &String| {
        let below_root = Path::new(name).strip_prefix(root).unwrap_or(name.trim_start_matches('/').as_ref());
        let folder = root.join(below_root);
        ensure!(
            folder.join("cgroup.procs").exists(),
            "there is no cgroup `{}` under {}: a process's own is in /proc/PID/cgroup",
            printable(name.as_bytes()),
            printable_path(root),
        );
        Ok(folder)
    };
    let folders = names.iter().map(|name| (!name.is_empty()).then(|| folder(name)).transpose());
    let folders = folders.collect::<Result<Vec<_>>>()?;
    Ok(if let [only] = &folders[..] { vec![only.clone(); before] } else { folders })
}

/// Whether an event was refused for its cgroup. The kernel gives the same errors as for a missing counter,
/// so only an event that needs none can tell.
pub(crate) fn fault(kernel: &impl Kernel, scope: Scope<'_>, cpu: Cpu) -> Option<Refusal> {
    let Scope::Cgroup(folder) = scope else { return None };
    let try_in = |scope| kernel.open(&EventAttr::dummy(), &Site { scope, cpu, leader: None, probe: None });
    let error = try_in(scope).err().filter(|_| try_in(Scope::Everything).is_ok())?;
    let (name, parent) = (printable_path(folder), printable_path(folder.parent().unwrap_or(folder)));
    let cause = match error.raw_os_error() {
        // Version 2 hands perf_event down only once the root's list of controllers has been changed.
        Some(libc::ENOENT) => format!(
            "{name} lacks the perf_event controller, which comes along with any other: \
             `echo +pids | sudo tee {parent}/cgroup.subtree_control`"
        ),
        _ => format!("the kernel refuses {name}: {error}: it needs to be built with CONFIG_CGROUP_PERF"),
    };
    Some(Refusal::Other("sample a cgroup", io::Error::other(cause)))
}

/// Where the perf_event controller is. It belongs to version 2 unless a version 1 mount has claimed it.
fn hierarchy(mounts: &[u8]) -> Option<PathBuf> {
    let find = |wanted: &[u8], option: Option<&[u8]>| {
        mounts.split(|&byte| byte == b'\n').find_map(|line| {
            let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
            let &[_, folder, kind, options, ..] = &fields[..] else { return None };
            let has = |option| options.split(|&byte| byte == b',').any(|given| given == option);
            (kind == wanted && option.is_none_or(has)).then(|| unescape(folder))
        })
    };
    find(b"cgroup", Some(b"perf_event")).or_else(|| find(b"cgroup2", None))
}

/// The list of mounts writes spaces and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend_from_slice(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_controller_comes_before_version_2() {
        let others = "cgroup /c/cpu cgroup rw,cpu 0 0\nnone /c/all\\040in\\040one cgroup2 rw 0 0\n";
        assert_eq!(hierarchy(others.as_bytes()), Some("/c/all in one".into()));
        let with_own = format!("{others}cgroup /c/perf cgroup rw,perf_event,pids 0 0\n");
        assert_eq!(hierarchy(with_own.as_bytes()), Some("/c/perf".into()));
        assert_eq!(hierarchy(b"proc /proc proc rw 0 0\n"), None);
    }

    #[test]
    fn names_go_to_events_in_order() {
        let root = tempfile::tempdir().unwrap();
        let [web, db] = ["web", "jobs/db"].map(|name| {
            let folder = root.path().join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("cgroup.procs"), "").unwrap();
            Some(folder)
        });
        let folders = |list: &str, events| {
            folders_under(root.path(), &list.split(',').map(String::from).collect::<Vec<_>>(), events, 2)
        };
        assert_eq!(folders("web,,/jobs/db", 4).unwrap(), [web.clone(), None, db]);
        assert_eq!(folders("web", 3).unwrap(), [web.clone(), web.clone()]);
        assert_eq!(folders("web,", 2).unwrap(), [web.clone(), None]);
        assert_eq!(folders(&format!("{}/web", root.path().display()), 2).unwrap(), [web.clone(), web]);
        assert!(folders("wbe", 1).unwrap_err().to_string().contains("no cgroup `wbe`"));
        assert!(folders("web,web", 1).unwrap_err().to_string().contains("2 cgroups for 1 event"));
    }
}

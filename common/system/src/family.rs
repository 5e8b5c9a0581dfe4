//! Finds the processes that others have started.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::str::FromStr;
use std::{fs, vec};

use perfpipe_common::Pid;

/// For [`statistics`].
pub const PARENT_FIELD: usize = 4;

/// The children of `roots`, their children and so on, but not this process or its own. `proc` is usually `/proc`.
/// A process that ends meanwhile can hide its siblings, so a caller that must have them all asks again.
pub fn descendants(proc: &Path, roots: &[Pid]) -> Vec<Pid> {
    // Not every kernel lists each thread's children. Then every process is asked for its parent, which is slower.
    let has_lists = proc.join("thread-self/children").exists();
    let by_parent = if has_lists { HashMap::new() } else { children_by_parent(proc) };
    let children = |pid: Pid| -> Vec<Pid> {
        if has_lists { listed_children(proc, pid) } else { by_parent.get(&pid).cloned().unwrap_or_default() }
    };
    let mut seen = BTreeSet::from_iter(roots.iter().copied().chain([Pid(std::process::id() as i32)]));
    let (mut waiting, mut found) = (roots.to_vec(), Vec::new());
    while let Some(parent) = waiting.pop() {
        for child in children(parent).into_iter().filter(|&child| seen.insert(child)) {
            waiting.push(child);
            found.push(child);
        }
    }
    found
}

fn listed_children(proc: &Path, pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(proc.join(format!("{pid}/task"))).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    lists.split_whitespace().flat_map(str::parse).map(Pid).collect()
}

/// The fields of a task's `stat` from the `first` on, as `proc(5)` numbers them. It must be the third or later.
pub fn statistics<N: FromStr>(path: impl AsRef<Path>, first: usize) -> Option<vec::IntoIter<N>> {
    let stat = fs::read(path).ok()?;
    // The name may hold any byte, parentheses included, but no later field does.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(
        Vec::from_iter(after_name.split_whitespace().skip(first - 3).map_while(|it| it.parse().ok()))
            .into_iter(),
    )
}

fn children_by_parent(proc: &Path) -> HashMap<Pid, Vec<Pid>> {
    let parent_and_child = |entry: fs::DirEntry| {
        let child = Pid(entry.file_name().to_str()?.parse().ok()?);
        Some((Pid(statistics(entry.path().join("stat"), PARENT_FIELD)?.next()?), child))
    };
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for (parent, child) in fs::read_dir(proc).into_iter().flatten().flatten().filter_map(parent_and_child) {
        children.entry(parent).or_default().push(child);
    }
    children
}

#[test]
fn descendants_are_found_with_or_without_lists_of_children() {
    let proc = tempfile::tempdir().expect("there is room");
    let write = |path: String, text: String| {
        let path = proc.path().join(path);
        fs::create_dir_all(path.parent().expect("it has a folder")).expect("there is room");
        fs::write(path, text).expect("there is room");
    };
    let family = [(-1, 0, "-2 -5 "), (-2, -1, "-3 "), (-3, -2, "-4 "), (-4, -3, ""), (-5, -1, "")];
    for (pid, parent, children) in family {
        write(format!("{pid}/stat"), format!("{pid} (a) 7 (b) S {parent} 0"));
        write(format!("{pid}/task/{pid}/children"), children.to_owned());
    }
    assert_eq!(descendants(proc.path(), &[Pid(-2)]), [Pid(-3), Pid(-4)]);
    write("thread-self/children".to_owned(), String::new());
    assert_eq!(descendants(proc.path(), &[Pid(-2)]), [Pid(-3), Pid(-4)]);
}

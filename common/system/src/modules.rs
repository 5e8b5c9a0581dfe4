//! The modules of the running kernel.

use std::fs;
use std::path::Path;

use perfpipe_common::{BuildId, VirtAddr};

/// The type of the line, in a list of symbols, that says where a module starts and which build it is. The kernel
/// has no such type, and other readers pass over it.
pub const NOTE_TYPE: u8 = b'I';

/// A module that is loaded.
#[derive(Debug)]
pub struct Module {
    /// Without brackets.
    pub name: String,
    /// Where its code starts.
    pub start: VirtAddr,
    /// In bytes, with its data.
    pub size: u64,
    /// That of its file.
    pub id: Option<BuildId>,
}

/// Those whose addresses this user may see. A kernel that cannot load modules has no list of them.
pub fn loaded(proc: &Path, sys: &Path) -> Vec<Module> {
    // A line is `NAME SIZE USERS DEPENDENTS STATE ADDRESS`, and perhaps taint flags.
    let parse = |line: &str| {
        let mut fields = line.split(' ');
        let (name, size) = (fields.next()?, fields.next()?.parse().ok()?);
        let start =
            u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok().filter(|&start| start != 0)?;
        let notes = fs::read(sys.join(format!("module/{name}/notes/.note.gnu.build-id"))).unwrap_or_default();
        Some(Module { name: name.to_owned(), start: VirtAddr(start), size, id: BuildId::of_notes(&notes) })
    };
    fs::read_to_string(proc.join("modules")).unwrap_or_default().lines().filter_map(parse).collect()
}

/// Lines to add to the text of `/proc/kallsyms`, which does not say which builds its modules are.
pub fn notes() -> Vec<u8> {
    let note = |Module { name, start, id, .. }: Module| {
        Some(format!("{:016x} {} {}\t[{name}]\n", start.0, char::from(NOTE_TYPE), id?))
    };
    loaded(Path::new("/proc"), Path::new("/sys")).into_iter().filter_map(note).collect::<String>().into()
}

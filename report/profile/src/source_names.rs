//! What a table calls each source file: as much of its path as tells it from the others.

use std::collections::BTreeMap;

use foldhash::HashMap;
use perfpipe_engine::{Catalog, Frame, ModuleId};

/// The name of each file that a frame lies in.
#[derive(Debug, Default)]
pub(crate) struct SourceNames(HashMap<Option<ModuleId>, HashMap<String, String>>);

impl SourceNames {
    /// With `is_full`, no name is shorter than its path.
    pub fn new(catalog: &Catalog, is_full: bool) -> SourceNames {
        let mut names = SourceNames::default();
        for (frame, line) in catalog.frames.iter().filter_map(|frame| Some((frame, frame.line.as_ref()?))) {
            let paths = names.0.entry(frame.module).or_default();
            if !paths.contains_key(&line.path) {
                paths.insert(line.path.clone(), String::new());
            }
        }
        // Each file's folders from the inside out, so that those which end alike are neighbours.
        let mut files: BTreeMap<Vec<&str>, Vec<(usize, &mut String)>> = BTreeMap::new();
        for (module, paths) in &mut names.0 {
            for (path, name) in paths {
                let mut parts = components(path);
                let least = if is_full { parts.len() } else { 1 };
                // Two projects that are built in "." may each have a util.c.
                let binary = module.filter(|_| !path.starts_with('/'));
                parts.extend(binary.map(|id| catalog.modules[id.0 as usize].name.as_str()));
                files.entry(parts).or_default().push((least, name));
            }
        }
        let (files, users): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        for (position, users) in users.into_iter().enumerate() {
            let own = &files[position];
            let neighbours =
                [position.wrapping_sub(1), position + 1].into_iter().filter_map(|at| files.get(at));
            let shared = neighbours.map(|other| own.iter().zip(other).take_while(|(a, b)| a == b).count());
            let needed = shared.max().unwrap_or(0) + 1;
            for (least, name) in users {
                *name = Vec::from_iter(own.iter().take(needed.max(least)).rev().copied()).join("/");
            }
        }
        names
    }

    pub fn of(&self, frame: &Frame) -> Option<&str> {
        self.0.get(&frame.module)?.get(&frame.line.as_ref()?.path).map(String::as_str)
    }
}

/// From the file's name outward, and ending with an empty one for the root. Compilers reach one header by many
/// paths with `..` in them, so those are folded away.
fn components(path: &str) -> Vec<&str> {
    let mut parts = Vec::from_iter(path.starts_with('/').then_some(""));
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last().copied()) {
            ("..", Some("")) => {}
            ("..", Some(last)) if last != ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.reverse();
    parts
}

#[cfg(test)]
mod tests {
    use perfpipe_engine::{FrameKind, Module, SourceLine};

    use super::*;

    fn names(files: &[(u32, &str)], is_full: bool) -> Vec<String> {
        let frame = |&(module, path): &(u32, &str)| Frame {
            line: Some(Box::new(SourceLine { path: path.to_owned(), number: 1, function_start: 0 })),
            ..Frame::named(FrameKind::Native, Some(ModuleId(module)), String::new())
        };
        let modules = ["liba.so", "libb.so"].map(Module::made_up).into();
        let catalog = Catalog::new(Vec::new(), modules, files.iter().map(frame).collect());
        let names = SourceNames::new(&catalog, is_full);
        catalog.frames.iter().map(|frame| names.of(frame).unwrap().to_owned()).collect()
    }

    #[test]
    fn a_name_has_as_many_folders_as_it_needs() {
        let files =
            ["/p/main.c", "/p/x/util.c", "/p/y/util.c", "/q/y/util.c", "/util.c"].map(|path| (0, path));
        assert_eq!(names(&files, false), ["main.c", "x/util.c", "p/y/util.c", "q/y/util.c", "/util.c"]);
        assert_eq!(names(&files, true), files.map(|file| file.1));
    }

    #[test]
    fn one_file_by_several_paths_has_one_name() {
        let files = [(0, "/usr/lib/gcc/../../include/./vector"), (1, "/usr/include//vector")];
        assert_eq!(names(&files, false), ["vector"; 2]);
        assert_eq!(names(&files, true), ["/usr/include/vector"; 2]);
    }

    #[test]
    fn a_relative_path_belongs_to_its_binary() {
        let files = [(0, "./util.c"), (1, "./util.c"), (1, "./src/main.c")];
        assert_eq!(names(&files, false), ["liba.so/util.c", "libb.so/util.c", "main.c"]);
        assert_eq!(names(&files, true), ["liba.so/util.c", "libb.so/util.c", "src/main.c"]);
    }
}

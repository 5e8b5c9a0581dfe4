//! Gives frames their ids, and writes down once what each id means.

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashSet;
use perfpipe_common::records::{RuntimeFrame, RuntimeFrameId};
use perfpipe_common::{Encoder, Pid};

/// Longer names and paths are cut.
pub const LONGEST_NAME: usize = 4096;
/// More ids than this are forgotten, and so are written again if they come back.
const MOST_REMEMBERED: usize = 1 << 20;
/// What follows one of these in a path is how its language knows the file.
const LIBRARY_FOLDERS: [&str; 3] = ["/site-packages/", "/dist-packages/", "/node_modules/"];

/// What all observers have to tell the recording.
#[derive(Debug, Default)]
pub struct Outbox {
    known: HashSet<RuntimeFrameId>,
    pub records: Vec<u8>,
    pub notes: Vec<String>,
}

/// One observer's way to the outbox.
pub struct Names<'a> {
    pub outbox: &'a Mutex<Outbox>,
    pub language: &'a str,
    pub pid: Pid,
}

/// A function of a runtime.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub file: String,
    /// What tables call the file.
    pub module: String,
    pub first_line: u32,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Names<'_> {
    /// It takes a lock, so readers keep what it gives.
    pub fn frame(&mut self, function: &Function, line: u32) -> RuntimeFrameId {
        let [name, file, module] = [&function.name, &function.file, &function.module].map(|text| {
            text[..text.floor_char_boundary(LONGEST_NAME)].split('\0').next().unwrap_or_default().as_bytes()
        });
        let language = self.language.as_bytes();
        let frame =
            RuntimeFrame { language, function: name, file, module, first_line: function.first_line, line };
        let (id, mut outbox) = (frame.id(), lock(self.outbox));
        if outbox.known.len() == MOST_REMEMBERED {
            outbox.known.clear();
        }
        if outbox.known.insert(id) {
            _ = frame.encode(&mut Encoder::native(&mut outbox.records));
        }
        id
    }

    /// A short name that tells a source file from the others of its program.
    pub fn module_of(&self, path: &str) -> String {
        let in_library =
            LIBRARY_FOLDERS.iter().find_map(|folder| path.rsplit_once(folder).map(|(_, rest)| rest));
        let in_python = || Some(path.rsplit_once("/lib/python3")?.1.split_once('/')?.1);
        let in_project = || {
            let folder = fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()?;
            path.strip_prefix(folder.to_str()?)?.strip_prefix('/')
        };
        let with_folder =
            || Some(&path[path.rmatch_indices('/').nth(1).filter(|_| path.starts_with('/'))?.0 + 1..]);
        in_library
            .or_else(in_python)
            .or_else(in_project)
            .or_else(with_folder)
            .unwrap_or(path)
            .trim_start_matches("./")
            .to_owned()
    }

    /// Tells the user once.
    pub fn note(&mut self, text: &str) {
        lock(self.outbox).note(text);
    }
}

impl Outbox {
    pub fn note(&mut self, text: &str) {
        let frame = RuntimeFrame { function: text.as_bytes(), ..RuntimeFrame::default() };
        if self.known.insert(frame.id()) {
            self.notes.push(text.to_owned());
        }
    }
}

#[test]
fn a_file_is_called_as_its_language_knows_it() {
    let names = Names { outbox: &Mutex::default(), language: "", pid: Pid(0) };
    for (path, module) in [
        ("/venv/lib/python3.12/site-packages/numpy/__init__.py", "numpy/__init__.py"),
        ("/usr/lib/python3.11/json/decoder.py", "json/decoder.py"),
        ("/srv/node_modules/a/node_modules/b/index.js", "b/index.js"),
        ("/home/me/shop/cart/util.py", "cart/util.py"),
        ("node:internal/fs/utils", "node:internal/fs/utils"),
        ("<string>", "<string>"),
    ] {
        assert_eq!(names.module_of(path), module);
    }
}

//! A perf map: lines of `START SIZE NAME`. It has no times, so a later line wins.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::{Functions, JitFile, JitProcess, JitSearch, JitTrouble, LONGEST_NAME, hex};
use crate::{LinkAddr, Symbol, SymbolIndex};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// So many bytes tell a map that grew from one that was written anew.
const TAIL: usize = 64;

/// The names of one process's generated code.
#[derive(Debug, Default)]
pub struct PerfMap {
    functions: Functions,
    /// Ranges that do not overlap, by start, each with its end.
    ranges: BTreeMap<u64, (u64, SymbolIndex)>,
    /// The files that were read. The one that is followed comes last.
    files: Vec<JitFile>,
    followed: Option<(JitProcess, Progress)>,
    trouble: Option<JitTrouble>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    is_found: bool,
    /// Where the last whole line ends.
    whole: u64,
    /// Where the last line that was used ends, whole or not.
    used: u64,
    /// The bytes before `whole` when it was last read.
    tail: Option<[u8; TAIL]>,
}

impl PerfMap {
    /// Lays the map of `process` over what was read before, and follows it from now on.
    pub fn add(&mut self, search: &JitSearch, process: JitProcess) {
        self.followed = Some((process, Progress::default()));
        self.refresh(search);
    }

    /// Reads what the map has gained. Gives whether that has any function.
    pub fn refresh(&mut self, search: &JitSearch) -> bool {
        let Some((process, mut progress)) = self.followed else { return false };
        let before = self.len();
        let result = self.read_on(search, process, &mut progress);
        self.followed = Some((process, progress));
        // A file that goes away after it was read has cost nothing.
        self.trouble = match result {
            Err(trouble) if progress.used == 0 => Some(trouble),
            _ => (self.is_empty() && progress.used > 0).then_some(JitTrouble::NotMap),
        };
        self.len() > before
    }

    /// Why the followed map gave no names.
    pub fn trouble(&self) -> Option<&JitTrouble> {
        self.trouble.as_ref()
    }

    /// The files that may be read.
    pub fn files(&self) -> impl Iterator<Item = &JitFile> {
        self.files.iter().filter(|file| file.open().is_ok())
    }

    /// One more than the largest [`SymbolIndex`].
    pub fn len(&self) -> usize {
        self.functions.starts.len()
    }

    /// Whether no line has named a function.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The function of the latest line that covers this address.
    pub fn find(&self, address: LinkAddr) -> Option<Symbol> {
        let (_, &(end, index)) = self.ranges.range(..=address.0).next_back()?;
        (address.0 < end).then(|| Symbol { index, start: LinkAddr(self.functions.starts[index.0 as usize]) })
    }

    /// As the JIT wrote it.
    pub fn name(&self, index: SymbolIndex) -> &[u8] {
        self.functions.name(index)
    }

    fn read_on(
        &mut self,
        search: &JitSearch,
        process: JitProcess,
        progress: &mut Progress,
    ) -> Result<(), JitTrouble> {
        if !progress.is_found {
            self.files.push(search.perf_map(process).ok_or(JitTrouble::NoMap)?);
            progress.is_found = true;
        }
        let mut file = self.files.last().ok_or(JitTrouble::NoMap)?.open()?;
        let length = file.metadata()?.len();
        // Java writes its map anew each time that it is asked for one.
        if length < progress.used || bytes_before(&file, progress.whole) != progress.tail {
            (progress.whole, progress.used) = (0, 0);
        } else if length == progress.used {
            return Ok(());
        }
        let may_grow = search.is_running(process.pid);
        file.seek(SeekFrom::Start(progress.whole))?;
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, file), Vec::new());
        loop {
            line.clear();
            let mut length = reader.by_ref().take(LONGEST_NAME).read_until(b'\n', &mut line)? as u64;
            let is_whole = line.ends_with(b"\n") || length == LONGEST_NAME;
            if is_whole && !line.ends_with(b"\n") {
                length += reader.skip_until(b'\n')? as u64;
                line.clear();
            }
            if is_whole || !may_grow {
                progress.used = progress.whole + length;
                if let Some((start, end, name)) = parse(&line) {
                    self.insert(start, end, name);
                }
            }
            if !is_whole {
                progress.tail = bytes_before(reader.get_ref(), progress.whole);
                return Ok(());
            }
            progress.whole += length;
        }
    }

    fn insert(&mut self, start: u64, end: u64, name: &[u8]) {
        while let Some((&old_start, &(old_end, old))) =
            self.ranges.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            if old_end > end {
                self.ranges.insert(end, (old_end, old));
            }
            if old_start < start {
                self.ranges.insert(old_start, (start, old));
            } else {
                self.ranges.remove(&old_start);
            }
        }
        self.ranges.insert(start, (end, self.functions.push(start, name)));
    }
}

fn bytes_before(file: &File, end: u64) -> Option<[u8; TAIL]> {
    let (mut bytes, start) = ([0; TAIL], end.saturating_sub(TAIL as u64));
    file.read_exact_at(&mut bytes[..(end - start) as usize], start).ok().map(|()| bytes)
}

/// The start, end and name of a function.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    let mut number = || {
        let (word, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        hex(word)
    };
    let (start, size) = (number()?, number()?);
    let end = start.saturating_add(size);
    (end > start).then_some((start, end, rest))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use perfpipe_common::{Pid, VirtAddr};

    use super::*;

    #[test]
    fn a_map_is_followed_as_it_appears_grows_and_is_written_anew() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("tmp")).unwrap();
        let search = JitSearch { symfs: Some(root.path().into()), ..JitSearch::default() };
        let mut map = PerfMap::default();
        map.add(&search, JitProcess { pid: Pid(7), landmarks: [VirtAddr(0); 2], user: None });
        assert_eq!(map.trouble(), Some(&JitTrouble::NoMap));
        for (text, name) in
            [("10 8 cu", "cu"), ("10 8 cut\n", "cut"), ("10 8 anew\n20 8 b\n", "anew"), ("10 8 c\n", "c")]
        {
            fs::write(root.path().join("tmp/perf-7.map"), text).unwrap();
            assert!(map.refresh(&search) && !map.refresh(&search));
            assert_eq!(map.name(map.find(LinkAddr(0x10)).unwrap().index), name.as_bytes());
            assert_eq!(map.trouble(), None);
        }
    }
}

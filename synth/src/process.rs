//! Turns one process into records: FORK and COMM for each thread, and MMAP2 for each executable map.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::records::{Comm, FileIdentity, Mmap, Task, Trailer};
use perfpipe_common::{Encoder, Pid, Tid};

use crate::binaries::{Binaries, BinaryCache};
use crate::maps::{MapReader, Mapping};
use crate::procfs::{self, Procfs, Stat, has_vanished};

/// `/proc` gives longer names for kernel threads, but the kernel's own records stop here.
const MAX_NAME_LENGTH: usize = 15;
/// Room for the 52 numbers of a `stat` file.
const LINE_SIZE: usize = 2048;

/// How much was described, and how much could not be.
#[derive(Debug, Default)]
pub struct Tally {
    pub processes: usize,
    pub threads: usize,
    pub maps: usize,
    unreadable: usize,
    first_unreadable: Option<(Pid, io::Error)>,
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.processes += other.processes;
        self.threads += other.threads;
        self.maps += other.maps;
        self.unreadable += other.unreadable;
        let candidates = self.first_unreadable.take().into_iter().chain(other.first_unreadable);
        self.first_unreadable = candidates.min_by_key(|(pid, _)| *pid);
    }

    pub fn warning(&self) -> Option<String> {
        let (pid, error) = self.first_unreadable.as_ref()?;
        let others = match self.unreadable - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let fix = match error.kind() {
            io::ErrorKind::PermissionDenied => "; run as their owner, or as root",
            _ => "",
        };
        Some(format!(
            "samples in process {pid}{others} will lack symbols: cannot read their maps: {error}{fix}"
        ))
    }
}

/// One worker's means of describing processes.
pub struct Describer<'a> {
    procfs: &'a Procfs,
    maps: MapReader,
    binaries: BinaryCache<'a>,
    pub tally: Tally,
}

impl<'a> Describer<'a> {
    pub fn new(procfs: &'a Procfs, binaries: &'a Binaries, with_data: bool) -> Self {
        Describer {
            procfs,
            maps: MapReader::new(with_data),
            binaries: binaries.cache(),
            tally: Tally::default(),
        }
    }

    /// Appends as much as can be read. A process that ends meanwhile is no fault.
    pub fn describe(&mut self, pid: Pid, records: &mut Vec<u8>) {
        if let Err(error) = self.try_describe(pid, &mut Encoder::native(records))
            && !has_vanished(&error)
        {
            self.tally.unreadable += 1;
            self.tally.first_unreadable.get_or_insert((pid, error));
        }
    }

    fn try_describe(&mut self, pid: Pid, out: &mut Encoder<'_>) -> io::Result<()> {
        let folder = self.procfs.task(pid.main_thread())?;
        let mut line = [0; LINE_SIZE];
        let stat = Stat::parse(procfs::read_line(folder.as_fd(), "stat", &mut line)?)
            .ok_or_else(|| io::Error::other("its stat file is not in the known format"))?;
        self.tally.processes += 1;
        self.describe_thread(pid, pid.main_thread(), stat.parent, stat.name, out);
        let others = if stat.threads > 1 {
            self.describe_other_threads(pid, folder.as_fd(), out)?
        } else {
            Vec::new()
        };

        if stat.is_kernel_thread || !stat.is_zombie && self.describe_maps(pid, folder.as_fd(), out)? {
            return Ok(());
        }
        // A main thread that has exited shows no maps, but any thread that lives on does.
        for tid in others {
            match self.procfs.task(tid).and_then(|thread| self.describe_maps(pid, thread.as_fd(), out)) {
                Ok(true) => break,
                Err(error) if !has_vanished(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn describe_other_threads(
        &mut self,
        pid: Pid,
        folder: BorrowedFd<'_>,
        out: &mut Encoder<'_>,
    ) -> io::Result<Vec<Tid>> {
        let mut tids: Vec<Tid> = procfs::numbered_entries(folder, "task")?.into_iter().map(Tid).collect();
        tids.retain(|&tid| tid != pid.main_thread());
        let mut line = [0; LINE_SIZE];
        for &tid in &tids {
            match procfs::read_line(folder, &format!("task/{tid}/comm"), &mut line) {
                Ok(name) => self.describe_thread(pid, tid, pid, name, out),
                Err(error) if has_vanished(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(tids)
    }

    fn describe_thread(&mut self, pid: Pid, tid: Tid, parent: Pid, name: &[u8], out: &mut Encoder<'_>) {
        let (parent_pid, parent_tid) = (parent, parent.main_thread());
        let fork = Task { pid, tid, parent_pid, parent_tid, synthesized: true, ..Task::default() };
        let comm = Comm { pid, tid, name: &name[..name.len().min(MAX_NAME_LENGTH)], exec: false };
        // Neither can be too long for a record.
        _ = fork.encode(RecordType::FORK, Trailer::Synthesized, out);
        _ = comm.encode(Trailer::Synthesized, out);
        self.tally.threads += 1;
    }

    /// Gives whether the thread whose folder this is showed any executable map.
    fn describe_maps(&mut self, pid: Pid, folder: BorrowedFd<'_>, out: &mut Encoder<'_>) -> io::Result<bool> {
        let before = self.tally.maps;
        let result = self.maps.read(folder, |mapping: &Mapping<'_>| {
            let (major, minor, inode) = (mapping.file.major, mapping.file.minor, mapping.file.inode);
            let identity = match self.binaries.foreign_build_id(mapping, folder) {
                Some(id) => FileIdentity::BuildId(id),
                None => FileIdentity::Inode { major, minor, inode, generation: 0 },
            };
            let map = Mmap {
                mode: CpuMode::User,
                pid,
                tid: pid.main_thread(),
                start: mapping.start,
                length: mapping.end.0.saturating_sub(mapping.start.0),
                file_offset: mapping.file_offset,
                identity,
                protection: mapping.protection(),
                flags: if mapping.is_shared { Mmap::MAP_SHARED } else { Mmap::MAP_PRIVATE },
                path: mapping.recorded_name(),
            };
            // The name is bounded, so the record fits.
            _ = map.encode(Trailer::Synthesized, out);
            self.tally.maps += 1;
        });
        match result {
            Err(error) if !has_vanished(&error) => Err(error),
            _ => Ok(self.tally.maps > before),
        }
    }
}

//! Reads synth's output back.

use std::collections::BTreeMap;
use std::path::Path;

use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::records::{Comm, FileIdentity, Mmap, StreamMark, Task};
use perfpipe_common::{BuildIdEntry, Form, Pid, Recording};

/// The records of one output as text, by process. The kernel's are under pid -1.
#[derive(Debug)]
pub struct Described {
    pub form: Form,
    pub lines: BTreeMap<i32, Vec<String>>,
    pub build_ids: Vec<BuildIdEntry>,
}

impl Described {
    pub fn read(path: &Path) -> Described {
        let Recording { form, metadata, body, damage, .. } = Recording::open(path).unwrap();
        assert_eq!(damage, None);
        assert!(metadata.is_description());
        let mut lines: BTreeMap<i32, Vec<String>> = BTreeMap::new();
        for block in body.into_blocks(&metadata).map(Result::unwrap) {
            for record in block.records(metadata.order()).map(Result::unwrap) {
                if record.kind == RecordType::FINISHED_ROUND || StreamMark::of(&record).is_some() {
                    continue;
                }
                let (fields, _) = metadata.events.split(&record).unwrap();
                let (pid, line) = match record.kind {
                    RecordType::FORK => fork_line(&Task::decode(&record, fields).unwrap()),
                    RecordType::COMM => comm_line(&Comm::decode(&record, fields).unwrap()),
                    RecordType::MMAP | RecordType::MMAP2 => map_line(&Mmap::decode(&record, fields).unwrap()),
                    other => panic!("unexpected record {other:?}"),
                };
                lines.entry(pid.0).or_default().push(line);
            }
        }
        Described { form, lines, build_ids: metadata.features.build_ids().collect() }
    }

    pub fn pids(&self) -> Vec<i32> {
        self.lines.keys().copied().collect()
    }

    pub fn maps(&self, pid: i32) -> Vec<&str> {
        self.lines[&pid].iter().filter_map(|line| line.strip_prefix("map ")).collect()
    }
}

fn fork_line(task: &Task) -> (Pid, String) {
    assert!(task.synthesized, "a reader would copy the parent's maps");
    (task.pid, format!("fork {} from {}", task.tid, task.parent_pid))
}

fn comm_line(comm: &Comm<'_>) -> (Pid, String) {
    (comm.pid, format!("comm {} {}", comm.tid, comm.name.escape_ascii()))
}

fn map_line(map: &Mmap<'_>) -> (Pid, String) {
    assert!(map.is_executable());
    assert_eq!(map.mode, if map.pid == Pid::NONE { CpuMode::Kernel } else { CpuMode::User });
    let (start, length, offset, path) = (map.start.0, map.length, map.file_offset, map.path.escape_ascii());
    let mark = if matches!(map.identity, FileIdentity::BuildId(_)) { " with build id" } else { "" };
    (map.pid, format!("map {start:x}+{length:x}@{offset:x} {path}{mark}"))
}

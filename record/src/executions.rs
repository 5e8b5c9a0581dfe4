//! Reads the command line of each program that is started, or that runs already.

use std::fs;
use std::sync::mpsc::Sender;

use foldhash::HashMap;
use perfpipe_common::records::{Comm, CommandLine};
use perfpipe_common::{Encoder, Pid, Timestamp};
use perfpipe_system::secrets;

/// The rest of a longer line is left out.
const LONGEST_LINE: usize = 16 << 10;

/// The start of a program.
#[derive(Clone, Debug)]
pub struct Exec {
    pub pid: Pid,
    pub time: Timestamp,
    pub name: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Executions {
    pub reads_lines: bool,
    pub listener: Option<Sender<Exec>>,
    /// The kernel reports an exec before it has laid out the arguments.
    pub unread: HashMap<Pid, Exec>,
}

impl Executions {
    /// `time` is 0 for a process that runs already.
    pub fn notice(&mut self, comm: &Comm<'_>, time: Timestamp) {
        let exec = Exec { pid: comm.pid, time, name: comm.name.to_vec() };
        if comm.exec && time.0 > 0 {
            self.listener.iter().for_each(|listener| _ = listener.send(exec.clone()));
        }
        if self.reads_lines && comm.tid == comm.pid.main_thread() && (comm.exec || time.0 == 0) {
            self.unread.insert(comm.pid, exec);
        }
    }

    /// The records of the lines that can be read now. Call it after each batch of records.
    pub fn read(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        self.unread.retain(|&pid, exec| {
            let [line, name] =
                ["cmdline", "comm"].map(|file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default());
            // With another name, it is another program by now.
            let is_same = name.strip_suffix(b"\n") == Some(&exec.name);
            if is_same && !line.is_empty() {
                let mut text = secrets::masked(line.split(|&byte| byte == 0).filter(|word| !word.is_empty()))
                    .join(&b' ');
                text.truncate(LONGEST_LINE);
                _ = CommandLine { pid, since: exec.time, text: &text }
                    .encode(&mut Encoder::native(&mut records));
            }
            is_same && line.is_empty() && exec.time.0 > 0
        });
        records
    }
}

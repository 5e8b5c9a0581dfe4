//! Reads the command line of each program that is started, or that runs already.

use std::fs;

use crossbeam::channel::Sender;
use foldhash::HashMap;
use perfpipe_common::records::{Comm, CommandLine};
use perfpipe_common::{Encoder, Pid, Timestamp};

/// The rest of a longer line is left out.
const LONGEST_LINE: usize = 16 << 10;
/// The value of an option or a variable is masked if its name has one of these.
const SECRETS: [&str; 6] = ["passw", "secret", "token", "key", "credential", "auth"];
const MASK: &[u8] = b"***";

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
                _ = CommandLine { pid, since: exec.time, text: &masked(&line) }
                    .encode(&mut Encoder::native(&mut records));
            }
            is_same && line.is_empty() && exec.time.0 > 0
        });
        records
    }
}

/// Joins the arguments with spaces, and hides what looks like a secret. Some programs have joined them already.
fn masked(arguments: &[u8]) -> Vec<u8> {
    let is_secret = |name: &[u8]| {
        SECRETS.iter().any(|secret| String::from_utf8_lossy(name).to_lowercase().contains(secret))
    };
    let (mut words, mut hides_next) = (Vec::new(), false);
    for word in arguments.split(|byte| b"\0 ".contains(byte)).filter(|word| !word.is_empty()) {
        let position = |wanted: u8| word.iter().position(|&byte| byte == wanted);
        let login = word
            .windows(3)
            .position(|part| part == b"://")
            .map(|at| at + 3)
            .zip(word.iter().rposition(|&byte| byte == b'@'));
        let is_value = std::mem::replace(
            &mut hides_next,
            word.starts_with(b"-") && position(b'=').is_none() && is_secret(word),
        );
        words.push(match (position(b'='), login) {
            _ if is_value && !word.starts_with(b"-") => MASK.to_vec(),
            (Some(at), _) if is_secret(&word[..at]) => [&word[..=at], MASK].concat(),
            (_, Some((start, end))) if start <= end => [&word[..start], MASK, &word[end..]].concat(),
            _ => word.to_vec(),
        });
    }
    let mut line = words.join(&b' ');
    line.truncate(LONGEST_LINE);
    line
}

#[test]
fn secrets_are_masked() {
    let line = "app\0--password\0hunter2\0API_TOKEN=abc\0-j=4\0--db=pg://me:pw@host/x\0key.c\0";
    assert_eq!(masked(line.as_bytes()), b"app --password *** API_TOKEN=*** -j=4 --db=pg://***@host/x key.c");
}

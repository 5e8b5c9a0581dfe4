//! `--control`: commands from another program, and their acknowledgements.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::thread;

use anyhow::{Context, Result, ensure};
use perfpipe_common::text::{printable, printable_path};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// perf sends the NUL too, and clients read five bytes.
const ACKNOWLEDGEMENT: &[u8] = b"ack\n\0";
/// Longer than any command with the name of an event.
const LONGEST_COMMAND: usize = 4096;

/// The value of `--control`: where commands come from, and where acknowledgements go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channel {
    Fifos(PathBuf, Option<PathBuf>),
    Descriptors(RawFd, Option<RawFd>),
}

impl FromStr for Channel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Channel, Self::Err> {
        let parse = || {
            let (kind, ends) = text.split_once(':')?;
            let (commands, answers) = ends.split_once(',').unwrap_or((ends, ""));
            let answers = Some(answers).filter(|name| !name.is_empty());
            let number = |text: &str| text.trim().parse().ok().filter(|&fd| fd >= 0);
            match kind {
                "fifo" if !commands.is_empty() => {
                    Some(Channel::Fifos(commands.into(), answers.map(Into::into)))
                }
                "fd" => Some(Channel::Descriptors(
                    number(commands)?,
                    answers.map_or(Some(None), |fd| number(fd).map(Some))?,
                )),
                _ => None,
            }
        };
        parse().ok_or("write fifo:CTL, fifo:CTL,ACK, fd:N or fd:N,M")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Turn all sampled events on or off, or the one of this name.
    Sample {
        on: bool,
        event: Option<String>,
    },
    Snapshot,
    /// With perf's flag for more detail, if any.
    ListEvents(Option<char>),
    Ping,
    Stop,
    Unknown(String),
}

impl Command {
    fn parse(line: &str) -> Command {
        let (verb, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let argument = Some(rest.trim()).filter(|rest| !rest.is_empty());
        match (verb.to_ascii_lowercase().as_str(), argument) {
            (verb @ ("enable" | "disable"), _) => {
                Command::Sample { on: verb == "enable", event: argument.map(Into::into) }
            }
            ("snapshot", None) => Command::Snapshot,
            ("evlist", None | Some("-v" | "-g" | "-F")) => {
                Command::ListEvents(argument.and_then(|flag| flag.chars().last()))
            }
            ("ping", None) => Command::Ping,
            ("stop", None) => Command::Stop,
            _ => Command::Unknown(line.to_owned()),
        }
    }
}

/// The opened ends of a [`Channel`].
#[derive(Debug)]
pub struct Control {
    commands: File,
    answers: Option<File>,
}

impl Control {
    /// Call it before this process opens anything else, so that a descriptor's number means an inherited one.
    pub fn open(channel: &Channel) -> Result<Control> {
        Ok(match channel {
            Channel::Fifos(commands, answers) => Control {
                commands: open_fifo(commands)?,
                answers: answers.as_deref().map(open_fifo).transpose()?,
            },
            Channel::Descriptors(commands, answers) => {
                let inherited = |fd| inherited(fd, "--control");
                // Both are checked first: the copy of one could take the number of a missing other.
                [*commands].into_iter().chain(*answers).try_for_each(|fd| inherited(fd).map(drop))?;
                Control { commands: inherited(*commands)?, answers: answers.map(inherited).transpose()? }
            }
        })
    }

    /// Hands each command to `take`, on a thread of its own.
    pub fn listen(&self, take: impl FnMut(Command) + Send + 'static) -> io::Result<()> {
        let commands = self.commands.try_clone()?;
        let listen = move || read_commands(&commands, take);
        thread::Builder::new().name("perfpipe-ctl".to_owned()).spawn(listen).map(drop)
    }

    /// If nobody has read the earlier ones, this one is dropped: the recording must not wait.
    pub fn acknowledge(&self) {
        let Some(mut answers) = self.answers.as_ref() else { return };
        if poll(&mut [PollFd::new(answers, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
            _ = answers.write_all(ACKNOWLEDGEMENT);
        }
    }
}

/// For both reading and writing, so that it neither waits for the other side nor ends when that closes.
fn open_fifo(path: &Path) -> Result<File> {
    let shown = printable_path(path);
    let is_fifo = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
    ensure!(is_fifo, "--control needs {shown} to be a FIFO: make it with `mkfifo {shown}`");
    OpenOptions::new()
        .read(true)
        .write(true)
        .open(path)
        .with_context(|| format!("cannot open {shown} for --control"))
}

/// A copy of a descriptor that `flag` names.
pub fn inherited(fd: RawFd, flag: &str) -> Result<File> {
    // SAFETY: the number is not negative, and is only duplicated. If it is not open, that fails.
    let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
    copy.map(File::from)
        .with_context(|| format!("{flag} cannot use descriptor {fd}; open it as in `exec {fd}<>FILE`"))
}

/// A command ends with a newline or a NUL, or, as perf allows, when no more has been written.
fn read_commands(mut source: &File, mut obey: impl FnMut(Command)) {
    let (mut pending, mut buffer) = (Vec::new(), [0; LONGEST_COMMAND]);
    let pause = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    loop {
        let patience = (!pending.is_empty()).then_some(&pause);
        let count = match poll(&mut [PollFd::new(source, PollFlags::IN)], patience).map_err(io::Error::from) {
            Ok(0) => Ok(None),
            result => result.and_then(|_| source.read(&mut buffer)).map(Some),
        };
        let has_ended = match count {
            Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                continue;
            }
            Ok(Some(count @ 1..)) => {
                // An endless line is cut, and the commands that follow it still count.
                pending.truncate(LONGEST_COMMAND);
                pending.extend_from_slice(&buffer[..count]);
                false
            }
            other => {
                pending.push(b'\n');
                matches!(other, Ok(Some(0)) | Err(_))
            }
        };
        while let Some(end) = pending.iter().position(|byte| matches!(byte, b'\n' | 0)) {
            let line: Vec<u8> = pending.drain(..=end).collect();
            if !line[..end].trim_ascii().is_empty() {
                obey(Command::parse(&printable(line[..end].trim_ascii())));
            }
        }
        if has_ended {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn commands_read_the_same_however_they_end() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"enable\r\n\n  DISABLE  cpu-clock:u \0evlist -F\nsnapshot now\nstop").unwrap();
        drop(writer);
        let mut commands = Vec::new();
        read_commands(&OwnedFd::from(reader).into(), |command| commands.push(command));
        let right = [
            Command::Sample { on: true, event: None },
            Command::Sample { on: false, event: Some("cpu-clock:u".into()) },
            Command::ListEvents(Some('F')),
            Command::Unknown("snapshot now".into()),
            Command::Stop,
        ];
        assert_eq!(commands, right);
    }

    #[test]
    fn an_overlong_line_does_not_swallow_the_next_command() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(&[&[b'x'; LONGEST_COMMAND + 1][..], b"\nstop\n"].concat()).unwrap();
        drop(writer);
        let mut commands = Vec::new();
        read_commands(&OwnedFd::from(reader).into(), |command| commands.push(command));
        assert!(matches!(commands[..], [Command::Unknown(_), Command::Stop]), "{commands:?}");
    }

    #[test]
    fn channels() {
        assert_eq!("fifo:a".parse(), Ok(Channel::Fifos("a".into(), None)));
        assert_eq!("fd:3,4".parse(), Ok(Channel::Descriptors(3, Some(4))));
        assert!(["a", "fifo:", "fd:x", "fd:3,-1"].iter().all(|bad| bad.parse::<Channel>().is_err()));
    }
}

//! A folder to merge in, and the output read back.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use perfpipe_common::abi::RecordType;
use perfpipe_common::records::StreamMark;
use perfpipe_common::{Form, Metadata, Recording};
use tempfile::TempDir;

use crate::parts::Part;

pub struct Workshop(TempDir);

/// A sound recording, and the warnings that came with it.
#[derive(Debug)]
pub struct Merged {
    pub form: Form,
    pub metadata: Metadata,
    pub kinds: Vec<RecordType>,
    /// The event's name and the time of each sample.
    pub samples: Vec<(String, u64)>,
    pub warnings: Vec<String>,
}

impl Merged {
    pub fn times(&self) -> Vec<u64> {
        self.samples.iter().map(|(_, time)| *time).collect()
    }

    pub fn event_names(&self) -> Vec<String> {
        self.metadata.events.iter().map(|(_, event)| event.name().escape_ascii().to_string()).collect()
    }
}

impl Workshop {
    /// Saves the parts as `a`, `b` and so on.
    pub fn with(parts: &[Part]) -> Workshop {
        let shop = Workshop(TempDir::new().unwrap());
        parts.iter().zip('a'..).for_each(|(part, name)| part.save(&shop.path(&name.to_string())));
        shop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell command in which `merge` is the program.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let script = format!(r#"merge() {{ exec "$0" "$@"; }}; {script}"#);
        command.args(["-c", &script, env!("CARGO_BIN_EXE_perfpipe-merge")]).current_dir(self.0.path());
        command
    }

    /// Runs a script that must succeed and write `out`.
    pub fn merge(&self, script: &str) -> Merged {
        let output = self.command(script).output().unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{script}: {messages}");
        let warnings = messages.lines().filter(|line| line.contains("warning")).map(String::from).collect();
        Merged { warnings, ..self.read("out") }
    }

    /// Runs a script that must fail with one line that holds `reason`, and change no file.
    pub fn assert_refuses(&self, script: &str, reason: &str) {
        let before = self.contents();
        let output = self.command(script).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{script}: {message}");
        assert!(message.contains(reason), "{script}: {message}");
        assert!(self.contents() == before, "{script} changed a file");
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    pub fn read(&self, name: &str) -> Merged {
        let Recording { form, metadata, body, damage, .. } = Recording::open(&self.path(name)).unwrap();
        assert_eq!(damage, None);
        let (mut kinds, mut samples) = (Vec::new(), Vec::new());
        for block in body.into_blocks(&metadata).map(Result::unwrap) {
            for record in block.records(metadata.order()).map(Result::unwrap) {
                // The pipe form names its events with these, and marks its ends.
                let is_of_form = record.kind == RecordType::EVENT_UPDATE || StreamMark::of(&record).is_some();
                kinds.extend((!is_of_form).then_some(record.kind));
                if record.kind == RecordType::SAMPLE {
                    let (index, sample) = metadata.events.sample(&record).unwrap();
                    let name = metadata.events[index].name().escape_ascii().to_string();
                    samples.push((name, sample.origin.time.unwrap().0));
                }
            }
        }
        Merged { form, metadata, kinds, samples, warnings: Vec::new() }
    }
}

//! The tracepoints that tracefs lists, and the section of a recording that holds their formats.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use glob::Pattern;
use perfpipe_common::text::printable_path;
use perfpipe_common::{ByteOrder, Encoder};

use super::{names_in, quoted, suggestion};
use crate::spec::Tracepoint;

/// The records of the kernel's own tracer. Most cannot be sampled, and one fires in every function.
const TRACER: &str = "ftrace";
const FIRST_READ: usize = 8 << 10;

/// A mounted tracefs that may be read.
#[derive(Debug)]
pub struct Tracefs(PathBuf);

/// The usual place, then wherever else it is mounted, then the place inside debugfs.
pub(super) fn places() -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mounted = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        words.next().filter(|_| words.next() == Some("tracefs"))
    });
    let all = ["/sys/kernel/tracing"].into_iter().chain(mounted).chain(["/sys/kernel/debug/tracing"]);
    all.map(PathBuf::from).collect()
}

impl Tracefs {
    pub(crate) fn of_this_machine() -> Result<Tracefs> {
        Tracefs::find(&places())
    }

    pub(crate) fn into_path(self) -> PathBuf {
        self.0
    }

    pub(super) fn find(places: &[PathBuf]) -> Result<Tracefs> {
        let mut forbidden = None;
        for place in places {
            match fs::read_dir(place.join("events")) {
                Ok(_) => return Ok(Tracefs(place.clone())),
                // debugfs is closed to users whether or not tracefs is inside.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && place.exists() => {
                    forbidden.get_or_insert_with(|| Tracefs(place.clone()).explain(error));
                }
                Err(_) => {}
            }
        }
        Err(forbidden.unwrap_or_else(|| {
            anyhow!("tracepoints need tracefs, which is not mounted: run `sudo mount -t tracefs nodev /sys/kernel/tracing`")
        }))
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        let root = printable_path(&self.0);
        if error.kind() == io::ErrorKind::PermissionDenied {
            anyhow!(
                "permission to read the tracepoints in {root} is denied: run as root, or \
                 `sudo mount -o remount,mode=750,gid=$(id -g) {root}`"
            )
        } else {
            anyhow!("cannot read the tracepoints in {root}: {error}")
        }
    }

    /// The system and the name of each tracepoint that the patterns match.
    fn matches(&self, systems: &Pattern, names: &Pattern) -> Vec<(String, String)> {
        let events = self.0.join("events");
        let is_wanted =
            |system: &String| systems.matches(system) && (system != TRACER || systems.as_str() == TRACER);
        let mut found = Vec::new();
        for system in names_in(&events).into_iter().filter(is_wanted) {
            let folder = events.join(&system);
            let is_match = |name: &String| names.matches(name) && folder.join(name).join("id").exists();
            found.extend(names_in(&folder).into_iter().filter(is_match).map(|name| (system.clone(), name)));
        }
        found
    }

    /// Whether the kernel has the tracepoint of exactly this name.
    pub fn has(&self, system: &str, name: &str) -> bool {
        // One that may not be read is there all the same, and reading it explains what to do.
        !matches!(self.0.join(format!("events/{system}/{name}")).try_exists(), Ok(false))
    }

    /// Every tracepoint, as `SYSTEM:NAME`.
    pub fn names(&self) -> Vec<String> {
        let all = Pattern::new("*").map(|any| self.matches(&any, &any)).unwrap_or_default();
        all.into_iter().map(|(system, name)| format!("{system}:{name}")).collect()
    }

    /// At least one tracepoint. Both parts may hold `*`, `?` and `[...]`.
    pub(crate) fn tracepoints(&self, system: &str, name: &str) -> Result<Vec<Tracepoint>> {
        let typed = format!("{system}:{name}");
        let pattern = |text| {
            Pattern::new(text)
                .map_err(|error| anyhow!("{} is no valid pattern: {}", quoted(&typed), error.msg))
        };
        let found = self.matches(&pattern(system)?, &pattern(name)?);
        if found.is_empty() {
            let fix = suggestion(&typed, self.names());
            let fix = fix.as_deref().unwrap_or("`perfpipe list tracepoint` shows those of this kernel");
            bail!("unknown tracepoint {}: {fix}", quoted(&typed));
        }
        found.into_iter().map(|(system, name)| self.read(system, name)).collect()
    }

    fn read(&self, system: String, name: String) -> Result<Tracepoint> {
        let format = self.file(&format!("events/{system}/{name}/format"))?;
        let id =
            String::from_utf8_lossy(&format).lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        let id = id.with_context(|| format!("the format of the tracepoint {} has no id", quoted(&name)))?;
        Ok(Tracepoint { system, name, id, format })
    }

    fn file(&self, path: &str) -> Result<Vec<u8>> {
        // The header files answer only one read, and without room to spare the first is a tiny one.
        let mut text = Vec::with_capacity(FIRST_READ);
        let read = File::open(self.0.join(path)).and_then(|mut file| file.read_to_end(&mut text));
        read.map_err(|error| self.explain(error))?;
        text.shrink_to_fit();
        Ok(text)
    }

    /// The TRACING_DATA section for these tracepoints.
    pub(crate) fn section<'a>(&self, tracepoints: impl Iterator<Item = &'a Tracepoint>) -> Result<Vec<u8>> {
        let mut systems: BTreeMap<&str, BTreeMap<u64, &[u8]>> = BTreeMap::new();
        for tracepoint in tracepoints {
            systems.entry(&tracepoint.system).or_default().insert(tracepoint.id, &tracepoint.format);
        }
        let mut section = Vec::new();
        let out = &mut Encoder::native(&mut section);
        out.bytes(b"\x17\x08\x44tracing0.6\0").u8((ByteOrder::NATIVE == ByteOrder::Big).into());
        out.u8(size_of::<libc::c_long>() as u8).u32(rustix::param::page_size() as u32);
        for name in ["header_page", "header_event"] {
            let text = self.file(&format!("events/{name}"))?;
            out.bytes(name.as_bytes()).u8(0).u64(text.len() as u64).bytes(&text);
        }
        encode_formats(&systems.remove(TRACER).unwrap_or_default(), out);
        out.u32(systems.len() as u32);
        for (system, formats) in &systems {
            encode_formats(formats, out.bytes(system.as_bytes()).u8(0));
        }
        // Some fields point at the kernel's constant strings, which this file spells out.
        let strings = self.file("printk_formats").unwrap_or_default();
        // The kernel's symbols and the names of tasks stay empty: the recording has its own.
        out.u32(0).u32(strings.len() as u32).bytes(&strings).u64(0);
        Ok(section)
    }
}

fn encode_formats(formats: &BTreeMap<u64, &[u8]>, out: &mut Encoder<'_>) {
    out.u32(formats.len() as u32);
    formats.values().for_each(|format| _ = out.u64(format.len() as u64).bytes(format));
}

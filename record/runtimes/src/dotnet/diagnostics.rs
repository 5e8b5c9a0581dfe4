//! Asks .NET, through the socket that it keeps for tools, to write down its methods.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use perfpipe_common::{ByteOrder, Encoder, Pid};
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::process;

const MAGIC: &[u8] = b"DOTNET_IPC_V1\0";
const HEADER_SIZE: usize = 20;
const ABOUT_THE_PROCESS: u8 = 4;
const ENABLE: u8 = 5;
const DISABLE: u8 = 6;
/// A jitdump would also name the code that was compiled ahead of time, but .NET 10 gives that up at its first stubs.
const PERF_MAP: u32 = 3;
const SUCCESS: [u8; 2] = [0xff, 0];
const START_TIME_FIELD: usize = 22;
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether it runs managed code. Asked any sooner, the runtime may walk lists that it has not made yet.
pub fn has_started(pid: Pid) -> Option<bool> {
    let maps = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps")).ok()?).into_owned();
    Some(maps.lines().any(|map| map.ends_with(".dll") && !map.ends_with("/System.Private.CoreLib.dll")))
}

/// The perf map, and whether it is written only because of this call. Then it has no name, so it cannot be left behind.
pub fn open_map(pid: Pid) -> Option<(File, bool)> {
    let folder = process::variable(pid, "DOTNET_PerfMapJitDumpPath").unwrap_or_else(|| "/tmp".to_owned());
    let own_id = process::own_id(pid)?;
    let names = ["perf", "perfinfo"].map(|kind| format!("{kind}-{own_id}.map"));
    let open = || process::open(pid, &format!("{folder}/{}", names[0]));
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    if descriptors
        .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|path| path.ends_with(&names[0])))
    {
        return Some((open()?, false));
    }
    // The process may end at any moment, and its root with it.
    let place = rustix::fs::open(
        process::path(pid, &folder),
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()?;
    let map = ask(pid, ENABLE, &PERF_MAP.to_le_bytes()).and_then(|()| open());
    names.iter().for_each(|name| _ = rustix::fs::unlinkat(&place, name, AtFlags::empty()));
    // Turning it off again would also end a jitdump that the user has asked for.
    let has_own_wishes = ["DOTNET_PerfMapEnabled", "COMPlus_PerfMapEnabled"]
        .iter()
        .any(|name| process::variable(pid, name).is_some_and(|value| value != "0"));
    Some((map?, !has_own_wishes))
}

pub fn close_map(pid: Pid) {
    ask(pid, DISABLE, &[]);
}

pub fn socket_path(pid: Pid) -> Option<String> {
    let folder = process::variable(pid, "TMPDIR").unwrap_or_else(|| "/tmp".to_owned());
    let name = format!(
        "dotnet-diagnostic-{}-{}-socket",
        process::own_id(pid)?,
        process::statistic(pid, START_TIME_FIELD)?
    );
    Some(process::path(pid, &format!("{folder}/{name}")))
}

fn ask(pid: Pid, command: u8, payload: &[u8]) -> Option<()> {
    let mut socket = UnixStream::connect(socket_path(pid)?).ok()?;
    rustix::net::sockopt::socket_peercred(&socket).ok().filter(|peer| peer.pid.as_raw_pid() == pid.0)?;
    socket.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut message = Vec::new();
    let size = (HEADER_SIZE + payload.len()) as u16;
    Encoder::new(&mut message, ByteOrder::Little)
        .bytes(MAGIC)
        .u16(size)
        .bytes(&[ABOUT_THE_PROCESS, command, 0, 0])
        .bytes(payload);
    socket.write_all(&message).ok()?;
    let mut answer = [0; HEADER_SIZE];
    socket.read_exact(&mut answer).ok()?;
    (answer[16..18] == SUCCESS).then_some(())
}

//! .NET 8 and later. Most of its code keeps frame pointers, and it writes the names of its methods on request.

mod diagnostics;
mod methods;
mod prologue;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use methods::{Facts, Methods, Shape};
use perfpipe_common::Pid;
use perfpipe_common::records::{Caller, Exit, Host, Language, Observation, Run};
use prologue::left_by_epilogue;

use crate::binary::Binary;
use crate::memory::{Pointer, View};
use crate::names::{Names, lock};
use crate::runtime::{Reader, Recogniser, Runtime, unknown};
use crate::sample::Sample;

pub const RECOGNISER: Recogniser = Recogniser { symbols: &["coreclr_execute_assembly"], recognise };
/// How the runtime calls managed code.
const MACHINERY: &str = "CallDescrWorker MethodDescCallSite:: DispatchCallSimple";
const MOST_FRAMES: usize = 1000;
const PAUSE: Duration = Duration::from_millis(5);
const LONGEST_START: Duration = Duration::from_secs(60);

#[derive(Default)]
struct DotNet(Mutex<HashMap<Pid, Process>>);

/// All readers of a process share its map.
#[derive(Clone, Default)]
struct Process {
    state: Arc<Mutex<State>>,
    /// Held while the runtime is asked for its map. Readers of rings must not wait for that.
    asking: Arc<Mutex<()>>,
}

#[derive(Default)]
enum State {
    #[default]
    Starting,
    Refused,
    /// The flag says that the map is written only for this recording.
    Writing(Methods, bool),
    Left,
}

fn recognise(_: Binary) -> Result<Box<dyn Runtime>, String> {
    Ok(Box::new(DotNet::default()))
}

impl Runtime for DotNet {
    fn language(&self) -> Language {
        Language::new(".NET", false, MACHINERY)
    }

    fn is_fleeting(&self) -> bool {
        false
    }

    fn meet(&self, pid: Pid) {
        let process = lock(&self.0).entry(pid).or_default().clone();
        _ = thread::Builder::new().name("perfpipe-dotnet".to_owned()).spawn(move || process.ask_for_map(pid));
    }

    fn leave(&self, pid: Pid) {
        let Some(process) = lock(&self.0).remove(&pid) else { return };
        let _turn = lock(&process.asking);
        let state = std::mem::replace(&mut *lock(&process.state), State::Left);
        if let State::Writing(_, true) = state {
            diagnostics::close_map(pid);
        }
    }

    fn reader(&self, pid: Pid, _: u64) -> Box<dyn Reader> {
        Box::new(lock(&self.0).get(&pid).cloned().unwrap_or_default())
    }
}

impl Process {
    fn ask_for_map(&self, pid: Pid) -> Option<()> {
        for _ in 0..LONGEST_START.as_millis() / PAUSE.as_millis() {
            if diagnostics::has_started(pid)? {
                break;
            }
            thread::sleep(PAUSE);
        }
        // The lock keeps the end of the recording waiting until the map has lost its name.
        let _turn = lock(&self.asking);
        if matches!(*lock(&self.state), State::Starting) {
            let opened =
                diagnostics::open_map(pid).map(|(map, is_ours)| State::Writing(Methods::new(map), is_ours));
            *lock(&self.state) = opened.unwrap_or(State::Refused);
        }
        Some(())
    }
}

impl Reader for Process {
    fn observe(
        &mut self,
        sample: &Sample<'_>,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Observation> {
        let mut state = lock(&self.state);
        if matches!(*state, State::Refused) && memory.u8(sample.top()).is_some() {
            names.note(&unknown("a .NET before 8, or of one whose diagnostics are turned off"));
        }
        let State::Writing(methods, _) = &mut *state else { return None };
        methods.read_on();
        let sampled = (Pointer(sample.program_counter.0), sample.top());
        let mut runs = Vec::from_iter(run(sampled, sample, methods, memory, names));
        let returns =
            sample.words().filter_map(|(slot, word)| run((word, slot + 8), sample, methods, memory, names));
        runs.extend(returns.take(MOST_FRAMES));
        // A stub or a helper has no frame, so the frame pointer would lead past its caller.
        let is_called = |run: &Run| matches!(run.host, Host::At { stack_pointer, .. } if stack_pointer == (sample.top() + 8).into());
        if runs.first().is_some_and(is_called) {
            let host = Host::At {
                address: sample.program_counter,
                stack_pointer: sample.stack_pointer,
                exit: Exit::UnlessDescribed(0),
            };
            runs.push(Run { host, frames: Vec::new() });
        }
        (!runs.is_empty()).then(|| Observation { runs, ..Observation::default() })
    }
}

/// For a frame that may be at `address`, with its stack from `top` on.
fn run(
    (address, top): (Pointer, Pointer),
    sample: &Sample<'_>,
    methods: &mut Methods,
    memory: &mut View<'_>,
    names: &mut Names<'_>,
) -> Option<Run> {
    let is_sampled = top == sample.top();
    let Facts { start, frame, shape } = methods.at(address - u64::from(!is_sampled), memory, names)?;
    let around = is_sampled.then(|| memory.array(address - 1)).flatten();
    let exit = match shape {
        _ if !cfg!(target_arch = "x86_64") => Exit::ByRules,
        Shape::Usual(prologue) => {
            prologue.pushed_at(address.beyond(*start)?, around).map_or(Exit::ByRules, Exit::UnlessDescribed)
        }
        Shape::Replacement(size) => {
            let slot = around.and_then(|code| left_by_epilogue(&code[1..])).or(*size).map(|size| top + size);
            let caller = |slot: Pointer| {
                let frame_pointer = sample.word(slot - 8).map_or(sample.frame_pointer, |saved| saved.0);
                Some(Caller {
                    address: sample.word(slot)?.into(),
                    stack_pointer: (slot + 8).into(),
                    frame_pointer,
                })
            };
            slot.and_then(caller).map_or(Exit::Unknown, Exit::To)
        }
    };
    Some(Run {
        host: Host::At { address: address.into(), stack_pointer: top.into(), exit },
        frames: vec![*frame],
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::{UnixListener, UnixStream};

    use rustix::mm::{MapFlags, ProtFlags, mmap};

    use super::*;

    /// Stands in for this process's runtime, and says whether a reader could go on while `ask` waits for the answer.
    fn can_be_read_during(process: &Process, pid: Pid, ask: impl FnOnce() + Send) -> bool {
        let path = diagnostics::socket_path(pid).unwrap();
        let listener = UnixListener::bind(&path).unwrap();
        let (request, is_free) = thread::scope(|scope| {
            // Should it ask nothing, the second connection ends the wait.
            scope.spawn(|| (ask(), UnixStream::connect(&path).is_ok()));
            let (mut connection, _) = listener.accept().unwrap();
            (connection.read_exact(&mut [0]), process.state.try_lock().is_ok())
        });
        std::fs::remove_file(path).unwrap();
        request.expect("the runtime is asked");
        is_free
    }

    #[test]
    fn readers_do_not_wait_for_the_runtimes_answers() {
        let (pid, runtime, process) = (Pid(std::process::id() as i32), DotNet::default(), Process::default());
        // A runtime is asked only once it has mapped an assembly.
        let assembly = tempfile::NamedTempFile::with_suffix(".dll").unwrap();
        // SAFETY: the kernel chooses a free place, and nothing reads it.
        unsafe { mmap(std::ptr::null_mut(), 1, ProtFlags::READ, MapFlags::PRIVATE, &assembly, 0) }.unwrap();
        assert!(can_be_read_during(&process, pid, || _ = process.ask_for_map(pid)));

        *lock(&process.state) = State::Writing(Methods::new(assembly.into_file()), true);
        lock(&runtime.0).insert(pid, process.clone());
        assert!(can_be_read_during(&process, pid, || runtime.leave(pid)));
    }
}

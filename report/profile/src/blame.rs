//! Makes a wait or an allocation count for the code that asked for it, and not for the libraries that carried it out.

use perfpipe_common::EventIndex;
use perfpipe_common::abi::CpuMode;
use perfpipe_engine::{Frame, FrameId, FrameKind, Module};

use crate::Profile;
use crate::off_cpu::WOKEN_BY;

/// How the names of the libraries start that every program has.
const SYSTEM_LIBRARIES: &str = "libc.so libc- libpthread ld-linux ld-musl libstdc++ libc++ libgcc_s librt libgomp [vdso] \
    libjvm libjava libnio libnet libcoreclr libSystem. node:";
/// The same for the functions of standard libraries, which may be linked into any binary.
const SYSTEM_FUNCTIONS: &str = "std:: core:: alloc:: hashbrown:: parking_lot __gnu_cxx:: __gthread __rust __rdl_ __libc_ \
    __GI_ __futex __lll_ __pthread_ pthread_ operator_new runtime. runtime/ internal/ syscall. sync. time.Sleep os.(*File) \
    java. jdk. sun. System. take_gil";

/// How much a frame says about what the program was doing, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Kernel,
    Marker,
    CLibrary,
    Standard,
    Own,
}

impl Profile {
    /// Moves the leaves of the stacks that `is_wanted` picks by their event and their innermost frame.
    pub(crate) fn blame(&mut self, is_wanted: impl Fn(EventIndex, &Frame) -> bool) {
        let Profile { catalog, contexts, buckets, .. } = self;
        let ranks = Vec::from_iter(catalog.frames.iter().map(|frame| rank(frame, catalog.module(frame))));
        let rank = |frame: &FrameId| ranks[frame.0 as usize];
        let kind = |frame: &FrameId| catalog.frame(*frame).kind;
        for bucket in buckets {
            bucket.change_leaves(|stack, chain| {
                let event = contexts[stack.context.0 as usize].event;
                is_wanted(event, catalog.frame(*chain.first()?)).then_some(())?;
                // Beyond its waker's frames, a wait has those of another thread.
                let is_waker = |frame: &FrameId| {
                    catalog.frame(*frame).function.as_ref().is_some_and(|name| name.starts_with(WOKEN_BY))
                };
                let own = chain.split_inclusive(is_waker).next()?;
                let in_source = own
                    .iter()
                    .filter(|frame| kind(frame) == FrameKind::Interpreted)
                    .rev()
                    .max_by_key(|frame| rank(frame));
                let best = in_source.or(own.iter().rev().max_by_key(|frame| rank(frame)))?;
                let real = own
                    .iter()
                    .skip_while(|frame| *frame != best)
                    .find(|frame| kind(frame) != FrameKind::Inlined);
                Some(*real.filter(|real| rank(real) >= rank(best)).unwrap_or(best))
            });
        }
    }
}

pub(crate) fn rank(frame: &Frame, module: Option<&Module>) -> Rank {
    let starts_so = |text: &str, starts: &str| starts.split_whitespace().any(|start| text.starts_with(start));
    let Some(Module { name, path, .. }) = module.filter(|_| frame.mode == CpuMode::User) else {
        return Rank::Kernel;
    };
    let function =
        frame.function.as_deref().unwrap_or_default().trim_start_matches(['<', '&']).replace(' ', "_");
    // Such as `<usize as core::fmt::Display>::fmt`.
    let function = function
        .split_once("_as_")
        .filter(|(own, _)| !own.contains("::"))
        .map_or(&*function, |parts| parts.1);
    let is_of_python = path.contains("/lib/python3") && !path.contains("-packages/");
    match frame.kind {
        FrameKind::Marker => Rank::Marker,
        _ if starts_so(name, SYSTEM_LIBRARIES) || function == "_start" => Rank::CLibrary,
        _ if is_of_python || starts_so(path, "node: <frozen") || starts_so(function, SYSTEM_FUNCTIONS) => {
            Rank::Standard
        }
        _ => Rank::Own,
    }
}

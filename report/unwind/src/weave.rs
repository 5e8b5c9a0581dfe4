//! Puts a runtime's frames among the native ones that ran them, and checks that the two stacks fit.

use perfpipe_common::VirtAddr;
use perfpipe_common::records::{Caller, Exit, Host, Observation, Run, RuntimeFrameId};

use crate::walk::{Visited, walk};
use crate::{Code, End, Frame, OuterFrames, Stack};

/// More than an observation has steps for.
const MOST_FRAMES: usize = 8192;
/// A runtime has no more frames of its own between two of a program.
const MOST_STUB_FRAMES: usize = 6;

/// A native frame, and the run that it stands for.
type Native<'a> = (Visited, Option<&'a Run>);

/// As [`unwind`](crate::unwind), with each run of `observation` just before its native frame. If an interpreter's
/// frames cannot be trusted, the native ones are followed by [`RuntimeFrameId::UNREAD`].
pub fn weave<'a>(
    observation: &Observation,
    (frame, stack, chain): (Frame, Stack<'a>, &[VirtAddr]),
    outer: Option<&mut OuterFrames<'a>>,
    code: &mut impl Code,
    mut visit: impl FnMut(VirtAddr, bool) -> bool,
) -> End {
    let (mut natives, end) = follow(observation, (frame, stack, chain), outer, code);
    place_by_frame_pointer(observation, &mut natives);
    let beyond = place_interpreted(observation, &mut natives, end == End::Outermost);
    let of_run = |run: &Run| Vec::from_iter(run.frames.iter().map(|frame| (frame.address(), true)));
    let woven = natives.iter().flat_map(|(native, run)| {
        run.iter().flat_map(|run| of_run(run)).chain([(native.address, native.is_return)])
    });
    let last = beyond.map_or(vec![(RuntimeFrameId::UNREAD.address(), true)], |runs| {
        runs.iter().flat_map(of_run).collect()
    });
    let mut is_first = true;
    // Nothing returns to the innermost frame, so it needs no marker in a callchain.
    let has_room = woven
        .chain(last)
        .all(|(address, is_return)| visit(address, is_return && !std::mem::take(&mut is_first)));
    if has_room { end } else { End::Enough }
}

/// Unwinds by rules, and by the observation's steps wherever it has one.
fn follow<'a, 'o>(
    observation: &'o Observation,
    (mut frame, stack, mut chain): (Frame, Stack<'a>, &[VirtAddr]),
    mut outer: Option<&mut OuterFrames<'a>>,
    code: &mut impl Code,
) -> (Vec<Native<'o>>, End) {
    let step = |run: &'o Run| match run.host {
        Host::At { address, stack_pointer, exit } => Some(((stack_pointer, address), exit, run)),
        _ => None,
    };
    let mut steps = Vec::from_iter(observation.runs.iter().filter_map(step));
    steps.sort_by_key(|step| step.0);
    let mut natives = Vec::new();
    loop {
        let mut exit = Exit::ByRules;
        let is_return = !natives.is_empty();
        let end = walk((frame.clone(), is_return), stack, chain, outer.as_deref_mut(), code, |native| {
            let found = native
                .stack_pointer
                .and_then(|top| steps.binary_search_by_key(&(top, native.address), |step| step.0).ok());
            let unknown =
                if observation.generated.contains(&native.address) { Exit::Unknown } else { Exit::ByRules };
            exit = match found.map_or(unknown, |step| steps[step].1) {
                Exit::UnlessDescribed(_) if native.has_table => Exit::ByRules,
                Exit::UnlessDescribed(pushed) => {
                    caller_behind(pushed, native, &stack).map_or(Exit::Beyond, Exit::To)
                }
                exit => exit,
            };
            natives.push((native, found.map(|step| steps[step].2)));
            exit == Exit::ByRules
        });
        if exit == Exit::ByRules && matches!(end, End::NoRule | End::Astray) {
            let last = natives.last().filter(|(last, _)| !last.has_table);
            exit = last
                .and_then(|(last, _)| caller_by_frame_pointer(last, observation, &stack))
                .map_or(exit, Exit::To);
        }
        match exit {
            Exit::To(caller) if natives.len() < MOST_FRAMES => {
                (frame, chain) = (Frame::resumed(frame.architecture, caller), &[])
            }
            Exit::ByRules => return (natives, end),
            Exit::Beyond => return (natives, End::Beyond),
            _ => return (natives, End::HiddenByRuntime),
        }
    }
}

/// For code that the unwinder has doubts about, if its frame pointer soon leads to one that the runtime has found.
fn caller_by_frame_pointer(frame: &Visited, observation: &Observation, stack: &Stack<'_>) -> Option<Caller> {
    let base = frame.frame_pointer.filter(|&base| Some(VirtAddr(base)) >= frame.stack_pointer)?;
    let mut bases =
        std::iter::successors(Some(base), |&base| stack.read(base, 8).ok().filter(|&next| next > base))
            .take(MOST_STUB_FRAMES);
    bases.find(|&base| {
        observation.runs.iter().any(|run| run.host == Host::WithFramePointer(VirtAddr(base)))
    })?;
    let (frame_pointer, address) = (stack.read(base, 8).ok()?, VirtAddr(stack.read(base + 8, 8).ok()?));
    Some(Caller { address, stack_pointer: VirtAddr(base + 16), frame_pointer })
}

fn caller_behind(pushed: u64, frame: Visited, stack: &Stack<'_>) -> Option<Caller> {
    let slot = frame.stack_pointer?.0.checked_add(pushed)?;
    let address = VirtAddr(stack.read(slot, 8).ok()?);
    Some(Caller { address, stack_pointer: VirtAddr(slot + 8), frame_pointer: frame.frame_pointer? })
}

fn place_by_frame_pointer<'o>(observation: &'o Observation, natives: &mut [Native<'o>]) {
    let framed = observation.runs.iter().filter_map(|run| match run.host {
        // The frame pointer and the return address lie between a frame and its caller's.
        Host::WithFramePointer(base) => Some((Some(VirtAddr(base.0.wrapping_add(16))), run)),
        _ => None,
    });
    let mut framed = framed.peekable();
    for caller in 1..natives.len() {
        let end = natives[caller].0.stack_pointer;
        while let Some((own_end, run)) = framed.next_if(|(own_end, _)| *own_end <= end) {
            let (native, place) = &mut natives[caller - 1];
            *place = place.or((own_end == end && !native.has_table).then_some(run));
        }
    }
}

/// Gives the runs whose native frames lie beyond a cut. `None` if the two stacks do not fit, and then places no run.
fn place_interpreted<'o>(
    observation: &'o Observation,
    natives: &mut Vec<Native<'o>>,
    is_whole: bool,
) -> Option<&'o [Run]> {
    if observation.interpreter.is_empty() {
        return Some(&[]);
    }
    let (runs, top) =
        (&observation.runs[..], |native: usize| natives.get(native).and_then(|it| it.0.stack_pointer));
    let interprets = |&native: &usize| {
        observation.interpreter.iter().any(|part| part.contains(&natives[native].0.address))
    };
    let mut calls = Vec::from_iter((0..natives.len()).filter(interprets));
    let hosts: Vec<usize> = match runs.first().map(|run| run.host) {
        // The only call of the interpreter may just be starting or ending.
        None => return (calls.is_empty() || calls == [0]).then_some(&[]),
        Some(Host::NextInterpreter) if calls.is_empty() && is_whole => return Some(&[]),
        Some(Host::NextInterpreter) => {
            calls.drain(..usize::from(is_whole && calls.len() == runs.len() + 1));
            Some(calls).filter(|calls| calls.len() <= runs.len())?
        }
        Some(_) => {
            let (mut hosts, mut native) = (Vec::new(), 0);
            for run in runs {
                let Host::Around(place) = run.host else { return None };
                (top(native)? <= place).then_some(())?;
                native = (native..).find(|&native| top(native + 1).is_none_or(|end| place < end))?;
                if top(native + 1).is_none() {
                    break;
                }
                hosts.push(native);
                native += 1;
            }
            // Only the innermost call can be without frames, while it starts or ends.
            let mut unused = calls.iter().filter(|&&call| !hosts.contains(&call) && top(call + 1).is_some());
            let is_sound =
                unused.next().is_none_or(|call| Some(call) == calls.first()) && unused.next().is_none();
            is_sound.then_some(hosts)?
        }
    };
    // If the thread has run on, it must still be in the same call of native code, or have left only what is dispensable.
    let is_same_from = |top: Option<VirtAddr>| top.is_none_or(|top| observation.changed_below <= top);
    let left = match hosts.first() {
        None => is_same_from((0..natives.len()).rev().find_map(top)).then_some(0)?,
        Some(&host)
            if is_same_from(top(host).map(|top| VirtAddr(top.0.saturating_sub(8 * u64::from(host > 0))))) =>
        {
            0
        }
        Some(&host) => {
            let inner = &natives[..=host];
            (inner.iter().all(|(native, _)| observation.dispensable.contains(&native.address))
                && is_same_from(top(host + 1)))
            .then_some(host)?
        }
    };
    (hosts.len() == runs.len() || !is_whole).then_some(())?;
    hosts.iter().zip(runs).for_each(|(&host, run)| natives[host].1 = Some(run));
    natives.drain(..left);
    Some(&runs[hosts.len()..])
}

//! Stacks that only real counters give: those of `--call-graph lbr`, and those of precise events. They are made
//! up from the steps of a real program, one sample for each instruction.

use std::fs::File;

use perfpipe_common::abi::{BranchFormat, SampleFormat as F, context};
use perfpipe_common::records::{BranchStack, Registers, SampleTail, UserStack};
use perfpipe_common::{ByteOrder, EventAttr, FeatureId, Words};
use perfpipe_tests::{Counts, Scratch, Table, Tool, needs, parse_folded, parse_script_stacks};

use crate::made_up::{MadeUp, bytes_of};

const REGISTER_BYTES: usize = 3 * 8;
const STACK_BYTES: usize = 1024;
/// The frame pointer, the stack pointer and the program counter.
const REGISTERS: u64 = 0b111 << 6;
const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// How things stand before one instruction.
struct Step {
    frame_pointer: u64,
    stack_pointer: u64,
    ip: u64,
    stack: Vec<u8>,
    /// The source and the target of each call since the first step that has not returned, newest first.
    calls: Vec<[u64; 2]>,
}

impl Step {
    fn word(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.stack_pointer)?;
        Some(u64::from_le_bytes(*self.stack.get(offset as usize..)?.first_chunk()?))
    }

    /// What the kernel finds by frame pointers.
    fn chain(&self) -> Vec<u64> {
        let records = std::iter::successors(Some(self.frame_pointer), |&record| self.word(record));
        [context::USER, self.ip]
            .into_iter()
            .chain(records.map_while(|record| self.word(record + 8)))
            .collect()
    }
}

/// `calls.c` as `program`, and its steps.
struct Run {
    scratch: Scratch,
    steps: Vec<Step>,
    /// The start of each function, in order.
    functions: Vec<(u64, String)>,
}

impl Run {
    fn new() -> Option<Run> {
        let scratch = needs::x86_64().then(Scratch::new)?;
        scratch.build_as("program", "calls.c", "-static");
        let run = scratch.job("./program", "step").env("MARGIN", "x".repeat(STACK_BYTES));
        run.stdout(File::create(scratch.path("steps")).unwrap()).succeeds();
        let (mut steps, mut returns) = (Vec::<Step>::new(), Vec::new());
        for bytes in scratch.read("steps").chunks(REGISTER_BYTES + STACK_BYTES) {
            let [frame_pointer, stack_pointer, ip] =
                [0, 1, 2].map(|at| Words::new(bytes, ByteOrder::Little).get(at).unwrap());
            let calls = steps.last().map(|last| last.calls.clone()).unwrap_or_default();
            let mut step =
                Step { frame_pointer, stack_pointer, ip, stack: bytes[REGISTER_BYTES..].into(), calls };
            let top = step.word(stack_pointer).unwrap();
            if returns.pop_if(|address| *address == ip).is_some() {
                step.calls.remove(0);
            } else if let Some(last) = steps.last()
                && last.stack_pointer == stack_pointer + 8
                && top.wrapping_sub(last.ip) < 8
            {
                step.calls.insert(0, [last.ip, ip]);
                returns.push(top);
            }
            steps.push(step);
        }
        let symbols = scratch.job("nm", "-n program").text();
        let functions = symbols.lines().filter_map(|line| line.split_once(" T "));
        let functions = functions.map(|(start, name)| (u64::from_str_radix(start, 16).unwrap(), name.into()));
        Some(Run { functions: functions.collect(), scratch, steps })
    }

    fn name(&self, address: u64) -> &str {
        &self.functions.iter().rfind(|(start, _)| *start <= address).unwrap().1
    }

    /// The functions above `stepped`.
    fn truth(&self, step: &Step) -> String {
        Vec::from_iter(step.calls.iter().rev().map(|&[_, target]| self.name(target))).join(";")
    }

    /// Each step inside a call, with the next one and the one at which an interrupt comes.
    fn with_skid(&self, skid: usize) -> impl Iterator<Item = [&Step; 3]> {
        let windows = self.steps.windows(skid + 1).filter(|steps| !steps[0].calls.is_empty());
        windows.map(move |steps| [&steps[0], &steps[1], &steps[skid]])
    }

    fn truths<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Counts<String> {
        steps.map(|step| (self.truth(step), 1)).collect()
    }

    fn recording(&self, fields: F, attr: EventAttr) -> MadeUp<'_> {
        let sample_type = F::IP | F::TID | F::CALLCHAIN | fields;
        MadeUp::new(&self.scratch, "x86_64", EventAttr { sample_type, ..attr })
    }

    fn of_branches(&self) -> MadeUp<'_> {
        let branch_sample_type = BranchFormat::USER | BranchFormat::CALL_STACK;
        self.recording(F::BRANCH_STACK, EventAttr { branch_sample_type, ..EventAttr::default() })
    }

    fn folded(&self) -> Counts<Vec<String>> {
        parse_folded(&self.scratch.perfpipe("report --format folded").text())
    }
}

fn above_stepped(stacks: &Counts<Vec<String>>) -> Counts<String> {
    stacks.regroup(|stack| Some(stack.rsplit(|name| name == "stepped").next()?.join(";")))
}

fn add_with_branches(recording: &mut MadeUp<'_>, ip: u64, chain: &[u64], calls: &[[u64; 2]]) {
    let entries = bytes_of(calls.iter().flat_map(|&[from, to]| [from, to, 0]));
    let branches = BranchStack { entries: Words::new(&entries, ByteOrder::Little), ..BranchStack::default() };
    recording.sample(ip, chain, &SampleTail { branches, ..SampleTail::default() });
}

with_each_perf!(the_branch_stack_is_the_call_stack, precise_samples_end_in_their_exact_leaf);

fn the_branch_stack_is_the_call_stack(perf: &Tool) {
    let Some(run) = Run::new() else { return };
    let (mut recording, steps) = (run.of_branches(), run.steps.iter().filter(|step| !step.calls.is_empty()));
    for step in steps.clone() {
        add_with_branches(&mut recording, step.ip, &[context::USER, step.ip, 0x1234, 0x5678], &step.calls);
    }
    recording.save();
    above_stepped(&run.folded()).assert_equals(&run.truths(steps));
    let both = [&Tool::perfpipe(), perf];
    let [ours, perfs] =
        both.map(|tool| parse_script_stacks(&run.scratch.tool(tool, "script -F comm,ip,sym").text()));
    ours.assert_equals(&perfs);
    let [ours, perfs] = both.map(|tool| Table::of(run.scratch.tool(tool, "report --sort sym")).shares());
    ours.assert_equals(&perfs);
}

#[test]
fn branches_go_beneath_the_kernels_frames_and_a_full_stack_of_them_is_cut() {
    let Some(run) = Run::new() else { return };
    let step = run.steps.iter().find(|step| run.truth(step) == "outer;direct;framed;bare").unwrap();
    let mut recording = run.of_branches();
    let chain = [context::KERNEL, KERNEL, context::USER, step.ip, 0x1234];
    add_with_branches(&mut recording, KERNEL, &chain, &step.calls[..2]);
    (0..2).for_each(|_| add_with_branches(&mut recording, step.ip, &chain[2..], &step.calls[..3]));
    add_with_branches(&mut recording, step.ip, &chain[2..], &[]);
    let capabilities = FeatureId::CPU_PMU_CAPS;
    recording
        .metadata
        .features
        .set(capabilities, |out| _ = out.u32(1).counted_string(b"branches").counted_string(b"3"));
    recording.save();
    let report = run.scratch.perfpipe("report --format folded").succeeds();
    let stacks = parse_folded(&report.text()).regroup(|stack| Some(stack[1..].join(";")));
    let right = ["direct;framed;bare;[unknown]", "[cut stack];outer;direct;framed;bare", "bare"];
    stacks.assert_equals(&right.map(str::to_owned).into_iter().zip([1, 2, 1]).collect());
    assert!(report.stderr.contains("50% of stacks (2) fill the processor's branch stack"), "{report}");
}

fn precise_samples_end_in_their_exact_leaf(perf: &Tool) {
    let Some(run) = Run::new() else { return };
    let attr = EventAttr { precise_ip: 2, ..EventAttr::default() };
    // Frame pointers lead only through functions that have set theirs. And nothing tells which level of a
    // recursion an address belongs to, or which way a leaf took if two functions have returned since.
    let is_sound = |step: &Step| {
        step.chain()
            .get(2)
            .is_some_and(|&next| step.calls.first().is_some_and(|[from, _]| next.wrapping_sub(*from) < 8))
    };
    let all = (1..=6).flat_map(|skid| run.with_skid(skid));
    let sound = all.filter(|[exact, _, late]| {
        is_sound(late) && run.name(exact.ip) != "recursive" && late.calls.len() + 1 >= exact.calls.len()
    });
    let (mut recording, sound) = (run.recording(F::empty(), attr), Vec::from_iter(sound));
    assert!(sound.iter().any(|[exact, _, late]| exact.calls.len() < late.calls.len()));
    assert!(sound.iter().any(|[exact, _, late]| exact.calls.len() > late.calls.len()));
    sound
        .iter()
        .for_each(|[exact, _, late]| recording.sample(exact.ip, &late.chain(), &SampleTail::default()));
    recording.save();
    let right = run.truths(sound.iter().map(|steps| steps[0]));
    above_stepped(&run.folded()).assert_equals(&right);

    let both = [&Tool::perfpipe(), perf];
    let [ours, perfs] = both.map(|tool| Table::of(run.scratch.tool(tool, "report --sort sym")));
    let of_program = |shares: Counts<Vec<String>>| {
        shares.regroup(|row| run.functions.iter().any(|(_, name)| *name == row[1]).then(|| row[1].clone()))
    };
    of_program(ours.shares()).assert_equals(&of_program(perfs.shares()));
    run.folded().regroup(|stack| stack.last().cloned()).assert_equals(&of_program(perfs.samples()));
}

#[test]
fn the_registers_of_a_precise_sample_are_matched_with_their_instruction() {
    let Some(run) = Run::new() else { return };
    let attr = EventAttr {
        precise_ip: 2,
        sample_regs_user: REGISTERS,
        sample_stack_user: STACK_BYTES as u32,
        ..EventAttr::default()
    };
    // Older kernels give the registers of the interrupt, and newer ones those after the exact instruction.
    for is_newer in [false, true] {
        let mut recording = run.recording(F::REGS_USER | F::STACK_USER, attr.clone());
        // Which level of a recursion an address belongs to cannot be told.
        let samples = (1..=2).flat_map(|skid| run.with_skid(skid));
        let samples = Vec::from_iter(samples.filter(|[exact, ..]| run.name(exact.ip) != "recursive"));
        for &[exact, next, late] in &samples {
            let source = if is_newer { next } else { late };
            let values = bytes_of([source.frame_pointer, source.stack_pointer, exact.ip]);
            let tail = SampleTail {
                user_registers: Registers { abi: 2, values: Words::new(&values, ByteOrder::Little) },
                user_stack: UserStack { capacity: STACK_BYTES as u64, bytes: &source.stack },
                ..SampleTail::default()
            };
            recording.sample(exact.ip, &late.chain(), &tail);
        }
        recording.save();
        above_stepped(&run.folded()).assert_equals(&run.truths(samples.iter().map(|steps| steps[0])));
    }
}

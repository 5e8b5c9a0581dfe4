//! Hand-made stacks. The tables of real binaries are tested with real programs, in the workspace's suite.

use perfpipe_common::records::Registers;
use perfpipe_common::{ByteOrder, VirtAddr, Words};
use smallvec::smallvec;

use crate::Architecture::{self, Aarch64, X86, X86_64};
use crate::architecture::Register;
use crate::rule::{Basis, Cfa, Kind, Recovery};
use crate::{CallSite, Code, End, Found, Frame, OuterFrames, Rule, Stack, unwind};

const SP: u64 = 0x7000;
/// Function N is the 0x100 bytes from this address times N on. Nothing else is mapped.
const F: u64 = 0x100;
/// Places in each function. Any other follows an indirect call.
const AFTER_NO_CALL: u64 = 1;
const AFTER_DIRECT_CALL: u64 = 2;
const IN_GENERATED_CODE: u64 = 9;

struct Functions(Vec<Option<Rule>>);

impl Code for Functions {
    fn find(&mut self, address: VirtAddr, _: bool) -> Found<'_> {
        match self.0.get(((address.0 / F) as usize).wrapping_sub(1)) {
            None => Found::Unmapped,
            Some(rule) => rule.as_ref().map_or(Found::NoRule, Found::Rule),
        }
    }

    fn call_before(&mut self, address: VirtAddr) -> CallSite {
        match address.0 % F {
            _ if matches!(self.find(address, true), Found::Unmapped) => CallSite::Unreadable,
            IN_GENERATED_CODE => CallSite::Unreadable,
            AFTER_NO_CALL => CallSite::NoCall,
            AFTER_DIRECT_CALL => CallSite::OfDescribed,
            _ => CallSite::Open,
        }
    }

    fn has_careless_jit(&mut self) -> bool {
        true
    }
}

#[derive(Clone)]
struct Case {
    architecture: Architecture,
    functions: Vec<Option<Rule>>,
    frame_pointer: u64,
    link: u64,
    words: Vec<u64>,
    chain: Vec<u64>,
    /// The words from an anchor outward, with the position of the first.
    look: Option<(u64, Vec<u64>)>,
}

impl Case {
    /// The sample is at the start of function 1. An outermost function comes after the given ones.
    fn new(architecture: Architecture, functions: &[Option<Rule>], words: &[u64]) -> Case {
        let functions = [functions, &[Some(Rule::outermost(architecture))]].concat();
        Case {
            architecture,
            functions,
            frame_pointer: 1,
            link: 0,
            words: words.to_vec(),
            chain: Vec::new(),
            look: None,
        }
    }

    /// The number of each frame's function.
    fn run(self) -> (Vec<u64>, End) {
        self.run_and_want().0
    }

    /// Also the position of the word at which a look would help.
    fn run_and_want(self) -> ((Vec<u64>, End), Option<u64>) {
        let (mask, values) = match self.architecture {
            Aarch64 => (0xf << 29, vec![self.frame_pointer, self.link, SP, F]),
            _ => (0x7 << 6, vec![self.frame_pointer, SP, F]),
        };
        let values: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let registers = Registers { abi: 2, values: Words::new(&values, ByteOrder::Little) };
        let frame = Frame::sampled(self.architecture, &registers, mask).unwrap();
        let size = self.architecture.word().into();
        let bytes: Vec<u8> =
            self.words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect();
        let chain: Vec<_> = self.chain.into_iter().map(VirtAddr).collect();
        let (stack, mut frames) = (Stack { start: VirtAddr(SP), bytes: &bytes }, Vec::new());
        let look = self
            .look
            .map(|(at, words)| (at, Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))));
        let mut outer =
            OuterFrames::new(look.iter().map(|(at, bytes)| Stack { start: VirtAddr(SP + 8 * at), bytes }));
        let end =
            unwind(frame, stack, &chain, Some(&mut outer), &mut Functions(self.functions), |address, _| {
                frames.push(address.0 / F);
                true
            });
        ((frames, end), outer.wanted().map(|anchor| (anchor.0 - SP) / 8))
    }
}

fn pushed(words: i32) -> Option<Rule> {
    Some(Rule::at_entry(X86_64, words))
}

fn framed() -> Option<Rule> {
    Some(Rule::by_frame_pointer(X86_64))
}

#[test]
fn rules_lead_to_the_outermost_frame_at_either_word_size() {
    for architecture in [X86_64, X86] {
        let functions = [1, 0].map(|words| Some(Rule::at_entry(architecture, words)));
        let case = Case::new(architecture, &functions, &[9, 2 * F, 3 * F]);
        assert_eq!(case.run(), (vec![1, 2, 3], End::Outermost));
    }
}

#[test]
fn a_word_that_is_no_code_is_never_a_frame() {
    assert_eq!(Case::new(X86_64, &[pushed(0)], &[99 * F]).run(), (vec![1], End::Astray));
}

#[test]
fn the_end_of_the_copy_is_told_from_other_ends() {
    assert_eq!(Case::new(X86_64, &[pushed(0), pushed(4)], &[2 * F, 0]).run(), (vec![1, 2], End::Beyond));
}

#[test]
fn a_register_that_the_epilogue_has_popped_keeps_its_value() {
    let before_return = Rule { cfa: Cfa::Offset(X86_64.stack_pointer(), 8), ..framed().unwrap() };
    let case = Case::new(X86_64, &[Some(before_return), framed()], &[2 * F, 0, 3 * F]);
    assert_eq!(Case { frame_pointer: SP + 8, ..case }.run(), (vec![1, 2, 3], End::Outermost));
}

#[test]
fn code_without_rules_is_crossed_by_its_frame_pointer_if_it_has_one() {
    let case = Case::new(X86_64, &[None, pushed(1)], &[7, 0, 2 * F, 7, 3 * F]);
    assert_eq!(Case { frame_pointer: SP + 8, ..case.clone() }.run(), (vec![1, 2, 3], End::Outermost));
    for not_one in [0, SP - 8, SP + 9, SP, 1 << 40] {
        assert_eq!(
            Case { frame_pointer: not_one, ..case.clone() }.run(),
            (vec![1], End::NoRule),
            "{not_one}"
        );
    }
}

#[test]
fn a_guess_never_skips_the_function_that_owns_the_record() {
    let run = |words: &[u64]| {
        let case = Case::new(X86_64, &[None, framed()], words);
        Case { frame_pointer: SP + 16, ..case }.run()
    };
    let (after_direct_call, cut) = (3 * F + AFTER_DIRECT_CALL, (vec![1], End::NoRule));
    assert_eq!(run(&[7, 2 * F, 0, 3 * F]), cut);
    assert_eq!(run(&[7, 2 * F, 0, after_direct_call]), cut);
    assert_eq!(run(&[2 * F, 2 * F, 0, after_direct_call]), cut);
    assert_eq!(run(&[2 * F, 7, 0, 3 * F]), cut);
    assert_eq!(run(&[7, 7, 0, 3 * F + AFTER_NO_CALL]), cut);
    assert_eq!(run(&[2 * F, 7, 0, after_direct_call]), (vec![1, 2, 3], End::Outermost));
    // A tail call, and a pointer to a function.
    assert_eq!(run(&[7, 2 * F + AFTER_NO_CALL, 0, after_direct_call]), (vec![1, 3], End::Outermost));
}

#[test]
fn generated_code_that_only_saves_the_frame_pointer_is_not_crossed_by_it() {
    let run = |saved: u64| {
        let words = [saved, 2 * F + IN_GENERATED_CODE, 0, 3 * F + IN_GENERATED_CODE];
        Case { frame_pointer: SP + 16, ..Case::new(X86_64, &[None, None], &words) }.run()
    };
    assert_eq!(run(SP + 16), (vec![1], End::NoRule));
    assert_eq!(run(7), (vec![1, 3], End::Outermost));
}

#[test]
fn a_zero_ends_a_stack_only_on_the_word_of_a_table() {
    let case = Case::new(X86_64, &[None, None], &[0, 2 * F]);
    assert_eq!(Case { frame_pointer: SP, ..case }.run(), (vec![1, 2], End::NoRule));
    let case = Case::new(X86_64, &[pushed(0)], &[0]);
    assert_eq!(Case { frame_pointer: 0, ..case.clone() }.run(), (vec![1], End::Outermost));
    assert_eq!(case.run(), (vec![1], End::Astray));
    let derived = [Some(Rule { basis: Basis::Code, ..pushed(0).unwrap() })];
    for no_caller in [0, 2 * F + AFTER_NO_CALL] {
        assert_eq!(Case::new(X86_64, &derived, &[no_caller]).run(), (vec![1], End::NoRule));
    }
}

#[test]
fn the_kernels_chain_is_doubted_after_code_without_rules() {
    for (site, frames) in [(0, vec![1, 2, 3]), (AFTER_DIRECT_CALL, vec![1, 2]), (AFTER_NO_CALL, vec![1, 2])] {
        let case = Case::new(X86_64, &[framed(), None], &[]);
        assert_eq!(Case { frame_pointer: SP, chain: vec![2 * F, 3 * F + site], ..case }.run().0, frames);
    }
}

#[test]
fn the_kernels_chain_goes_on_past_the_copy_as_far_as_functions_keep_frame_pointers() {
    // The kernel misses function 2, because function 1 has no frame record.
    let functions = [pushed(0), framed(), framed(), framed()];
    let case = Case::new(X86_64, &functions, &[2 * F, SP + 0x500, 3 * F]);
    let mut case = Case { frame_pointer: SP + 8, chain: vec![3 * F, 4 * F, 5 * F, 4 * F], ..case };
    assert_eq!(case.clone().run(), (vec![1, 2, 3, 4, 5], End::Outermost));
    case.functions[3] = pushed(3);
    assert_eq!(case.clone().run(), (vec![1, 2, 3, 4], End::Beyond));
    case.functions[2] = pushed(3);
    assert_eq!(case.run(), (vec![1, 2, 3], End::Beyond));
}

#[test]
fn signatures_are_taken_off_return_addresses() {
    let functions = [Some(Rule::at_entry(Aarch64, 0)), Some(Rule::by_frame_pointer(Aarch64))];
    for signature in [0x2f << 48, 0x5a5b << 39] {
        let case = Case::new(Aarch64, &functions, &[0, (3 * F) | signature]);
        let case = Case { frame_pointer: SP, link: (2 * F) | signature, ..case };
        assert_eq!(case.run(), (vec![1, 2, 3], End::Outermost));
    }
}

#[test]
fn rules_that_go_round_in_circles_come_to_an_end() {
    let stays = Some(Rule::at_entry(Aarch64, 0));
    let case = Case::new(Aarch64, &[stays.clone(), stays], &[0]);
    assert_eq!(Case { link: 2 * F, ..case }.run(), (vec![1, 2], End::Astray));

    let stored = smallvec![(X86_64.stack_pointer(), -8), (Register(16), 0)];
    let own_caller = Rule { kind: Kind::Signal, stored, ..pushed(0).unwrap() };
    assert_eq!(Case::new(X86_64, &[Some(own_caller)], &[SP, F]).run().1, End::Astray);

    const SKIP_BACK: [u8; 3] = [0x2f, 0xfd, 0xff];
    let endless =
        Rule { others: vec![(Register(16), Recovery::Expression(SKIP_BACK.into()))], ..pushed(0).unwrap() };
    assert_eq!(Case::new(X86_64, &[Some(endless)], &[2 * F]).run(), (vec![1], End::Astray));
}

#[test]
fn a_realigned_stack_is_found_through_memory() {
    /// `DW_OP_breg6 -8; DW_OP_deref`
    const SAVED_BELOW_FRAME_POINTER: [u8; 3] = [0x76, 0x78, 0x06];
    let rule = Rule { cfa: Cfa::Expression(SAVED_BELOW_FRAME_POINTER.into()), ..pushed(0).unwrap() };
    let case = Case::new(X86_64, &[Some(rule)], &[SP + 32, 0, 0, 2 * F]);
    assert_eq!(Case { frame_pointer: SP + 8, ..case }.run(), (vec![1, 2], End::Outermost));
}

#[test]
fn a_look_serves_only_a_stack_that_has_a_frame_at_its_anchor() {
    // Function 1 calls itself, and the copy holds eight of its frames.
    let case = Case::new(X86_64, &[pushed(0)], &[F; 8]);
    assert_eq!(case.clone().run_and_want(), ((vec![1; 9], End::Beyond), Some(5)));
    let with = |at, words: &[u64]| Case { look: Some((at, words.to_vec())), ..case.clone() }.run();
    assert_eq!(with(5, &[F, F, F, F, 2 * F]), ([vec![1; 10], vec![2]].concat(), End::Outermost));
    assert_eq!(with(9, &[2 * F]).1, End::Beyond, "a frame lies between the copy and the look");
    assert_eq!(with(5, &[2 * F]).1, End::Beyond, "the copy has another caller there");
}

#[test]
fn a_huge_frame_is_crossed_at_its_own_return_address_unless_the_kernel_wrote_that() {
    let signal = Rule { kind: Kind::Signal, ..pushed(0).unwrap() };
    let case = Case::new(X86_64, &[pushed(0), pushed(100), Some(signal)], &[2 * F, 0, 0, 0]);
    assert_eq!(case.clone().run_and_want(), ((vec![1, 2], End::Beyond), Some(101)));
    let with = |words: &[u64]| Case { look: Some((101, words.to_vec())), ..case.clone() }.run();
    assert_eq!(with(&[4 * F]), (vec![1, 2, 4], End::Outermost));
    assert_eq!(with(&[3 * F, 4 * F]), (vec![1, 2], End::Beyond));
}

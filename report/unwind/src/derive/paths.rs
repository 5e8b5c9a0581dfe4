//! Follows every path through the code from one address on, those with the fewest calls first.

use std::collections::BTreeMap;

use perfpipe_symbols::LinkAddr;

use super::Program;
use super::state::State;
use crate::Rule;
use crate::instruction::{Flow, Instruction};

/// A loop that moves the stack pointer gives a new depth with each turn. A few show that it does.
const MOST_DEPTHS: usize = 3;

/// How a path leaves its function.
#[derive(Debug)]
pub enum Exit {
    Return,
    /// As [`Flow::Leave`].
    Leave,
    /// By a jump to code with this rule.
    Into(Rule),
}

pub struct Paths<'a> {
    program: &'a Program<'a>,
    /// The paths that have passed one more call than those of the round before.
    waiting: Vec<(LinkAddr, State)>,
    /// What holds at the targets of jumps, for each depth of the stack.
    joins: BTreeMap<LinkAddr, Vec<State>>,
    /// Whether a jump to code with rules ends a path.
    pub ends_at_rules: bool,
    /// The states at this address are kept in `arrivals`.
    pub watched: Option<LinkAddr>,
    pub arrivals: Vec<State>,
}

impl<'a> Paths<'a> {
    pub fn new(program: &'a Program<'a>, start: LinkAddr, state: State) -> Paths<'a> {
        let (waiting, joins) = (vec![(start, state)], BTreeMap::new());
        Paths { program, waiting, joins, ends_at_rules: true, watched: None, arrivals: Vec::new() }
    }

    /// Takes each path to its next call or its exit. `None` if none is left, or the program's budget ran out.
    pub fn round(&mut self) -> Option<Vec<(Exit, State)>> {
        let (mut open, mut exits) = (std::mem::take(&mut self.waiting), Vec::new());
        open.first()?;
        while let Some((address, state)) = open.pop() {
            self.follow(address, state, &mut open, &mut exits);
        }
        self.program.spend().then_some(exits)
    }

    fn follow(
        &mut self,
        start: LinkAddr,
        mut state: State,
        open: &mut Vec<(LinkAddr, State)>,
        exits: &mut Vec<(Exit, State)>,
    ) -> Option<()> {
        let (program, mut next) = (self.program, start);
        let bytes = program.image.bytes_at(start)?;
        while program.spend() {
            let address = next;
            if self.watched == Some(address) {
                self.arrivals.push(state.clone());
            }
            let rest = bytes.get((address.0 - start.0) as usize..)?;
            let instruction = Instruction::decode(rest, address, program.architecture)?;
            instruction.effects.iter().for_each(|&effect| state.apply(effect, address));
            next = LinkAddr(address.0.checked_add(instruction.length)?);
            match instruction.flow {
                Flow::Next => continue,
                Flow::Branch(target) => {
                    self.jump(target, &state, open, exits);
                    continue;
                }
                Flow::Jump(target) => self.jump(target, &state, open, exits),
                Flow::Call(target) => {
                    state.pass_call(target);
                    if program.may_return_to(next, target) {
                        self.waiting.push((next, state));
                    } else if self.watched == Some(next) {
                        self.arrivals.push(state);
                    }
                }
                Flow::Return => exits.push((Exit::Return, state)),
                Flow::Leave => exits.push((Exit::Leave, state)),
                Flow::Stop => {}
            }
            break;
        }
        Some(())
    }

    fn jump(
        &mut self,
        target: LinkAddr,
        state: &State,
        open: &mut Vec<(LinkAddr, State)>,
        exits: &mut Vec<(Exit, State)>,
    ) {
        if self.ends_at_rules
            && !self.joins.contains_key(&target)
            && let Some(rule) = self.program.described(target)
        {
            return exits.push((Exit::Into(rule), state.clone()));
        }
        let known = self.joins.entry(target).or_default();
        if let Some(same_depth) =
            known.iter_mut().find(|known| known.stack_pointer() == state.stack_pointer())
        {
            if same_depth.meet(state) {
                open.push((target, same_depth.clone()));
            }
        } else if known.len() < MOST_DEPTHS {
            known.push(state.clone());
            open.push((target, state.clone()));
        }
    }
}

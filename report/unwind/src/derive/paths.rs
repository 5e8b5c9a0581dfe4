//! Follows every path through the code from one address on, those with the fewest calls first.

use std::collections::VecDeque;

use foldhash::HashMap;
use perfpipe_symbols::LinkAddr;

use super::Program;
use super::state::State;
use crate::Rule;
use crate::instruction::{Flow, Instruction};

const MOST_INSTRUCTIONS: u32 = 8192;
/// A loop that moves the stack pointer gives a new depth with each turn. A few show that it does.
const MOST_DEPTHS: usize = 3;

/// How a path ends, unless it runs into a trap or into a call that never returns.
#[derive(Debug)]
pub enum Exit {
    Return,
    /// As [`Flow::Leave`].
    Leave,
    /// By a jump to code with this rule.
    Into(Rule),
    /// As [`Flow::Unknown`].
    Unknown,
}

pub struct Paths<'a> {
    program: &'a Program<'a>,
    /// A callee is followed into code with rules, and its own callees are not looked into.
    is_callee: bool,
    budget: u32,
    /// First in, first out: if the budget runs out, the loops nearby have been seen.
    open: VecDeque<(LinkAddr, State)>,
    /// The paths that have come to a call in this round.
    calling: Vec<(LinkAddr, State)>,
    /// What holds at the targets of jumps, for each depth of the stack.
    joins: HashMap<LinkAddr, Vec<State>>,
    exits: Vec<(Exit, State)>,
    watched: Option<(LinkAddr, bool)>,
    /// The states at the watched address.
    pub arrivals: Vec<State>,
}

impl<'a> Paths<'a> {
    /// `call` is the one that is to return to `start`, with its target.
    pub fn new(program: &'a Program<'a>, start: LinkAddr, call: Option<Option<LinkAddr>>) -> Paths<'a> {
        let mut state = State::new(program.architecture);
        call.into_iter().for_each(|target| state.pass_call(target));
        Paths {
            program,
            is_callee: false,
            budget: MOST_INSTRUCTIONS,
            open: VecDeque::new(),
            calling: vec![(start, state)],
            joins: HashMap::default(),
            exits: Vec::new(),
            watched: None,
            arrivals: Vec::new(),
        }
    }

    pub fn of_callee(program: &'a Program<'a>, entry: LinkAddr) -> Paths<'a> {
        Paths { is_callee: true, ..Paths::new(program, entry, None) }
    }

    /// If `address` is a return address, only paths that come by the call before it count.
    pub fn watching(self, address: LinkAddr, is_return: bool) -> Paths<'a> {
        Paths { watched: Some((address, is_return)), ..self }
    }

    /// Takes each path to its next call or its exit. `None` if none is left, or the budget is spent.
    pub fn round(&mut self) -> Option<Vec<(Exit, State)>> {
        self.open = std::mem::take(&mut self.calling).into();
        let (program, is_callee) = (self.program, self.is_callee);
        self.open.retain(|(next, state)| {
            state.calls.last().is_none_or(|call| {
                program.symbols_let_return(*next, call.target)
                    && (is_callee || call.target.is_none_or(|target| program.may_return(target)))
            })
        });
        self.open.front().filter(|_| !self.gave_up())?;
        while let Some((address, state)) = self.open.pop_front() {
            self.follow(address, state);
        }
        Some(std::mem::take(&mut self.exits))
    }

    pub fn gave_up(&self) -> bool {
        self.budget == 0
    }

    /// The targets of the calls that the last round came to.
    pub fn last_calls(&self) -> impl Iterator<Item = Option<LinkAddr>> {
        self.calling.iter().filter_map(|(_, state)| Some(state.calls.last()?.target))
    }

    fn follow(&mut self, start: LinkAddr, mut state: State) -> Option<()> {
        let (bytes, mut next) = (self.program.image.bytes_at(start)?, start);
        let exit = loop {
            self.budget = self.budget.checked_sub(1)?;
            self.note((next, false), &state);
            let rest = bytes.get((next.0 - start.0) as usize..)?;
            let Some(instruction) = Instruction::decode(rest, next, self.program.architecture) else {
                break Exit::Unknown;
            };
            instruction.effects.iter().for_each(|&effect| state.apply(effect, next));
            next = LinkAddr(next.0.checked_add(instruction.length)?);
            match instruction.flow {
                Flow::Next => {}
                Flow::Branch(target) => self.jump(target, &state),
                Flow::Jump(target) => {
                    self.jump(target, &state);
                    return None;
                }
                Flow::Call(target) => {
                    state.pass_call(target);
                    self.note((next, true), &state);
                    self.calling.push((next, state));
                    return None;
                }
                Flow::Return => break Exit::Return,
                Flow::Leave => break Exit::Leave,
                Flow::Unknown => break Exit::Unknown,
                Flow::Trap => return None,
            }
        };
        self.exits.push((exit, state));
        Some(())
    }

    fn note(&mut self, place: (LinkAddr, bool), state: &State) {
        if self.watched == Some(place) {
            self.arrivals.push(state.clone());
        }
    }

    fn jump(&mut self, target: LinkAddr, state: &State) {
        if !self.is_callee
            && !self.joins.contains_key(&target)
            && let Some(rule) = (self.program.described)(target)
        {
            return self.exits.push((Exit::Into(rule), state.clone()));
        }
        let known = self.joins.entry(target).or_default();
        if let Some(same_depth) =
            known.iter_mut().find(|known| known.stack_pointer() == state.stack_pointer())
        {
            if same_depth.meet(state) {
                self.open.push_back((target, same_depth.clone()));
            }
        } else if known.len() < MOST_DEPTHS {
            known.push(state.clone());
            self.open.push_back((target, state.clone()));
        }
    }
}

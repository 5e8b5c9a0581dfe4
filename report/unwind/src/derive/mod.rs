//! Rules for code that has none, worked out from its instructions.
//!
//! The way from an instruction to its function's return shows where the return address is, and needs no
//! symbols. So does the way from the function's entry, where a symbol gives that.

mod caller;
mod calls;
mod paths;
mod state;

use perfpipe_symbols::{Image, LinkAddr};

use self::caller::Caller;
pub use self::calls::Callees;
use self::paths::{Exit, Paths};
use self::state::{State, Value};
use crate::instruction::call_before;
use crate::rule::{Basis, Kind};
use crate::{Architecture, Rule, stubs};

/// A binary, while one rule is worked out.
pub struct Program<'a> {
    pub image: &'a Image,
    pub architecture: Architecture,
    /// Gives the rules that need no working out.
    pub described: &'a dyn Fn(LinkAddr) -> Option<Rule>,
    pub callees: &'a Callees,
}

impl Program<'_> {
    /// The rule for the instruction at `address`, or for the call before it if it `is_return`.
    pub fn rule(&self, address: LinkAddr, is_return: bool) -> Option<Rule> {
        let call = if is_return { Some(call_before(self.image, address, self.architecture)?) } else { None };
        let (ahead, starts_thread) = self.by_exits(address, call);
        if ahead.is_none() && stubs::is_program_start(self.image, address, is_return, self.architecture) {
            return Some(Rule::outermost(self.architecture));
        }
        if starts_thread {
            return Some(Rule { basis: Basis::CodeAfterClone, ..ahead?.rule()? });
        }
        match (ahead, self.by_entry(address, is_return)) {
            (Some(ahead), Some(behind)) if ahead.cfa.above(behind.cfa).is_some_and(|gap| gap != 0) => None,
            // An epilogue need not use the frame pointer, so only the prologue shows that there is one.
            (ahead, behind) => {
                let [ahead, behind] = [ahead, behind].map(|caller| caller?.rule());
                let is_framed =
                    behind.as_ref().is_some_and(|rule| rule.keeps_frame_pointer(self.architecture));
                if is_framed { behind } else { ahead.or(behind) }
            }
        }
    }

    /// How far the frame pointer is above the stack pointer at `address`, on every way there from the function's `entry`.
    pub fn frame_size(&self, entry: LinkAddr, address: LinkAddr, is_return: bool) -> Option<u64> {
        let mut paths = Paths::new(self, entry, None).watching(address, is_return);
        while paths.round().is_some() {}
        let mut sizes = paths
            .arrivals
            .iter()
            .map(|state| state.get(self.architecture.frame_pointer())?.above(state.stack_pointer()?));
        let first = sizes.next()??;
        sizes.all(|size| size == Some(first)).then_some(first)?.try_into().ok()
    }

    /// Also tells whether a path goes straight to where a thread begins.
    fn by_exits(&self, address: LinkAddr, call: Option<Option<LinkAddr>>) -> (Option<Caller>, bool) {
        let mut paths = Paths::new(self, address, call);
        let nearest = paths.round().unwrap_or_default();
        let caller =
            |exit: &(Exit, State)| self.caller_at(exit).filter(|caller| self.calls_fit(&exit.1, caller.cfa));
        let mut callers: Vec<_> = nearest.iter().filter_map(caller).collect();
        // A path without calls is beyond doubt.
        if callers.is_empty() || call.is_some() {
            while let Some(exits) = paths.round() {
                callers.extend(exits.iter().filter_map(caller));
            }
        }
        let is_start =
            |(exit, _): &(Exit, State)| matches!(exit, Exit::Into(rule) if rule.kind == Kind::Outermost);
        (Caller::agreed(&callers), call.is_none() && nearest.iter().any(is_start))
    }

    fn by_entry(&self, address: LinkAddr, is_return: bool) -> Option<Caller> {
        let (symbols, architecture) = (self.image.symbols(), self.architecture);
        let symbol = symbols.find(LinkAddr(address.0.checked_sub(is_return.into())?))?;
        // The rarely used part of a function has a symbol of its own, but starts with the frame already made.
        if symbols.name(symbol.index, false).windows(5).any(|part| part == b".cold") {
            return None;
        }
        let mut paths = Paths::new(self, symbol.start, None).watching(address, is_return);
        let (mut has_exit, mut is_entry) = (false, false);
        for caller in std::iter::from_fn(|| paths.round()).flatten().filter_map(|exit| self.caller_at(&exit))
        {
            (has_exit, is_entry) = (true, is_entry || self.is_first(&caller));
        }
        // A label in the middle of a function is a symbol too. In 32 bits, a callee may pop an argument.
        let needs_no_check = is_entry && architecture != Architecture::X86;
        let fits =
            |state: &&State| needs_no_check || self.calls_fit(state, Value::cfa_at_entry(architecture));
        let arrivals = paths.arrivals.iter().filter(fits);
        let callers: Option<Vec<_>> =
            arrivals.map(|state| Caller::since_entry(state, architecture)).collect();
        Caller::agreed(&callers?).filter(|_| is_entry || !has_exit)
    }

    fn caller_at(&self, (exit, state): &(Exit, State)) -> Option<Caller> {
        let rule = match exit {
            Exit::Return | Exit::Leave => &Rule::at_entry(self.architecture, 0),
            Exit::Into(rule) => rule,
            Exit::Unknown => return None,
        };
        Caller::at_exit(state, rule, self.architecture)
    }
}

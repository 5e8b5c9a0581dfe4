//! Rules for code that has none, worked out from its instructions.
//!
//! The way from an instruction to its function's return shows where the return address is, and needs no
//! symbols. So does the way from the function's entry, where a symbol gives that. The danger to both is a call
//! that never returns, after which comes code that has nothing to do with it.

mod caller;
mod paths;
mod state;

use std::cell::{Cell, RefCell};

use perfpipe_symbols::{Image, LinkAddr};

use self::caller::Caller;
use self::paths::{Exit, Paths};
use self::state::{Base, Call, State, Value};
use crate::instruction::call_before;
use crate::rule::{Basis, Kind};
use crate::{Architecture, Rule, stubs};

/// For each of the two ways.
const MOST_INSTRUCTIONS: u32 = 8192;
/// How deep calls are followed to see that they return.
const MOST_NESTING: u8 = 3;
/// What the stack pointer is a multiple of at a call, unless the compiler knows the callee not to care.
const ALIGNMENT: i64 = 16;
/// Those of the C and C++ libraries that compilers know of.
const NEVER_RETURN: [&str; 20] = [
    "_Exit",
    "_Unwind_Resume",
    "__assert_fail",
    "__chk_fail",
    "__cxa_rethrow",
    "__cxa_throw",
    "__longjmp_chk",
    "__stack_chk_fail",
    "__stack_chk_fail_local",
    "_exit",
    "_longjmp",
    "abort",
    "err",
    "errx",
    "exit",
    "longjmp",
    "pthread_exit",
    "quick_exit",
    "siglongjmp",
    "_ZSt9terminatev",
];

/// A binary, while one rule is worked out.
pub struct Program<'a> {
    image: &'a Image,
    architecture: Architecture,
    described: RefCell<&'a mut dyn FnMut(LinkAddr) -> Option<Rule>>,
    budget: Cell<u32>,
}

impl<'a> Program<'a> {
    /// `described` gives the rules that need no working out.
    pub fn new(
        image: &'a Image,
        architecture: Architecture,
        described: &'a mut dyn FnMut(LinkAddr) -> Option<Rule>,
    ) -> Program<'a> {
        Program { image, architecture, described: RefCell::new(described), budget: Cell::new(0) }
    }

    /// The rule for the instruction at `address`, or for the call before it if it `is_return`.
    pub fn rule(&'a self, address: LinkAddr, is_return: bool) -> Option<Rule> {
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

    /// Also tells whether a path goes straight to where a thread begins.
    fn by_exits(&'a self, address: LinkAddr, call: Option<Option<LinkAddr>>) -> (Option<Caller>, bool) {
        let mut state = State::new(self.architecture);
        if let Some(target) = call {
            if !self.may_return_to(address, target) {
                return (None, false);
            }
            state.pass_call(target);
        }
        self.budget.set(MOST_INSTRUCTIONS);
        let mut paths = Paths::new(self, address, state);
        let nearest = paths.round().unwrap_or_default();
        let is_start =
            |(exit, _): &(Exit, State)| matches!(exit, Exit::Into(rule) if rule.kind == Kind::Outermost);
        let mut callers: Vec<_> = self.callers(&nearest, 0).collect();
        // A path without calls is beyond doubt.
        if callers.is_empty() {
            while let Some(exits) = paths.round() {
                callers.extend(self.callers(&exits, 0));
            }
        }
        (Caller::agreed(&callers), call.is_none() && nearest.iter().any(is_start))
    }

    fn by_entry(&'a self, address: LinkAddr, is_return: bool) -> Option<Caller> {
        let (symbols, architecture) = (self.image.symbols(), self.architecture);
        let symbol = symbols.find(LinkAddr(address.0.checked_sub(is_return.into())?))?;
        // The rarely used part of a function has a symbol of its own, but starts with the frame already made.
        if symbols.name(symbol.index, false).windows(5).any(|part| part == b".cold") {
            return None;
        }
        self.budget.set(MOST_INSTRUCTIONS);
        let mut paths = Paths::new(self, symbol.start, State::new(architecture));
        paths.watched = Some(address);
        let (mut has_exit, mut is_entry) = (false, false);
        while let Some(exits) = paths.round() {
            has_exit |= !exits.is_empty();
            is_entry |= exits
                .iter()
                .filter_map(|exit| self.caller_at(exit))
                .any(|caller| caller.cfa == self.first_cfa());
        }
        // A label in the middle of a function is a symbol too. In 32 bits, a callee may pop an argument.
        let needs_no_check = is_entry && architecture != Architecture::X86;
        self.budget.set(MOST_INSTRUCTIONS);
        let arrivals = paths
            .arrivals
            .iter()
            .filter(|state| needs_no_check || self.calls_fit(state, self.first_cfa(), 0));
        let callers: Option<Vec<_>> =
            arrivals.map(|state| Caller::since_entry(state, architecture)).collect();
        Caller::agreed(&callers?).filter(|_| is_entry || !has_exit)
    }

    fn first_cfa(&self) -> Value {
        let base = Base::Register(self.architecture.stack_pointer());
        Value { base, offset: self.architecture.pushed_by_call() as i32 }
    }

    fn caller_at(&self, (exit, state): &(Exit, State)) -> Option<Caller> {
        let at_entry = Rule::at_entry(self.architecture, 0);
        Caller::at_exit(state, if let Exit::Into(rule) = exit { rule } else { &at_entry }, self.architecture)
    }

    fn callers(&'a self, exits: &[(Exit, State)], nesting: u8) -> impl Iterator<Item = Caller> {
        exits.iter().filter_map(move |exit| {
            self.caller_at(exit).filter(|caller| self.calls_fit(&exit.1, caller.cfa, nesting))
        })
    }

    /// A path that has run on into the next function seems to have made its call with no frame at all, and so
    /// with a stack that is not aligned. Such a call is believed only if the callee is seen to return.
    fn calls_fit(&'a self, state: &State, cfa: Value, nesting: u8) -> bool {
        state.calls.iter().all(|Call { stack_pointer, target }| {
            stack_pointer.and_then(|top| cfa.above(top)).is_none_or(|size| {
                size > 0
                    && (size % ALIGNMENT == 0
                        || target.is_some_and(|target| self.returns(target, nesting + 1)))
            })
        })
    }

    fn returns(&'a self, function: LinkAddr, nesting: u8) -> bool {
        let mut paths = Paths::new(self, function, State::new(self.architecture));
        paths.ends_at_rules = false;
        nesting <= MOST_NESTING
            && std::iter::from_fn(|| paths.round()).any(|mut exits| {
                exits.retain(|exit| matches!(exit.0, Exit::Return));
                self.callers(&exits, nesting).any(|caller| caller.cfa == self.first_cfa())
            })
    }

    /// Whether nothing says that a call of `target` never comes back to `next`.
    fn may_return_to(&self, next: LinkAddr, target: Option<LinkAddr>) -> bool {
        let symbols = self.image.symbols();
        let own = symbols.find(LinkAddr(next.0.wrapping_sub(1)));
        let ends_function = own.is_some_and(|own| symbols.end(own.index) <= next);
        let never_returns = target.and_then(|target| symbols.find(target)).is_some_and(|callee| {
            let name = symbols.name(callee.index, false);
            let name = name.split(|&byte| byte == b'@').next().unwrap_or_default();
            NEVER_RETURN.iter().any(|known| known.as_bytes() == name)
        });
        !ends_function && !never_returns
    }

    fn described(&self, address: LinkAddr) -> Option<Rule> {
        self.described.borrow_mut()(address)
    }

    /// Counts one instruction, and tells whether there was room for it.
    fn spend(&self) -> bool {
        self.budget.replace(self.budget.get().saturating_sub(1)) > 0
    }
}

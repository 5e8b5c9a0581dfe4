//! Whether a call comes back. After one that does not comes code that has nothing to do with it.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use perfpipe_symbols::LinkAddr;

use super::Program;
use super::caller::Caller;
use super::paths::{Exit, Paths};
use super::state::{Call, State, Value};

/// How deep calls are followed to see that they need no alignment.
const MOST_NESTING: u8 = 4;
/// What the stack pointer is a multiple of at a call, unless the compiler knows the callee not to care.
const ALIGNMENT: i64 = 16;
/// Those of the C and C++ libraries that compilers know of.
const NEVER_RETURN: &str = "_Exit _Unwind_Resume _ZSt9terminatev __assert_fail __chk_fail __cxa_rethrow \
    __cxa_throw __longjmp_chk __stack_chk_fail __stack_chk_fail_local _exit _longjmp abort err errx exit \
    longjmp pthread_exit quick_exit siglongjmp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Question {
    MayReturn,
    IsSelfContained { nesting: u8 },
}

/// What has been found out about the functions of one binary. No answer depends on which were asked before.
#[derive(Debug, Default)]
pub struct Callees(Mutex<HashMap<(LinkAddr, Question), bool>>);

impl Callees {
    fn answer(&self, function: LinkAddr, question: Question, work_out: impl FnOnce() -> bool) -> bool {
        let answers = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = answers().get(&(function, question)).copied();
        known.unwrap_or_else(|| {
            let answer = work_out();
            answers().insert((function, question), answer);
            answer
        })
    }
}

impl Program<'_> {
    /// Whether the symbols allow that a call of `target` comes back to `next`.
    pub(super) fn symbols_let_return(&self, next: LinkAddr, target: Option<LinkAddr>) -> bool {
        let symbols = self.image.symbols();
        let own = symbols.find(LinkAddr(next.0.wrapping_sub(1)));
        let never_returns = target.and_then(|target| symbols.find(target)).is_some_and(|callee| {
            let name = symbols.name(callee.index, false);
            let name = name.split(|&byte| byte == b'@').next().unwrap_or_default();
            NEVER_RETURN.split(' ').any(|known| known.as_bytes() == name)
        });
        !never_returns && own.is_none_or(|own| next < symbols.end(own.index))
    }

    /// `false` only if all of the function's paths were seen, and none leaves it.
    pub(super) fn may_return(&self, function: LinkAddr) -> bool {
        self.callees.answer(function, Question::MayReturn, || {
            let mut paths = Paths::of_callee(self, function);
            let leaves = |exit: &(Exit, State)| {
                matches!(exit.0, Exit::Unknown)
                    || self.caller_at(exit).is_some_and(|caller| self.is_first(&caller))
            };
            std::iter::from_fn(|| paths.round()).any(|exits| exits.iter().any(leaves)) || paths.gave_up()
        })
    }

    /// A path that has run on into the next function seems to have made its call with no frame at all, and so
    /// with a stack that is not aligned. Compilers leave it so only for callees of which they know everything.
    pub(super) fn calls_fit(&self, state: &State, cfa: Value) -> bool {
        state.calls.iter().all(|Call { stack_pointer, target }| {
            let needs_no_alignment = || target.is_some_and(|target| self.is_self_contained(target, 1));
            let size = stack_pointer.and_then(|top| cfa.above(top));
            size.is_none_or(|size| size > 0 && (size % ALIGNMENT == 0 || needs_no_alignment()))
        })
    }

    /// Whether it returns, and calls nothing but functions of the same kind.
    fn is_self_contained(&self, function: LinkAddr, nesting: u8) -> bool {
        let work_out = || {
            let (mut paths, mut returns) = (Paths::of_callee(self, function), false);
            while let Some(exits) = paths.round() {
                let is_alike =
                    |target: Option<_>| target.is_some_and(|at| self.is_self_contained(at, nesting + 1));
                if !paths.last_calls().all(is_alike) {
                    return false;
                }
                let mut plain = exits.iter().filter(|exit| matches!(exit.0, Exit::Return));
                returns |=
                    plain.any(|exit| self.caller_at(exit).is_some_and(|caller| self.is_first(&caller)));
            }
            returns && !paths.gave_up()
        };
        nesting <= MOST_NESTING
            && self.callees.answer(function, Question::IsSelfContained { nesting }, work_out)
    }

    /// Whether the path that found `caller` began at a function's entry.
    pub(super) fn is_first(&self, caller: &Caller) -> bool {
        caller.cfa == Value::cfa_at_entry(self.architecture)
    }
}

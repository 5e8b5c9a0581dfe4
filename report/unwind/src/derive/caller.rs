//! Where the caller's registers are, as one path shows it, and the rule that says so.

use gimli::{DW_OP_breg0, DW_OP_const4s, DW_OP_deref, DW_OP_plus};

use super::state::{Base, State, Value};
use crate::architecture::Register;
use crate::rule::{Basis, Cfa, Kind, Recovery};
use crate::{Architecture, Rule};

/// The values are in terms of the registers at the instruction that a rule is wanted for.
#[derive(Clone, Debug)]
pub struct Caller {
    architecture: Architecture,
    pub cfa: Value,
    /// In the order of [`Architecture::preserved`].
    preserved: Vec<Option<Value>>,
}

impl Caller {
    /// For a path that starts at the instruction, and comes with `state` to code that has `rule`.
    pub fn at_exit(state: &State, rule: &Rule, architecture: Architecture) -> Option<Caller> {
        let (Kind::Call, Cfa::Offset(base, offset), []) = (rule.kind, &rule.cfa, &rule.others[..]) else {
            return None;
        };
        let cfa = state.get(*base)?.plus((*offset).into())?;
        // Code that writes the address that it returns to is going somewhere else.
        let pushed = architecture.pushed_by_call();
        if pushed > 0 && state.written_at(cfa.plus(-pushed)?).is_some() {
            return None;
        }
        let value = |register| match rule.stored.iter().find(|stored| stored.0 == register) {
            Some(&(_, offset)) => state.load(register, cfa.plus(offset.into())?),
            None => state.get(register),
        };
        Caller { architecture, cfa, preserved: architecture.preserved().map(value).collect() }.if_usable()
    }

    /// For a path that starts at the function's entry, and comes to the instruction with `state`.
    pub fn since_entry(state: &State, architecture: Architecture) -> Option<Caller> {
        let (stack, frame) = (architecture.stack_pointer(), architecture.frame_pointer());
        let has_record = state.places_of(Value::first_in(frame)).any(|place| state.get(frame) == Some(place));
        let pointers =
            || has_record.then_some(frame).into_iter().chain([stack]).chain(architecture.realigner());
        let from_here = |value: Value| {
            pointers().find_map(|pointer| Some((pointer, value.above(state.get(pointer)?)?.try_into().ok()?)))
        };
        let is_popped = |place: Value| state.stack_pointer().and_then(|top| top.above(place)) > Some(0);
        let stored = |place| from_here(place).map(|(base, offset)| Value::of(Base::Word(base, offset)));
        let value = |register| {
            let first = Value::first_in(register);
            let unchanged = state.get(register).filter(|&now| now == first);
            let mut places = state.places_of(first).filter(|&place| unchanged.is_none() || !is_popped(place));
            places.find_map(stored).or(unchanged)
        };
        let cfa = Value::cfa_at_entry(architecture);
        let in_register = from_here(cfa).map(|(base, offset)| Value { offset, ..Value::first_in(base) });
        let cfa = in_register.or_else(|| state.places_of(cfa).find_map(stored))?;
        Caller { architecture, cfa, preserved: architecture.preserved().map(value).collect() }.if_usable()
    }

    fn if_usable(self) -> Option<Caller> {
        let architecture = self.architecture;
        let is_this_stack = match self.cfa.base {
            Base::Register(base) if base == architecture.stack_pointer() => {
                i64::from(self.cfa.offset) >= architecture.pushed_by_call()
            }
            Base::Register(_) | Base::Word(..) => true,
            Base::Zero | Base::Opaque(_) => false,
        };
        let lacks_link =
            |(register, value): (_, Option<_>)| register == architecture.return_address() && value.is_none();
        (is_this_stack && !self.values().any(lacks_link)).then_some(self)
    }

    fn values(&self) -> impl Iterator<Item = (Register, Option<Value>)> {
        self.architecture.preserved().zip(self.preserved.iter().copied())
    }

    /// What all of `callers` have in common. `None` if they differ in where the frame ends.
    pub fn agreed(callers: &[Caller]) -> Option<Caller> {
        let mut common = callers.first()?.clone();
        for other in callers {
            (other.cfa == common.cfa).then_some(())?;
            for (own, other) in common.preserved.iter_mut().zip(&other.preserved) {
                own.take_if(|own| Some(*own) != *other);
            }
        }
        common.if_usable()
    }

    pub fn rule(&self) -> Option<Rule> {
        let cfa = match self.cfa.base {
            Base::Register(base) => Cfa::Offset(base, self.cfa.offset),
            Base::Word(base, at) => Cfa::Expression(
                [&sum(base, at)[..], &[DW_OP_deref.0], &plus(self.cfa.offset)].concat().into(),
            ),
            Base::Zero | Base::Opaque(_) => return None,
        };
        let mut rule = Rule { cfa, basis: Basis::Code, ..Rule::at_entry(self.architecture, 0) };
        for (register, value) in
            self.values().filter(|&(register, value)| value != Some(Value::first_in(register)))
        {
            let recovery = match value.filter(|value| value.offset == 0).map(|value| value.base) {
                Some(Base::Register(other)) => Recovery::Register(other),
                Some(Base::Word(base, offset)) => {
                    let from_cfa = Value { offset, ..Value::first_in(base) }.above(self.cfa);
                    if let Some(near) = from_cfa.and_then(|distance| distance.try_into().ok()) {
                        rule.stored.push((register, near));
                        continue;
                    }
                    Recovery::AtExpression(sum(base, offset).into())
                }
                _ => Recovery::Undefined,
            };
            rule.others.push((register, recovery));
        }
        Some(rule)
    }
}

fn sum(base: Register, offset: i32) -> Vec<u8> {
    [&[DW_OP_breg0.0 + base.0, 0][..], &plus(offset)].concat()
}

fn plus(offset: i32) -> Vec<u8> {
    [&[DW_OP_const4s.0][..], &offset.to_le_bytes(), &[DW_OP_plus.0]].concat()
}

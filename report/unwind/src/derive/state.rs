//! The registers and the stack along a path through code, in terms of what they were at its start.

use perfpipe_symbols::LinkAddr;

use crate::Architecture;
use crate::architecture::Register;
use crate::instruction::Effect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Zero,
    Register(Register),
    /// What was stored at this distance from a register.
    Word(Register, i32),
    /// What an instruction made of the stack pointer, by aligning it or by a size that only the run knows.
    Opaque(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub base: Base,
    pub offset: i32,
}

impl Value {
    pub fn of(base: Base) -> Value {
        Value { base, offset: 0 }
    }

    pub fn first_in(register: Register) -> Value {
        Value::of(Base::Register(register))
    }

    pub fn cfa_at_entry(architecture: Architecture) -> Value {
        Value {
            offset: architecture.pushed_by_call() as i32,
            ..Value::first_in(architecture.stack_pointer())
        }
    }

    pub fn plus(self, more: i64) -> Option<Value> {
        Some(Value { offset: self.offset.checked_add(more.try_into().ok()?)?, ..self })
    }

    pub fn above(self, other: Value) -> Option<i64> {
        (self.base == other.base).then(|| i64::from(self.offset) - i64::from(other.offset))
    }
}

/// A call that a path takes to have returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub stack_pointer: Option<Value>,
    pub target: Option<LinkAddr>,
}

#[derive(Clone, Debug)]
pub struct State {
    architecture: Architecture,
    registers: [Option<Value>; Register::COUNT],
    /// Each place on the stack that was written, and with what.
    stores: Vec<(Value, Option<Value>)>,
    pub calls: Vec<Call>,
}

impl State {
    pub fn new(architecture: Architecture) -> State {
        let mut registers = [None; Register::COUNT];
        for register in
            architecture.preserved().chain([architecture.stack_pointer()]).chain(architecture.realigner())
        {
            registers[usize::from(register.0)] = Some(Value::first_in(register));
        }
        State { architecture, registers, stores: Vec::new(), calls: Vec::new() }
    }

    pub fn get(&self, register: Register) -> Option<Value> {
        self.registers[usize::from(register.0)]
    }

    pub fn stack_pointer(&self) -> Option<Value> {
        self.get(self.architecture.stack_pointer())
    }

    /// The places that hold `value`.
    pub fn places_of(&self, value: Value) -> impl Iterator<Item = Value> {
        self.stores.iter().filter(move |store| store.1 == Some(value)).map(|store| store.0)
    }

    pub fn written_at(&self, place: Value) -> Option<Option<Value>> {
        self.stores.iter().find(|store| store.0 == place).map(|store| store.1)
    }

    /// What a load from `place` leaves in `register`.
    pub fn load(&self, register: Register, place: Value) -> Option<Value> {
        self.written_at(place).unwrap_or_else(|| {
            let Base::Register(base) = place.base else { return None };
            // A prologue may yet push what the epilogue finds by the frame pointer, and how far the two
            // pointers are apart is not known.
            let is_pushed =
                || self.places_of(Value::first_in(register)).any(|other| other.base != place.base);
            let is_old = self.is_on_stack(place) && !(place.offset < 0 && is_pushed());
            is_old.then_some(Value::of(Base::Word(base, place.offset)))
        })
    }

    fn is_on_stack(&self, place: Value) -> bool {
        let pointers = [self.architecture.stack_pointer(), self.architecture.frame_pointer()];
        matches!(place.base, Base::Opaque(_)) || pointers.map(Base::Register).contains(&place.base)
    }

    pub fn apply(&mut self, effect: Effect, address: LinkAddr) {
        let at = |base, offset| self.get(base)?.plus(offset);
        let (register, value) = match effect {
            Effect::Copy { to, from, plus } => (to, at(from, plus)),
            Effect::Constant { to, value } => (to, Value::of(Base::Zero).plus(value)),
            Effect::Sum { to, from, other, sign } => {
                let amount = self.get(other).and_then(|other| other.above(Value::of(Base::Zero)));
                (to, amount.and_then(|amount| at(from, sign * amount)))
            }
            Effect::Load { to, base, offset } => {
                (to, at(base, offset).and_then(|place| self.load(to, place)))
            }
            Effect::Clobber(register) => (register, None),
            Effect::Store { from, base, offset } => {
                let is_push = base == self.architecture.stack_pointer();
                if let Some(place) = at(base, offset).filter(|&place| is_push || self.is_on_stack(place)) {
                    self.stores.retain(|store| store.0 != place);
                    self.stores.push((place, from.and_then(|from| self.get(from))));
                }
                return;
            }
        };
        let is_stack_pointer = register == self.architecture.stack_pointer();
        let opaque = is_stack_pointer.then_some(Value::of(Base::Opaque(address.0 as u32)));
        self.registers[usize::from(register.0)] = value.or(opaque);
    }

    pub fn pass_call(&mut self, target: Option<LinkAddr>) {
        let (architecture, before) = (self.architecture, self.registers);
        self.calls.push(Call { stack_pointer: self.stack_pointer(), target });
        self.registers = [None; Register::COUNT];
        let kept = architecture.preserved().filter(|&register| register != architecture.return_address());
        for register in kept.chain([architecture.stack_pointer()]) {
            self.registers[usize::from(register.0)] = before[usize::from(register.0)];
        }
    }

    /// Forgets what does not hold on the path of `other`, and tells whether there was any such thing.
    pub fn meet(&mut self, other: &State) -> bool {
        let stores = self.stores.iter_mut().map(|(place, own)| (own, other.written_at(*place).flatten()));
        let pairs = self.registers.iter_mut().zip(other.registers).chain(stores);
        pairs.filter(|(own, other)| **own != *other).filter_map(|(own, _)| own.take()).count() > 0
    }
}

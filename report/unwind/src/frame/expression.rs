//! The small programs that some rules are: those of PLT stubs, signal frames and realigned stacks.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value};

use super::{Failure, Frame, Stack};
use crate::architecture::Register;

/// An expression can loop. Real ones have a dozen steps at most.
const MOST_STEPS: u32 = 256;

pub fn evaluate(code: &[u8], cfa: Option<u64>, frame: &Frame, stack: &Stack<'_>) -> Result<u64, Failure> {
    let encoding = Encoding { address_size: frame.architecture.word(), format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MOST_STEPS);
    cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Failure::Unknown)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: size @ ..=8, .. } => {
                evaluation.resume_with_memory(Value::Generic(stack.read(address, size)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = frame.get(Register::of(register).ok_or(Failure::Unknown)?)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(Failure::Unknown),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(Location::Address { address }) => Ok(*address),
        _ => Err(Failure::Unknown),
    }
}

//! The compiled arguments of a print format, and their values as numbers and as bytes.

use perfpipe_common::tracepoints::Field;

use crate::types::Integer;

#[derive(Clone, Debug)]
pub struct Expression {
    pub node: Node,
    pub kind: Integer,
    /// Evaluating and dropping recurse this deep.
    pub depth: usize,
}

type Operand = Box<Expression>;

#[derive(Clone, Debug)]
pub enum Node {
    /// It needs what only the kernel has, such as a variable or a function. A branch that is not taken may.
    Unknown,
    Number(u64),
    Text(Vec<u8>),
    /// `REC`.
    Record,
    Scalar(Box<Field>),
    /// The expression's type is that of an element.
    Array(Box<Field>),
    Length(Box<Field>),
    Element(Operand, Operand),
    /// To the expression's type.
    Cast(Operand),
    SwapBytes(Operand),
    /// The operands are converted to the type that is given.
    Binary(Operator, Integer, Operand, Operand),
    Choice(Operand, Operand, Operand),
    Flags {
        value: Operand,
        separator: Vec<u8>,
        names: Vec<(u64, Vec<u8>)>,
    },
    Symbolic {
        value: Operand,
        names: Vec<(u64, Vec<u8>)>,
    },
    Hex {
        bytes: Operand,
        length: Operand,
        is_spaced: bool,
    },
    /// Without a count, all that there are.
    List {
        bytes: Operand,
        count: Option<Operand>,
        size: Operand,
    },
    Mask {
        field: Box<Field>,
        word: Integer,
        as_ranges: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Operator {
    /// With its precedence.
    pub fn parse(sign: &str) -> Option<(Operator, u8)> {
        use Operator::*;
        Some(match sign {
            "*" => (Multiply, 10),
            "/" => (Divide, 10),
            "%" => (Remainder, 10),
            "+" => (Add, 9),
            "-" => (Subtract, 9),
            "<<" => (ShiftLeft, 8),
            ">>" => (ShiftRight, 8),
            "<" => (Less, 7),
            "<=" => (LessOrEqual, 7),
            ">" => (Greater, 7),
            ">=" => (GreaterOrEqual, 7),
            "==" => (Equal, 6),
            "!=" => (NotEqual, 6),
            "&" => (BitAnd, 5),
            "^" => (BitXor, 4),
            "|" => (BitOr, 3),
            "&&" => (And, 2),
            "||" => (Or, 1),
            _ => return None,
        })
    }

    fn apply(self, kind: Integer, left: u64, right: &Expression, raw: &[u8]) -> Option<u64> {
        use Operator::*;
        let wide = |value| match kind.convert(value) {
            value if kind.is_signed => i128::from(value as i64),
            value => i128::from(value),
        };
        let a = wide(left);
        if self == And && a == 0 || self == Or && a != 0 {
            return Some((a != 0).into());
        }
        let b = wide(right.number(raw)?);
        let shift = || u32::try_from(b).ok().filter(|&bits| bits < 64);
        Some(match self {
            Multiply => a.wrapping_mul(b),
            Divide => a.checked_div(b)?,
            Remainder => a.checked_rem(b)?,
            Add => a + b,
            Subtract => a - b,
            ShiftLeft => a << shift()?,
            ShiftRight => a >> shift()?,
            Less => (a < b).into(),
            LessOrEqual => (a <= b).into(),
            Greater => (a > b).into(),
            GreaterOrEqual => (a >= b).into(),
            Equal => (a == b).into(),
            NotEqual => (a != b).into(),
            BitAnd => a & b,
            BitXor => a ^ b,
            BitOr => a | b,
            And | Or => (b != 0).into(),
        } as u64)
    }
}

impl Expression {
    /// What needs no sample is worked out at once.
    pub fn new(node: Node, kind: Integer) -> Expression {
        let depth = 1 + node.operands().map(|operand| operand.depth).max().unwrap_or(0);
        let expression = Expression { node, kind, depth };
        let is_constant = expression.node.operands().all(|operand| matches!(operand.node, Node::Number(_)));
        match (depth > 1 && is_constant).then(|| expression.number(&[])).flatten() {
            Some(value) => Expression::constant(value, kind),
            None => expression,
        }
    }

    pub fn constant(value: u64, kind: Integer) -> Expression {
        Expression { node: Node::Number(kind.convert(value)), kind, depth: 1 }
    }

    pub fn unknown() -> Expression {
        Expression::new(Node::Unknown, Integer::INT)
    }

    pub fn binary(operator: Operator, left: Expression, right: Expression) -> Expression {
        use Operator::*;
        let common = left.kind.common(right.kind);
        let (operands, result) = match operator {
            ShiftLeft | ShiftRight => (left.kind.promoted(), left.kind.promoted()),
            Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual | And | Or => {
                (common, Integer::INT)
            }
            _ => (common, common),
        };
        Expression::new(Node::Binary(operator, operands, left.into(), right.into()), result)
    }

    pub fn number(&self, raw: &[u8]) -> Option<u64> {
        let value = match &self.node {
            Node::Number(value) => return Some(*value),
            Node::Scalar(field) => return field.integer(raw),
            Node::Length(field) => field.bytes(raw)?.len() as u64,
            Node::Element(array, index) => {
                let (field, size) = (array.field()?, self.kind.size);
                let start = usize::try_from(index.number(raw)?).ok()?.checked_mul(size)?;
                field.number_in(field.bytes(raw)?.get(start..)?.get(..size)?)?
            }
            Node::Cast(value) => value.number(raw)?,
            Node::SwapBytes(value) => value.number(raw)?.swap_bytes() >> (64 - 8 * self.kind.size),
            Node::Binary(operator, kind, left, right) => {
                operator.apply(*kind, left.number(raw)?, right, raw)?
            }
            Node::Choice(..) => self.chosen(raw)?.number(raw)?,
            _ => return None,
        };
        Some(self.kind.convert(value))
    }

    pub fn is_true(&self, raw: &[u8]) -> Option<bool> {
        // The address of an array is never null.
        Some(matches!(self.node, Node::Array(_) | Node::Text(_)) || self.number(raw)? != 0)
    }

    /// Itself, or the branch that a `?:` takes.
    pub fn chosen(&self, raw: &[u8]) -> Option<&Expression> {
        match &self.node {
            Node::Choice(condition, yes, no) => if condition.is_true(raw)? { yes } else { no }.chosen(raw),
            _ => Some(self),
        }
    }

    /// What it points to, if that is in the sample.
    pub fn bytes<'a>(&'a self, raw: &'a [u8]) -> Option<(&'a Field, &'a [u8])> {
        let Node::Array(field) = &self.chosen(raw)?.node else { return None };
        Some((field, field.bytes(raw)?))
    }

    /// The field that it is, apart from casts.
    pub fn field(&self) -> Option<&Field> {
        match &self.node {
            Node::Scalar(field) | Node::Array(field) => Some(field),
            Node::Cast(value) => value.field(),
            _ => None,
        }
    }

    pub fn reads(&self, wanted: &Field) -> bool {
        match &self.node {
            Node::Scalar(field) | Node::Array(field) | Node::Mask { field, .. } => **field == *wanted,
            node => node.operands().any(|operand| operand.reads(wanted)),
        }
    }
}

impl Node {
    fn operands(&self) -> impl Iterator<Item = &Operand> {
        let operands = match self {
            Node::Cast(value)
            | Node::SwapBytes(value)
            | Node::Flags { value, .. }
            | Node::Symbolic { value, .. } => [Some(value), None, None],
            Node::Element(a, b) | Node::Binary(_, _, a, b) | Node::Hex { bytes: a, length: b, .. } => {
                [Some(a), Some(b), None]
            }
            Node::Choice(a, b, c) => [Some(a), Some(b), Some(c)],
            Node::List { bytes, count, size } => [Some(bytes), count.as_ref(), Some(size)],
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

//! A metric that is ready to be worked out.

/// A formula in which only counts are still unknown.
#[derive(Clone, Debug)]
pub struct Formula {
    /// What to count, as `-e` takes it.
    pub events: Vec<String>,
    pub(crate) root: Node,
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Number(f64),
    /// A position in the events.
    Count(usize),
    Operation(Operator, Box<[Node; 2]>),
    /// The value, the condition, and the other value.
    Choice(Box<[Node; 3]>),
}

pub(crate) type Operator = fn(f64, f64) -> f64;

pub(crate) fn operator(name: &str) -> Option<Operator> {
    Some(match name {
        "+" => |a, b| a + b,
        "-" => |a, b| a - b,
        "*" => |a, b| a * b,
        "/" => |a, b| a / b,
        "%" => |a, b| a % b,
        "<" => |a, b| (a < b).into(),
        ">" => |a, b| (a > b).into(),
        "<=" => |a, b| (a <= b).into(),
        ">=" => |a, b| (a >= b).into(),
        "==" => |a, b| (a == b).into(),
        "&" | "&&" => |a, b| (a != 0.0 && b != 0.0).into(),
        "|" | "||" => |a, b| (a != 0.0 || b != 0.0).into(),
        "^" => |a, b| ((a != 0.0) != (b != 0.0)).into(),
        "min" => f64::min,
        "max" => f64::max,
        "d_ratio" => |a, b| if b == 0.0 { 0.0 } else { a / b },
        _ => return None,
    })
}

impl Formula {
    /// `count` is asked with positions in the events. There is no value if one that matters has none, or divides as a zero.
    pub fn value(&self, count: impl Fn(usize) -> Option<f64>) -> Option<f64> {
        self.root.value(&count)
    }
}

impl Node {
    pub(crate) fn value(&self, count: &dyn Fn(usize) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Node::Number(number) => *number,
            Node::Count(event) => count(*event)?,
            Node::Operation(operator, sides) => operator(sides[0].value(count)?, sides[1].value(count)?),
            Node::Choice(parts) => parts[if parts[1].value(count)? != 0.0 { 0 } else { 2 }].value(count)?,
        };
        value.is_finite().then_some(value)
    }
}

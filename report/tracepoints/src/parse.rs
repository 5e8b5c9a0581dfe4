//! Parses the C expressions of a print format.

use perfpipe_common::tracepoints::{Field, Storage, Tracepoint};

use crate::expression::{Expression, Node, Operator};
use crate::tokens::{self, Token};
use crate::types::{Integer, Types};

/// Macros nest parentheses some thirty deep. The limit keeps a damaged format from exhausting the stack.
const DEEPEST: usize = 96;
/// Where the kernel keeps its `struct page`s, which no recording says. They count as zero, as in perf.
const PAGE_ARRAYS: [&str; 4] = ["vmemmap_base", "vmemmap", "mem_map", "memstart_addr"];

/// The format string and its arguments.
pub fn arguments(tracepoint: &Tracepoint, types: Types) -> Option<Vec<Expression>> {
    let tokens = tokens::split(&tracepoint.print_format)?;
    let mut parser = Parser { rest: &tokens, tracepoint, types, depth: 0 };
    let mut arguments = vec![parser.expression()?];
    while parser.eat(",") {
        arguments.push(parser.expression()?);
    }
    parser.rest.is_empty().then_some(arguments)
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    tracepoint: &'a Tracepoint,
    types: Types,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<&'a Token<'a>> {
        self.rest.split_off_first()
    }

    fn sees(&self, sign: &str) -> bool {
        self.rest.first() == Some(&Token::Sign(sign))
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.sees(sign) && self.next().is_some()
    }

    fn expect(&mut self, sign: &str) -> Option<()> {
        self.eat(sign).then_some(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Expression>) -> Option<Expression> {
        self.depth += 1;
        let expression = if self.depth <= 2 * DEEPEST { parse(self) } else { None };
        self.depth -= 1;
        expression.filter(|expression| expression.depth <= DEEPEST)
    }

    fn expression(&mut self) -> Option<Expression> {
        self.nested(|parser| {
            let condition = parser.binary(0)?;
            if !parser.eat("?") {
                return Some(condition);
            }
            // GNU C's `a ?: b` repeats an operand, which must stay small however often it nests.
            let yes = if parser.sees(":") {
                (condition.depth <= 4).then(|| condition.clone())
            } else {
                parser.expression()
            }?;
            parser.expect(":")?;
            let no = parser.expression()?;
            let kind = yes.kind.common(no.kind);
            Some(Expression::new(Node::Choice(condition.into(), yes.into(), no.into()), kind))
        })
    }

    /// Operands, joined by operators that bind tighter than `outer`.
    fn binary(&mut self, outer: u8) -> Option<Expression> {
        let mut left = self.nested(Self::unary)?;
        while let Some(Token::Sign(sign)) = self.rest.first()
            && let Some((operator, precedence)) = Operator::parse(sign).filter(|found| found.1 > outer)
        {
            self.next();
            self.depth += 1;
            let right = self.binary(precedence);
            self.depth -= 1;
            left =
                Some(Expression::binary(operator, left, right?)).filter(|joined| joined.depth <= DEEPEST)?;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Expression> {
        if let Some(name) = self.type_in_parentheses(false) {
            return self.nested(Self::unary).map(|operand| self.cast(&name, operand));
        }
        let Some(&Token::Sign(sign @ ("-" | "+" | "~" | "!" | "&" | "*"))) = self.rest.first() else {
            return self.postfix();
        };
        self.next();
        let (operand, int) = (self.nested(Self::unary)?, |value| Expression::constant(value, Integer::INT));
        Some(match (sign, &operand.node) {
            ("-", _) => Expression::binary(Operator::Subtract, int(0), operand),
            ("~", _) => Expression::binary(Operator::BitXor, int(u64::MAX), operand),
            ("!", _) => Expression::binary(Operator::Equal, int(0), operand),
            ("&", Node::Scalar(field)) => Expression::new(Node::Array(field.clone()), operand.kind),
            ("+", _) | ("&", Node::Array(_)) => operand,
            ("*", _) => element(operand, int(0)),
            _ => Expression::unknown(),
        })
    }

    /// Without `is_expected`, a lone name that is not known as a type counts as one only before an operand.
    fn type_in_parentheses(&mut self, is_expected: bool) -> Option<String> {
        let [Token::Sign("("), inside @ ..] = self.rest else { return None };
        let words = inside.iter().map_while(|token| match token {
            Token::Name(word) | Token::Sign(word @ "*") => Some(*word),
            _ => None,
        });
        let words: Vec<&str> = words.collect();
        let [Token::Sign(")"), after @ ..] = &inside[words.len()..] else { return None };
        let name = words.join(" ");
        let is_type = match words[..] {
            [] | ["*" | "REC", ..] => false,
            [word] => {
                let has_operand = !matches!(after, [] | [Token::Sign(_), ..])
                    || matches!(after, [Token::Sign("(" | "~"), ..]);
                is_expected || has_operand || word.ends_with("_t") || self.types.named(word).is_some()
            }
            [.., "*", last] => matches!(last, "*" | "const"),
            _ => true,
        };
        is_type.then(|| self.rest = after).map(|()| name)
    }

    fn cast(&self, name: &str, operand: Expression) -> Expression {
        match (&operand.node, self.types.named(name)) {
            (Node::Array(_), _) => {
                let element = name.strip_suffix('*').and_then(|element| self.types.named(element));
                Expression { kind: element.unwrap_or(operand.kind), ..operand }
            }
            _ if matches!(name, "bool" | "_Bool") => {
                Expression::binary(Operator::NotEqual, operand, Expression::constant(0, Integer::INT))
            }
            // The typedefs that are not known mostly mark a number as a set of flags.
            (Node::Text(_), _) | (_, None) => operand,
            (_, Some(kind)) => Expression::new(Node::Cast(operand.into()), kind),
        }
    }

    fn postfix(&mut self) -> Option<Expression> {
        let mut operand = self.primary()?;
        loop {
            if self.eat("[") {
                operand = element(operand, self.expression()?);
                self.expect("]")?;
            } else if self.eat("->") || self.eat(".") {
                let field = self.field().filter(|_| matches!(operand.node, Node::Record));
                operand = field.map_or_else(Expression::unknown, |field| self.read(field));
            } else {
                return Some(operand);
            }
        }
    }

    fn field(&mut self) -> Option<Box<Field>> {
        // The kernel's own name for the fields that all tracepoints have.
        if let [Token::Name("ent"), Token::Sign("."), Token::Name(name), rest @ ..] = self.rest {
            self.rest = rest;
            return self.tracepoint.field(&format!("common_{name}")).cloned().map(Box::new);
        }
        let Token::Name(name) = self.next()? else { return None };
        self.tracepoint.field(name).cloned().map(Box::new)
    }

    fn read(&self, field: Box<Field>) -> Expression {
        let kind = self.types.element(&field);
        let is_scalar = field.storage == Storage::Scalar && kind.size == field.size;
        Expression::new(if is_scalar { Node::Scalar(field) } else { Node::Array(field) }, kind)
    }

    fn primary(&mut self) -> Option<Expression> {
        Some(match self.next()? {
            Token::Number(text) => {
                self.types.literal(text).map(|(value, kind)| Expression::constant(value, kind))?
            }
            Token::Character(byte) => Expression::constant((*byte).into(), Integer::INT),
            Token::Text(text) => Expression::new(Node::Text(text.clone()), self.types.unsigned_long),
            Token::Sign("(") if self.sees("{") => self.skip_to_closing()?,
            Token::Sign("(") => {
                let inner = self.expression()?;
                self.expect(")").map(|()| inner)?
            }
            Token::Name("sizeof") => self.size_of()?,
            Token::Name(name) if self.eat("(") => self.call(name)?,
            Token::Name("REC") => Expression::new(Node::Record, self.types.unsigned_long),
            Token::Name("true") => Expression::constant(1, Integer::INT),
            Token::Name("false" | "NULL") => Expression::constant(0, Integer::INT),
            Token::Name(name) if PAGE_ARRAYS.contains(name) => {
                Expression::constant(0, self.types.unsigned_long)
            }
            Token::Name(_) => Expression::unknown(),
            Token::Sign(_) => return None,
        })
    }

    fn size_of(&mut self) -> Option<Expression> {
        let start = self.rest;
        let size = match self.type_in_parentheses(true) {
            Some(name) => self.types.named(&name).map(|kind| kind.size),
            None => match self.nested(Self::unary) {
                Some(Expression { node: Node::Array(field), .. }) => Some(field.size),
                Some(Expression { node: Node::Scalar(_) | Node::Element(..), kind, .. }) => Some(kind.size),
                _ => {
                    self.rest = start;
                    return self.expect("(").and_then(|()| self.skip_to_closing());
                }
            },
        };
        Some(size.map_or_else(Expression::unknown, |size| {
            Expression::constant(size as u64, self.types.unsigned_long)
        }))
    }

    fn skip_to_closing(&mut self) -> Option<Expression> {
        let mut open = 1;
        while open > 0 {
            match self.next()? {
                Token::Sign("(") => open += 1,
                Token::Sign(")") => open -= 1,
                _ => {}
            }
        }
        Some(Expression::unknown())
    }

    /// After the opening parenthesis.
    fn call(&mut self, name: &str) -> Option<Expression> {
        let word = self.types.unsigned_long;
        let call = match name.replace("_rel_", "_").trim_end_matches("_u64") {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => {
                self.field().map(|field| self.read(field))?
            }
            "__get_dynamic_array_len" => Expression::new(Node::Length(self.field()?), Integer::unsigned(4)),
            name @ ("__get_bitmask" | "__get_cpumask") => Expression::new(
                Node::Mask { field: self.field()?, word, as_ranges: name == "__get_cpumask" },
                word,
            ),
            "__print_flags" => {
                let value = self.expression()?.into();
                let Node::Text(separator) = self.next_argument()?.node else { return None };
                Expression::new(Node::Flags { value, separator, names: self.table()? }, word)
            }
            "__print_symbolic" => Expression::new(
                Node::Symbolic { value: self.expression()?.into(), names: self.table()? },
                word,
            ),
            name @ ("__print_hex" | "__print_hex_str") => {
                let (bytes, length) = (self.expression()?.into(), self.next_argument()?);
                Expression::new(Node::Hex { bytes, length, is_spaced: name == "__print_hex" }, word)
            }
            "__print_array" => {
                let (bytes, count) = (self.expression()?.into(), Some(self.next_argument()?));
                Expression::new(Node::List { bytes, count, size: self.next_argument()? }, word)
            }
            "__print_dynamic_array" => {
                let bytes = self.field().map(|field| self.read(field))?.into();
                Expression::new(Node::List { bytes, count: None, size: self.next_argument()? }, word)
            }
            "__builtin_expect" => self.expression().filter(|_| self.next_argument().is_some())?,
            // Both branches of such a test have the same value.
            "__builtin_constant_p" => {
                return self.skip_to_closing().map(|_| Expression::constant(0, Integer::INT));
            }
            "__fswab16" | "__builtin_bswap16" => self.swapped(2)?,
            "__fswab32" | "__builtin_bswap32" => self.swapped(4)?,
            "__fswab64" | "__builtin_bswap64" => self.swapped(8)?,
            _ => return self.skip_to_closing(),
        };
        self.expect(")").map(|()| call)
    }

    fn next_argument(&mut self) -> Option<Box<Expression>> {
        self.expect(",")?;
        self.expression().map(Box::new)
    }

    fn swapped(&mut self, size: usize) -> Option<Expression> {
        Some(Expression::new(Node::SwapBytes(self.expression()?.into()), Integer::unsigned(size)))
    }

    /// Pairs such as `{ 1, "S" }`. Those whose number the kernel left as the name of an enum are of no use.
    fn table(&mut self) -> Option<Vec<(u64, Vec<u8>)>> {
        let mut names = Vec::new();
        while self.eat(",") && self.eat("{") {
            if !self.sees("}")
                && let (Node::Number(value), Node::Text(name)) =
                    (self.expression()?.node, self.next_argument()?.node)
            {
                names.push((value, name));
            }
            self.eat(",");
            self.expect("}")?;
        }
        Some(names)
    }
}

fn element(array: Expression, index: Expression) -> Expression {
    let kind = array.kind;
    match array.node {
        Node::Array(_) => Expression::new(Node::Element(array.into(), index.into()), kind),
        _ => Expression::unknown(),
    }
}

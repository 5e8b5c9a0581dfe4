//! Parses formulas. Intel's, Arm's and perf's are all written like Python's expressions.

use anyhow::{Context, Result, bail, ensure};
use perfpipe_events::catalog::quoted;

/// Real formulas nest a few dozen deep, and a sum nests once for each term.
pub const MOST_DEPTH: usize = 150;
/// From the loosest to the tightest. A longer sign comes before one that it starts with.
const OPERATORS: [&[&str]; 6] = [
    &["||", "|"],
    &["^"],
    &["&&", "&"],
    &["<=", ">=", "< =", "> =", "==", "<", ">"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Number(f64),
    /// An event, a metric, an alias, or after `#` a constant.
    Name(String),
    /// An operator, `if` with the condition in the middle, or a function.
    Call(String, Vec<Term>),
}

pub fn parse(text: &str) -> Result<Term> {
    let mut parser = Parser { rest: text, depth: 0 };
    let term = parser.conditional()?;
    ensure!(parser.rest.trim().is_empty(), "{} is out of place", quoted(parser.rest.trim()));
    Ok(term)
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.:#?".contains(letter)
}

impl Parser<'_> {
    fn skip(&mut self, sign: &str) -> bool {
        let is_whole = |rest: &&str| !(sign.starts_with(is_in_name) && rest.starts_with(is_in_name));
        self.rest.trim_start().strip_prefix(sign).filter(is_whole).map(|rest| self.rest = rest).is_some()
    }

    fn deeper(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth <= MOST_DEPTH, "it nests more than {MOST_DEPTH} deep");
        Ok(())
    }

    fn conditional(&mut self) -> Result<Term> {
        let depth = self.depth;
        self.deeper()?;
        let mut term = self.operation(0)?;
        if self.skip("if") {
            let condition = self.operation(0)?;
            ensure!(self.skip("else"), "an `if` lacks its `else`");
            term = Term::Call("if".to_owned(), vec![term, condition, self.conditional()?]);
        }
        self.depth = depth;
        Ok(term)
    }

    fn operation(&mut self, level: usize) -> Result<Term> {
        let Some(signs) = OPERATORS.get(level) else { return self.operand() };
        let (depth, mut term) = (self.depth, self.operation(level + 1)?);
        while let Some(sign) = signs.iter().find(|sign| self.skip(sign)) {
            self.deeper()?;
            term = Term::Call(sign.replace(' ', ""), vec![term, self.operation(level + 1)?]);
        }
        self.depth = depth;
        Ok(term)
    }

    fn operand(&mut self) -> Result<Term> {
        if self.skip("-") {
            self.deeper()?;
            return Ok(Term::Call("-".to_owned(), vec![Term::Number(0.0), self.operand()?]));
        }
        let name = self.name();
        if !self.skip("(") {
            ensure!(!name.is_empty(), "a number or a name is missing before {}", quoted(self.rest));
            let number = name.parse().ok().filter(|_| !name.starts_with(char::is_alphabetic));
            return Ok(number.map_or(Term::Name(name), Term::Number));
        }
        let mut arguments = vec![self.conditional()?];
        while self.skip(",") {
            arguments.push(self.conditional()?);
        }
        match (self.skip(")"), name.is_empty(), arguments.len()) {
            (false, ..) => bail!("a `(` lacks its `)`"),
            (_, true, 1) => arguments.pop().context("brackets are empty"),
            _ => Ok(Term::Call(name, arguments)),
        }
    }

    /// `@` stands for an event's slash, and a backslash makes any letter part of the name.
    fn name(&mut self) -> String {
        let (mut name, mut letters, mut is_in_terms) = (String::new(), self.rest.trim_start().chars(), false);
        loop {
            self.rest = letters.as_str();
            let is_exponent = || name.ends_with(['e', 'E']) && name[..name.len() - 1].parse::<f64>().is_ok();
            match letters.next() {
                Some('\\') => name.extend(letters.next()),
                Some('@') => {
                    is_in_terms = !is_in_terms;
                    name.push('/');
                }
                Some(sign @ ('-' | '+')) if is_exponent() => name.push(sign),
                Some(letter) if is_in_terms || is_in_name(letter) => name.push(letter),
                _ => return name,
            }
        }
    }
}

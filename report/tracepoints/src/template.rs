//! Cuts a format string into literal text and conversions, and gives each conversion its arguments.

use perfpipe_common::text::printable;
use perfpipe_common::tracepoints::{Field, Tracepoint};

use crate::expression::{Expression, Node};
use crate::parse;
use crate::pointers::Pointer;
use crate::tokens::is_in_word;
use crate::types::{Integer, Types};

#[derive(Debug)]
pub struct Template {
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
pub enum Piece {
    Literal(String),
    Conversion(Box<Conversion>),
}

#[derive(Clone, Debug)]
pub struct Conversion {
    pub flags: Flags,
    pub width: Option<Expression>,
    pub precision: Option<Expression>,
    pub style: Style,
    pub argument: Expression,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub left: bool,
    pub zeros: bool,
    pub alternate: bool,
    /// What stands before a number that is not negative.
    pub plus: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Number(Integer, Radix),
    Character,
    Text,
    Pointer(Pointer, Integer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radix {
    Octal,
    Decimal,
    Hex,
    UpperHex,
}

impl Template {
    pub fn compile(tracepoint: &Tracepoint, types: Types) -> Option<Template> {
        let mut arguments = parse::arguments(tracepoint, types)?.into_iter();
        let Node::Text(format) = arguments.next()?.node else { return None };
        let format = String::from_utf8_lossy(&format);
        let (mut pieces, mut rest) = (Vec::new(), format.trim_end_matches('\n'));
        while !rest.is_empty() {
            let (literal, after) = match rest.strip_prefix("%%") {
                Some(after) => ("%", after),
                None => rest.split_at(rest.find('%').unwrap_or(rest.len())),
            };
            rest = after;
            pieces.push(if literal.is_empty() {
                rest = &rest[1..];
                Piece::Conversion(Conversion::parse(&mut rest, &mut arguments, types)?.into())
            } else {
                let parts: Vec<_> = literal.split('\t').map(|part| printable(part.as_bytes())).collect();
                Piece::Literal(parts.join("\t"))
            });
        }
        Some(Template { pieces })
    }

    /// The conversion whose argument is just this field, after the `0x` that belongs to it.
    pub fn direct(&self, field: &Field) -> Option<Vec<Piece>> {
        let at = self.pieces.iter().position(|piece| {
            matches!(piece, Piece::Conversion(conversion) if conversion.argument.field() == Some(field))
        })?;
        let has_prefix = matches!(&self.pieces[..at], [.., Piece::Literal(text)] if text.ends_with("0x"));
        let prefix = has_prefix.then(|| Piece::Literal("0x".to_owned()));
        Some(prefix.into_iter().chain([self.pieces[at].clone()]).collect())
    }

    /// The word after `field=`, if it is made from that field.
    pub fn labelled(&self, field: &Field) -> Option<Vec<Piece>> {
        let (at, start) = self.pieces.iter().enumerate().find_map(|(at, piece)| {
            let Piece::Literal(text) = piece else { return None };
            let (label, start) = text.rsplit_once('=')?;
            let is_label = !label.strip_suffix(&field.name)?.ends_with(is_in_word);
            (is_label && !start.contains(char::is_whitespace)).then_some((at, start))
        })?;
        let mut word = vec![Piece::Literal(start.to_owned())];
        for piece in &self.pieces[at + 1..] {
            if let Piece::Literal(text) = piece
                && let Some(end) = text.find([' ', '\t', ',', ';', ')', ']', '='])
            {
                word.push(Piece::Literal(text[..end].to_owned()));
                break;
            }
            word.push(piece.clone());
        }
        let reads = |piece: &Piece| matches!(piece, Piece::Conversion(conversion) if conversion.argument.reads(field));
        word.iter().any(reads).then_some(word)
    }
}

impl Conversion {
    /// `rest` starts after the `%`.
    fn parse(
        rest: &mut &str,
        arguments: &mut impl Iterator<Item = Expression>,
        types: Types,
    ) -> Option<Conversion> {
        let signs = take(rest, |sign| "-+ #0".contains(sign));
        let flags = Flags {
            left: signs.contains('-'),
            zeros: signs.contains('0'),
            alternate: signs.contains('#'),
            plus: [b'+', b' '].into_iter().find(|&sign| signs.contains(char::from(sign))),
        };
        let mut amount = |rest: &mut &str| match take(rest, |digit| digit.is_ascii_digit() || digit == '*') {
            "*" => Some(arguments.next().unwrap_or_else(Expression::unknown)),
            digits => Some(Expression::constant(digits.parse().ok()?, Integer::INT)),
        };
        let width = amount(rest);
        let has_precision = !take(rest, |dot| dot == '.').is_empty();
        let precision = has_precision.then(|| amount(rest).unwrap_or(Expression::constant(0, Integer::INT)));
        let size = match take(rest, |letter| "hlLzZtj".contains(letter)) {
            "" => 4,
            "hh" => 1,
            "h" => 2,
            "l" | "z" | "Z" | "t" => types.unsigned_long.size,
            _ => 8,
        };
        let letter;
        (letter, *rest) = rest.split_at_checked(1)?;
        let unsigned = |radix| Style::Number(Integer::unsigned(size), radix);
        let style = match letter {
            "d" | "i" => Style::Number(Integer { size, is_signed: true }, Radix::Decimal),
            "u" => unsigned(Radix::Decimal),
            "o" => unsigned(Radix::Octal),
            "x" => unsigned(Radix::Hex),
            "X" => unsigned(Radix::UpperHex),
            "c" => Style::Character,
            "s" => Style::Text,
            "p" => Style::Pointer(
                Pointer::parse(take(rest, |letter| letter.is_ascii_alphanumeric()))?,
                types.unsigned_long,
            ),
            _ => return None,
        };
        Some(Conversion { flags, width, precision, style, argument: arguments.next()? })
    }
}

fn take<'a>(rest: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|next| !belongs(next)).unwrap_or(rest.len()));
    taken
}

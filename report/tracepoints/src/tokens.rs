//! Cuts a print format into C's tokens.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Name(&'a str),
    /// With its prefix and suffix.
    Number(&'a str),
    Character(u8),
    /// Adjacent strings are joined.
    Text(Vec<u8>),
    Sign(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub fn split(source: &str) -> Option<Vec<Token<'_>>> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => {
                let (text, length) = quoted(rest.as_bytes())?;
                match tokens.last_mut() {
                    Some(Token::Text(before)) => before.extend(text),
                    _ => tokens.push(Token::Text(text)),
                }
                length
            }
            '\'' => {
                let (text, length) = quoted(rest.as_bytes())?;
                tokens.push(Token::Character(*text.first()?));
                length
            }
            _ if is_in_word(first) => {
                let word = rest.split(|next| !is_in_word(next)).next()?;
                tokens.push(if first.is_ascii_digit() { Token::Number(word) } else { Token::Name(word) });
                word.len()
            }
            _ => {
                let length =
                    if PAIRS.iter().any(|pair| rest.starts_with(pair)) { 2 } else { first.len_utf8() };
                tokens.push(Token::Sign(&rest[..length]));
                length
            }
        };
        rest = rest[length..].trim_start();
    }
    Some(tokens)
}

pub fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The content of the literal that `source` starts with, and how long the literal is.
fn quoted(source: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut text, mut at) = (Vec::new(), 1);
    loop {
        let byte = *source.get(at)?;
        at += 1;
        if byte == source[0] {
            return Some((text, at));
        } else if byte != b'\\' {
            text.push(byte);
            continue;
        }
        let (radix, skipped, most) = if source.get(at) == Some(&b'x') { (16, 1, 2) } else { (8, 0, 3) };
        let digits =
            source[at + skipped..].iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        text.push(match *source.get(at)? {
            _ if count > 0 => value as u8,
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            other => other,
        });
        at += (skipped + count).max(1);
    }
}

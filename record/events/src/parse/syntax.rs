//! Splits the value of `-e` into groups, events, terms and modifiers, without looking anything up.

use anyhow::{Context, Result, bail, ensure};

use crate::catalog::{generic, quoted};

const MODIFIERS: &str = "ukhIGHpPSDWe";
/// Those of C++'s operators that would otherwise be taken for brackets.
const OPERATOR_SIGNS: &str = "<>=-";

/// One event, or the events between a pair of braces.
#[derive(Debug)]
pub struct Item<'a> {
    /// What stands before the braces, if there are any.
    pub group_name: Option<&'a str>,
    pub events: Vec<Written<'a>>,
    pub group_modifiers: &'a str,
}

/// One event as the user wrote it.
#[derive(Debug)]
pub struct Written<'a> {
    /// All but the modifiers.
    pub text: &'a str,
    pub head: Head<'a>,
    /// What stands between the slashes, if there are any.
    pub terms: Option<&'a str>,
    pub modifiers: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub enum Head<'a> {
    /// An event or a PMU.
    Name(&'a str),
    Tracepoint {
        system: &'a str,
        name: &'a str,
    },
    Breakpoint {
        address: &'a str,
        length: Option<&'a str>,
        access: Option<&'a str>,
    },
    /// In the kernel, unless it has a file.
    Probe {
        file: Option<&'a str>,
        place: &'a str,
        on_return: bool,
    },
}

/// `name` or `name=value`.
#[derive(Clone, Copy, Debug)]
pub struct Term<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

pub fn items(list: &str) -> Result<Vec<Item<'_>>> {
    let mut rest = Rest(list);
    let items = rest.separated(Rest::item)?;
    ensure!(rest.0.is_empty(), "{} is out of place: separate events with commas", quoted(rest.0));
    Ok(items)
}

pub fn terms(text: &str) -> impl Iterator<Item = Term<'_>> {
    text.split(outside_quotes(',')).map(str::trim).filter(|term| !term.is_empty()).map(|term| {
        let (name, value) = term.split_once('=').map_or((term, None), |(name, value)| (name, Some(value)));
        Term { name: name.trim(), value: value.map(|value| value.trim().trim_matches('\'')) }
    })
}

/// A pattern for searching from the left.
fn outside_quotes(wanted: char) -> impl FnMut(char) -> bool {
    let mut is_quoted = false;
    move |letter| {
        is_quoted ^= letter == '\'';
        letter == wanted && !is_quoted
    }
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn skip(&mut self, prefix: &str) -> bool {
        self.0.trim_start().strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn until(&mut self, is_end: impl FnMut(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(is_end).unwrap_or(self.0.len()));
        taken.trim()
    }

    fn word(&mut self) -> &'a str {
        self.until(|letter| ":/,{}".contains(letter))
    }

    /// A function's name, which in C++ or Rust may have `::`, and anything at all between brackets.
    fn function(&mut self) -> &'a str {
        let (text, mut depth, mut end) = (self.0, 0_usize, 0);
        while let Some(letter) = text[end..].chars().next() {
            let is_operator =
                text[..end].trim_end_matches(|it| OPERATOR_SIGNS.contains(it)).ends_with("operator");
            match letter {
                _ if is_operator && OPERATOR_SIGNS.contains(letter) => {}
                ':' if text[end..].starts_with("::") => end += 1,
                '>' if text[..end].ends_with('-') => {}
                '<' | '(' | '[' | '{' => depth += 1,
                '>' | ')' | ']' | '}' if depth > 0 => depth -= 1,
                ':' | '/' | ',' | '}' if depth == 0 => break,
                _ => {}
            }
            end += letter.len_utf8();
        }
        self.0 = &text[end..];
        text[..end].trim()
    }

    /// The word after `prefix`, if both are there and the word passes the test.
    fn word_after(&mut self, prefix: &str, test: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        let mut ahead = *self;
        let word = ahead.skip(prefix).then(|| ahead.word()).filter(|word| !word.is_empty() && test(word))?;
        *self = ahead;
        Some(word)
    }

    fn separated<T>(&mut self, one: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.skip(",") {
            all.push(one(self)?);
        }
        Ok(all)
    }

    fn item(&mut self) -> Result<Item<'a>> {
        let mut ahead = *self;
        let name = ahead.word();
        if !ahead.skip("{") {
            return Ok(Item { group_name: None, events: vec![self.event()?], group_modifiers: "" });
        }
        *self = ahead;
        let events = self.separated(Rest::event)?;
        ensure!(
            !self.skip("{"),
            "a group cannot hold another: write them side by side, as in {{a,b}},{{c,d}}"
        );
        ensure!(self.skip("}"), "a group lacks its `}}`: write it as '{{a,b}}', in quotes for the shell");
        Ok(Item { group_name: Some(name), events, group_modifiers: self.modifiers()? })
    }

    fn event(&mut self) -> Result<Written<'a>> {
        let start = self.0;
        let head = self.head()?;
        let terms = self.skip("/").then(|| self.until(outside_quotes('/')));
        let is_closed = terms.is_none() || self.skip("/");
        let text = start[..start.len() - self.0.len()].trim();
        ensure!(is_closed, "the terms of {} lack their last `/`: write NAME/TERM=VALUE,.../", quoted(text));
        Ok(Written { text, head, terms, modifiers: self.modifiers()? })
    }

    fn head(&mut self) -> Result<Head<'a>> {
        let first = self.word();
        let on_return = first.ends_with("retprobe");
        Ok(match first {
            "mem" if self.skip(":") => Head::Breakpoint {
                address: self.word(),
                length: self.word_after("/", |word| word.starts_with(|letter: char| letter.is_ascii_digit())),
                access: self.word_after(":", |word| word.starts_with(['r', 'w', 'x'])),
            },
            "kprobe" | "kretprobe" if self.skip(":") => {
                Head::Probe { file: None, place: self.word(), on_return }
            }
            "uprobe" | "uretprobe" if self.skip(":") => {
                let file = Some(self.until(|letter| letter == ':'));
                let place = self.skip(":").then(|| self.function()).filter(|name| !name.is_empty());
                let place = place
                    .with_context(|| format!("a {first} needs a function: write {first}:PATH:FUNCTION"))?;
                Head::Probe { file, place, on_return }
            }
            _ => {
                let is_modifiers = |word: &str| word.chars().all(|letter| MODIFIERS.contains(letter));
                // `branch` and `node` are events, but could be systems too.
                let is_event = |word: &str| generic::find(first).is_some() && !word.contains(['_', '*']);
                match self.word_after(":", |word| !is_modifiers(word) && !is_event(word)) {
                    Some(name) => Head::Tracepoint { system: first, name },
                    None => Head::Name(first),
                }
            }
        })
    }

    fn modifiers(&mut self) -> Result<&'a str> {
        self.skip(":");
        let letters = self.word();
        if let Some(letter) = letters.chars().find(|&letter| !MODIFIERS.contains(letter)) {
            bail!("the modifier {} is not supported: choose from {MODIFIERS}", quoted(&letter.to_string()));
        }
        Ok(letters)
    }
}

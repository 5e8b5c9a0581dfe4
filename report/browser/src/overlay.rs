//! What opens over a view: a menu, a page of text, or a question on the bottom line.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::keys::Motion;
use super::paint::{self, ACCENT, FAINT, STRONG, Strip};
use super::zoom::Zoom;

/// The border and the padding, on both sides.
const FRAME_WIDTH: usize = 4;
const WIDEST_BOX: usize = 104;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Does what this key does.
    Press(char),
    Zoom(Zoom),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Search,
    Limit,
}

#[derive(Debug)]
pub enum Overlay {
    Menu {
        title: String,
        entries: Vec<(String, Choice)>,
        cursor: usize,
    },
    /// Each paragraph has a label, which may be empty.
    Page {
        title: String,
        paragraphs: Vec<(String, String)>,
        top: usize,
    },
    Prompt {
        question: Question,
        text: String,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Pending,
    Dismissed,
    Chosen(Choice),
    /// The text so far.
    Typed(Question, String),
    Entered(Question, String),
}

impl Overlay {
    pub fn menu(title: impl Into<String>, entries: Vec<(String, Choice)>) -> Overlay {
        Overlay::Menu { title: title.into(), entries, cursor: 0 }
    }

    pub fn page(title: &str, paragraphs: impl IntoIterator<Item = (String, String)>) -> Overlay {
        Overlay::Page { title: title.to_owned(), paragraphs: Vec::from_iter(paragraphs), top: 0 }
    }

    pub fn press(&mut self, key: KeyEvent, page: usize) -> Answer {
        match (self, Motion::of(key, page), key.code) {
            (Overlay::Prompt { question, text }, _, code) => {
                let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
                match code {
                    KeyCode::Enter => return Answer::Entered(*question, text.clone()),
                    KeyCode::Esc => return Answer::Entered(*question, String::new()),
                    KeyCode::Backspace => _ = text.pop(),
                    KeyCode::Char('h') if has_control => _ = text.pop(),
                    KeyCode::Char('u') if has_control => text.clear(),
                    KeyCode::Char(character) if !has_control && !character.is_control() => {
                        text.push(character)
                    }
                    _ => return Answer::Pending,
                }
                return Answer::Typed(*question, text.clone());
            }
            (Overlay::Menu { entries, cursor, .. }, Some(motion), _) => {
                *cursor = motion.apply(*cursor, entries.len())
            }
            (Overlay::Menu { entries, cursor, .. }, _, KeyCode::Enter | KeyCode::Right) => {
                return entries
                    .get(*cursor)
                    .map_or(Answer::Dismissed, |entry| Answer::Chosen(entry.1.clone()));
            }
            (Overlay::Menu { entries, .. }, _, KeyCode::Char(pressed))
                if entries.iter().any(|entry| entry.1 == Choice::Press(pressed)) =>
            {
                return Answer::Chosen(Choice::Press(pressed));
            }
            (Overlay::Page { top, .. }, Some(motion), _) => *top = motion.apply(*top, usize::MAX),
            _ => return Answer::Dismissed,
        }
        Answer::Pending
    }

    pub fn draw(&mut self, mut screen: Rect, buffer: &mut Buffer) {
        let room = usize::from(screen.width).min(WIDEST_BOX).saturating_sub(FRAME_WIDTH);
        match self {
            Overlay::Prompt { question, text } => {
                let label =
                    if *question == Question::Search { "Search: " } else { "Hide what is below (%): " };
                let line = paint::take_bottom(&mut screen);
                let scroll = (label.len() + text.width() + 1).saturating_sub(line.width.into());
                let moving = vec![Span::raw(&**text), Span::styled(" ", paint::BAR)];
                Clear.render(line, buffer);
                Strip { fixed: vec![Span::styled(label, STRONG)], moving }.draw(line, scroll as u16, buffer);
            }
            Overlay::Menu { title, entries, cursor } => {
                let width = entries.iter().map(|entry| entry.0.width() + 3).max().unwrap_or(0).min(room);
                let inner = draw_box(title, "", width, entries.len(), screen, buffer);
                let top = (*cursor + 1).saturating_sub(inner.height.into());
                for ((number, (text, choice)), line) in entries.iter().enumerate().skip(top).zip(inner.rows())
                {
                    let key =
                        if let Choice::Press(key) = choice { format!("{key}  ") } else { String::new() };
                    Strip { fixed: vec![Span::styled(key, ACCENT)], moving: vec![Span::raw(text)] }
                        .draw(line, 0, buffer);
                    if number == *cursor {
                        paint::highlight(line, buffer);
                    }
                }
            }
            Overlay::Page { title, paragraphs, top } => {
                let lines = lay_out(paragraphs, room);
                let width = lines.iter().map(Line::width).max().unwrap_or(0);
                let last_top = (lines.len() + 2).saturating_sub(screen.height.into());
                *top = last_top.min(*top);
                let footer = if *top < last_top { " ↓ more " } else { "" };
                let inner = draw_box(title, footer, width, lines.len(), screen, buffer);
                lines.iter().skip(*top).zip(inner.rows()).for_each(|(text, line)| text.render(line, buffer));
            }
        }
    }
}

/// Gives the room inside.
fn draw_box(
    title: &str,
    footer: &str,
    width: usize,
    height: usize,
    screen: Rect,
    buffer: &mut Buffer,
) -> Rect {
    let within = |wanted: usize, most: u16| Constraint::Length(wanted.min(most.into()) as u16);
    let width = (width.max(title.width()) + FRAME_WIDTH).min(WIDEST_BOX);
    let area = screen.centered(within(width, screen.width), within(height + 2, screen.height));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .padding(Padding::horizontal(1))
        .title(Span::styled(format!(" {title} "), STRONG))
        .title_bottom(Line::styled(footer, FAINT).right_aligned());
    let inner = block.inner(area);
    Clear.render(area, buffer);
    block.render(area, buffer);
    inner
}

fn lay_out(paragraphs: &[(String, String)], room: usize) -> Vec<Line<'static>> {
    let margin =
        paragraphs.iter().filter(|(label, _)| !label.is_empty()).map(|(label, _)| label.width() + 2).max();
    let margin = margin.unwrap_or(0);
    let mut lines = Vec::new();
    for (label, text) in paragraphs {
        for (number, part) in wrap(text, room.saturating_sub(margin)).into_iter().enumerate() {
            let label = paint::fitted(if number == 0 { label } else { "" }, margin);
            lines.push(Line::from(vec![Span::styled(label, ACCENT), part.to_owned().into()]));
        }
    }
    lines
}

/// Breaks after a space where it can.
fn wrap(text: &str, width: usize) -> Vec<&str> {
    let (mut lines, mut start, mut after_space, mut used) = (Vec::new(), 0, None, 0);
    for (at, character) in text.char_indices() {
        let own = character.width().unwrap_or(0);
        if used + own > width && at > start {
            let end = after_space.take().unwrap_or(at);
            lines.push(&text[start..end]);
            (start, used) = (end, text[end..at].width());
        }
        used += own;
        after_space = (character == ' ').then_some(at + 1).or(after_space);
    }
    lines.push(&text[start..]);
    lines
}

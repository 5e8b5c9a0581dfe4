//! The colours, and how lines get onto the screen.
//!
//! Text keeps the terminal's own colours, or takes one of the few that show on white and on black.

use std::borrow::Cow;

use perfpipe_common::abi::CpuMode;
use perfpipe_engine::Frame;
use perfpipe_views::wording::shortened;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const BAR: Style = Style::new().reversed();
pub const ACCENT: Style = Style::new().fg(Color::Cyan);
pub const ALARM: Style = Style::new().fg(Color::Red).bold();

/// perf's two limits for a share that deserves a look.
pub fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => Style::new().fg(Color::Red),
        0.5.. => Style::new().fg(Color::Green),
        ..0.005 => FAINT,
        _ => PLAIN,
    }
}

pub fn code_style(frame: &Frame) -> Style {
    if frame.mode == CpuMode::Kernel { Style::new().fg(Color::Magenta) } else { PLAIN }
}

pub fn function_name(frame: &Frame) -> Cow<'_, str> {
    frame.shown().map_or_else(|| format!("{:#x}", frame.address).into(), Into::into)
}

/// Exactly `width` columns: padded, or cut with a mark.
pub fn fitted(text: &str, width: usize) -> String {
    let fitted = shortened(text, width);
    let padding = width.saturating_sub(fitted.width());
    fitted + &" ".repeat(padding)
}

/// Takes a line off the top of `area`, if it has one.
pub fn take_top(area: &mut Rect) -> Rect {
    let line = Rect { height: area.height.min(1), ..*area };
    (area.y, area.height) = (area.y + line.height, area.height - line.height);
    line
}

pub fn take_bottom(area: &mut Rect) -> Rect {
    let height = area.height.min(1);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// A line whose start stays in place while the rest scrolls sideways.
#[derive(Debug, Default)]
pub struct Strip<'a> {
    pub fixed: Vec<Span<'a>>,
    pub moving: Vec<Span<'a>>,
}

impl Strip<'_> {
    pub fn text(&self) -> String {
        self.fixed.iter().chain(&self.moving).map(|span| &*span.content).collect()
    }

    /// Gives how many columns did not fit on the right.
    pub fn draw(self, area: Rect, scroll: u16, buffer: &mut Buffer) -> usize {
        let (fixed, moving) = (Line::from(self.fixed), Line::from(self.moving));
        let used = fixed.width().min(area.width.into()) as u16;
        let rest = Rect { x: area.x + used, width: area.width - used, ..area };
        let beyond = moving.width().saturating_sub(usize::from(scroll) + usize::from(rest.width));
        fixed.render(area, buffer);
        Paragraph::new(moving).scroll((0, scroll)).render(rest, buffer);
        if beyond > 0 && !area.is_empty() {
            buffer.set_string(area.right() - 1, area.y, "…", FAINT);
        }
        beyond
    }
}

pub fn highlight(line: Rect, buffer: &mut Buffer) {
    buffer.set_style(line, BAR.fg(Color::Reset).not_dim().bold());
}

/// It is cut with a mark if it does not fit.
pub fn line(line: Line<'_>, area: Rect, buffer: &mut Buffer) {
    Strip { fixed: Vec::new(), moving: line.spans }.draw(area, 0, buffer);
}

/// The right part is left out if both do not fit.
pub fn two_sided(left: Line<'_>, right: Line<'_>, area: Rect, buffer: &mut Buffer) {
    if left.width() + right.width() < area.width.into() {
        right.right_aligned().render(area, buffer);
    }
    line(left, area, buffer);
}

/// What stands in an area that has nothing to show.
pub fn notice(text: &str, area: Rect, buffer: &mut Buffer) {
    let above = area.height / 3;
    let area = Rect { y: area.y + above, height: area.height - above, ..area };
    Paragraph::new(text).centered().wrap(Wrap { trim: true }).render(area, buffer);
}

pub fn drain_colours(buffer: &mut Buffer) {
    buffer.set_style(buffer.area, Style::new().fg(Color::Reset).bg(Color::Reset));
}

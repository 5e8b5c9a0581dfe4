//! One function's listing: its cursor, and the text of its lines.

use std::cmp::Reverse;

use perfpipe_profile::{Weight, percent};
use perfpipe_views::annotate::text::{Column, PercentType, Style};
use perfpipe_views::annotate::{LineIndex, Listing, Row};
use perfpipe_views::wording::counted;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::keys::Motion;
use super::paint::{self, ACCENT, FAINT, STRONG, Strip};
use super::search::Search;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Both,
    Instructions,
    Source,
}

impl Content {
    pub fn next(self) -> Content {
        match self {
            Content::Both => Content::Instructions,
            Content::Instructions => Content::Source,
            Content::Source => Content::Both,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ListingStyle {
    pub content: Content,
    column: Column,
    /// Percentages are of the event, not of the function.
    pub is_global: bool,
    /// Whole addresses, as objdump has them.
    pub is_raw: bool,
    pub hides_arrow: bool,
    pub hides_numbers: bool,
    pub full_paths: bool,
}

impl From<Style> for ListingStyle {
    fn from(style: Style) -> ListingStyle {
        ListingStyle {
            content: if style.source { Content::Both } else { Content::Instructions },
            column: style.column,
            is_global: style.percent_type == PercentType::GlobalPeriod,
            full_paths: style.full_paths,
            ..ListingStyle::default()
        }
    }
}

impl ListingStyle {
    pub fn next_column(&mut self) {
        self.column = match self.column {
            Column::Percent => Column::Period,
            Column::Period => Column::Samples,
            Column::Samples => Column::Percent,
        };
    }
}

#[derive(Debug)]
pub struct ListingView {
    pub listing: Listing,
    entries: Vec<Row>,
    cursor: usize,
    /// The first line in view. `None` puts the cursor in the middle.
    top: Option<usize>,
    pub scroll: u16,
    pub overflows: bool,
}

impl ListingView {
    pub fn new(listing: Listing, style: ListingStyle) -> ListingView {
        let mut view =
            ListingView { listing, entries: Vec::new(), cursor: 0, top: None, scroll: 0, overflows: false };
        view.arrange(style);
        view.go_to_hot(0);
        view
    }

    /// The same code with other weights.
    pub fn replace(&mut self, listing: Listing, style: ListingStyle) {
        self.listing = listing;
        self.entries = entries(&self.listing, style.content);
        self.cursor = self.cursor.min(self.entries.len().saturating_sub(1));
    }

    /// The cursor stays on its instruction, or goes to the hottest place if that is not shown.
    pub fn arrange(&mut self, style: ListingStyle) {
        let before =
            self.entries.drain(..).skip(self.cursor).find(|entry| matches!(entry, Row::Instruction(_)));
        (self.entries, self.cursor, self.top) = (entries(&self.listing, style.content), 0, None);
        match before.filter(|entry| self.entries.contains(entry)) {
            Some(entry) => self.go_to(entry),
            None => self.go_to_hot(0),
        }
    }

    pub fn entry(&self) -> Option<&Row> {
        self.entries.get(self.cursor)
    }

    pub fn step(&mut self, motion: Motion) {
        self.cursor = motion.apply(self.cursor, self.entries.len());
        if let Motion::By(lines @ (..-1 | 2..)) = motion {
            self.top = self.top.map(|top| top.saturating_add_signed(lines));
        }
    }

    pub fn go_to(&mut self, wanted: Row) {
        if let Some(position) = self.entries.iter().position(|entry| *entry == wanted) {
            (self.cursor, self.top) = (position, None);
        }
    }

    /// Moves so many places down the ranking of the lines with samples. With 0, to the hottest.
    pub fn go_to_hot(&mut self, distance: isize) {
        let weight = |position: usize| self.weight(&self.entries[position]);
        let mut hot: Vec<usize> =
            (0..self.entries.len()).filter(|&position| weight(position).samples > 0).collect();
        hot.sort_by_key(|&position| Reverse(weight(position)));
        let rank = hot.iter().position(|&position| position == self.cursor).filter(|_| distance != 0);
        if let Some(&position) =
            hot.get(rank.map_or(0, |rank| (rank + hot.len()).wrapping_add_signed(distance) % hot.len()))
        {
            (self.cursor, self.top) = (position, None);
        }
    }

    /// Goes round the end. `false` if no line has the text.
    pub fn find(&mut self, search: &Search, direction: isize, style: ListingStyle) -> bool {
        let count = self.entries.len();
        let mut positions = (1..=count as isize)
            .map(|steps| (self.cursor + count).wrapping_add_signed(steps * direction) % count);
        let found = positions.find(|&position| {
            self.words(&self.entries[position], style).iter().any(|span| search.matches(&span.content))
        });
        found.inspect(|&position| (self.cursor, self.top) = (position, None)).is_some()
    }

    pub fn text(&self, style: ListingStyle, whole: Weight) -> impl Iterator<Item = String> {
        self.entries.iter().map(move |entry| self.strip(entry, "  ", style, whole).text())
    }

    /// Gives how many lines of the listing fit.
    pub fn draw(
        &mut self,
        library: &str,
        style: ListingStyle,
        whole: Weight,
        mut area: Rect,
        buffer: &mut Buffer,
    ) -> usize {
        if area.height > 4 {
            paint::line(self.title(library, whole), paint::take_top(&mut area), buffer);
            paint::line(self.summary(style), paint::take_top(&mut area), buffer);
        }
        let height = usize::from(area.height);
        let top = self.top.unwrap_or(self.cursor.saturating_sub(height / 2));
        let top = top
            .max((self.cursor + 1).saturating_sub(height))
            .min(self.cursor)
            .min(self.entries.len().saturating_sub(height));
        let jump = self.jump_target().filter(|_| !style.hides_arrow);
        let mut overflows = false;
        for ((position, entry), line) in self.entries.iter().enumerate().skip(top).zip(area.rows()) {
            let arrow = jump.map_or("  ", |target| arrow_at(position, self.cursor, target));
            overflows |= self.strip(entry, arrow, style, whole).draw(line, self.scroll, buffer) > 0;
            if position == self.cursor {
                paint::highlight(line, buffer);
            }
        }
        (self.top, self.overflows) = (Some(top), overflows);
        height
    }

    fn jump_target(&self) -> Option<usize> {
        let &Row::Instruction(at) = self.entry()? else { return None };
        let target = Row::Instruction(self.listing.instructions[at].target.as_ref()?.instruction?);
        self.entries.iter().position(|entry| *entry == target)
    }

    fn title<'t>(&'t self, library: &'t str, whole: Weight) -> Line<'t> {
        let (total, share) = (self.listing.total, percent(self.listing.total.period, whole.period));
        Line::from(vec![
            Span::styled(format!(" {share:.2}%"), paint::heat(share).bold()),
            format!("  {}  ", counted(total.samples, "sample")).into(),
            Span::styled(&self.listing.name, STRONG),
            Span::styled(format!("  {library}"), FAINT),
        ])
    }

    fn summary(&self, style: ListingStyle) -> Line<'_> {
        let heading = if style.is_global && style.column == Column::Percent {
            "Global %"
        } else {
            style.column.heading()
        };
        let mut spans = vec![
            Span::styled(format!("{heading:>0$} ", style.column.width()), STRONG),
            Span::styled("│ ", FAINT),
        ];
        let lines = self.listing.hottest_lines();
        if let Some(line) = lines.first() {
            let share = |weight: Weight| percent(weight.period, self.listing.total.period);
            spans.push(format!("hottest line: {} ({:.2}%)", line.place, share(line.weight)).into());
            // That may be deep in a library's header.
            let callers = lines
                .iter()
                .filter(|own| own.with_inlined != own.weight && own.with_inlined >= line.with_inlined);
            if let Some(own) = callers.max_by_key(|own| own.with_inlined) {
                spans.push(
                    format!("; with inlined code: {} ({:.2}%)", own.place, share(own.with_inlined)).into(),
                );
            }
        } else if self.listing.total.samples == 0 {
            spans.push("no sample hit this function's own code".into());
        }
        spans.into()
    }

    /// Then each line stands for its instructions. Otherwise it only heads them.
    fn is_source_only(&self) -> bool {
        matches!(self.entries.last(), Some(Row::Source { .. }))
    }

    fn weight(&self, entry: &Row) -> Weight {
        match *entry {
            Row::Source { line, .. } if self.is_source_only() => self.listing.line(line).weight,
            Row::Source { .. } => Weight::default(),
            Row::Instruction(at) => self.listing.instructions[at].weight,
        }
    }

    fn strip<'t>(&'t self, entry: &'t Row, arrow: &'t str, style: ListingStyle, whole: Weight) -> Strip<'t> {
        let (weight, total) = (self.weight(entry), self.listing.total);
        let share = percent(weight.period, if style.is_global { whole } else { total }.period);
        let figure = if weight.samples == 0 { String::new() } else { style.column.figure(weight, share) };
        let figure = Span::styled(
            format!("{figure:>0$} ", style.column.width()),
            paint::heat(percent(weight.period, total.period)),
        );
        Strip {
            fixed: vec![figure, Span::styled("│", FAINT), arrow.into()],
            moving: self.words(entry, style),
        }
    }

    fn words<'t>(&'t self, entry: &'t Row, style: ListingStyle) -> Vec<Span<'t>> {
        let listing = &self.listing;
        let (line, inlined_from) = match entry {
            Row::Source { line, inlined_from } => (listing.line(*line), inlined_from.as_ref()),
            Row::Instruction(at) => {
                let instruction = &listing.instructions[*at];
                let (label, text) = if style.is_raw {
                    (format!("{:x}:", instruction.address), instruction.text())
                } else {
                    (instruction.label(listing.start), instruction.short_text(listing.start))
                };
                let heat = paint::heat(percent(instruction.weight.period, listing.total.period));
                let text =
                    Span::styled(text, if instruction.weight.samples > 0 { heat } else { paint::PLAIN });
                return vec![Span::styled(format!("{label:>7} {} ", instruction.arrow()), FAINT), text];
            }
        };
        let number = if style.hides_numbers { String::new() } else { format!("{:>5} ", line.place.number) };
        let text = line.text.as_deref().unwrap_or_default();
        let mut about = format!("  {}", line.location(style.full_paths));
        about.extend(inlined_from.map(|function| format!(", inlined from {function}")));
        let (is_heading, inlined) = (!self.is_source_only(), line.with_inlined.period - line.weight.period);
        if !is_heading && inlined > 0 {
            about +=
                &format!(", {:.2}% more in what is inlined here", percent(inlined, listing.total.period));
        }
        let text = if is_heading { Span::styled(text.trim_start(), ACCENT) } else { Span::raw(text) };
        vec![Span::styled(number, FAINT), text, Span::styled(about, FAINT)]
    }
}

fn entries(listing: &Listing, content: Content) -> Vec<Row> {
    if content == Content::Source && !listing.lines.is_empty() {
        // The function's own file comes first.
        let own = listing.instructions.iter().find_map(|instruction| instruction.outermost_line());
        let own = own.map(|line| &listing.line(line).place.path);
        let mut lines: Vec<LineIndex> = (0..listing.lines.len()).map(LineIndex).collect();
        lines.sort_by_key(|&line| (Some(&listing.line(line).place.path) != own, &listing.line(line).place));
        return lines.into_iter().map(|line| Row::Source { line, inlined_from: None }).collect();
    }
    listing.rows(content == Content::Both)
}

/// One line's part of the arrow from a jump to its target.
fn arrow_at(position: usize, jump: usize, target: usize) -> &'static str {
    match (position == jump, position == target, jump < target) {
        (true, _, true) => "┌─",
        (true, _, false) => "└─",
        (_, true, true) => "└▶",
        (_, true, false) => "┌▶",
        _ if (jump.min(target)..jump.max(target)).contains(&position) => "│ ",
        _ => "  ",
    }
}

//! The whole picture: the title, the zooms, a view, the warnings and the bottom line.

use perfpipe_profile::{Weight, percent};
use perfpipe_views::wording::{counted, grouped};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use super::app::Browser;
use super::keys::{FLAME_HINTS, LISTING_HINTS, TABLE_HINTS};
use super::paint::{self, ACCENT, ALARM, BAR, FAINT, STRONG};

/// A line around the view is left out unless the view keeps so many.
const FEWEST_LINES: u16 = 3;

impl Browser<'_, '_> {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (screen, mut body) = (buffer.area, buffer.area);
        let mut spare = |take: fn(&mut Rect) -> Rect| {
            if body.height > FEWEST_LINES { take(&mut body) } else { Rect::ZERO }
        };
        let bottom = spare(paint::take_bottom);
        self.draw_title(spare(paint::take_top), buffer);
        if !self.state.zooms.is_empty() || self.state.search.is_some() {
            self.draw_zooms(spare(paint::take_top), buffer);
        }
        let warnings = self.warnings();
        if let Some(first) = warnings.first().filter(|_| !self.data.profile.is_empty()) {
            let label = format!(" {} (w): ", counted(warnings.len() as u64, "warning"));
            let line = Line::from(vec![Span::styled(label, ALARM), Span::raw(first)]);
            paint::line(line, spare(paint::take_bottom), buffer);
        }
        let total = self.flame_total();
        if let Some(flame) = self.flame.as_mut().filter(|_| self.state.listings.is_empty()) {
            paint::line(flame.details(total), spare(paint::take_bottom), buffer);
        }
        let shows_table = self.flame.is_none() && self.state.listings.is_empty();
        if let Some(item) = self.table.cursor.filter(|_| shows_table && !self.tables.ratios.is_empty()) {
            let ratios = self.tables.ratios.describe(self.table.outline.row(item).key);
            paint::line(Line::styled(format!(" {ratios}"), ACCENT), spare(paint::take_bottom), buffer);
        }

        match (self.why_empty(), &mut self.flame) {
            _ if !self.state.listings.is_empty() => self.draw_listing(body, buffer),
            (Some(reason), _) => paint::notice(&reason, body, buffer),
            (None, Some(flame)) => flame.draw(body, &mut self.state, buffer),
            (None, None) => self.table.draw(body, &mut self.state, buffer),
        }
        self.draw_bottom(bottom, buffer);
        if let Some(overlay) = &mut self.state.overlay {
            overlay.draw(screen, buffer);
        }
        if !self.data.setup.has_colour {
            paint::drain_colours(buffer);
        }
    }

    /// All samples of the event, whatever is zoomed into.
    pub fn whole(&self) -> Weight {
        let section = self.tables.sections.get(self.state.section);
        section.map(|section| section.totals[self.sheet().member]).unwrap_or_default()
    }

    fn flame_total(&self) -> Weight {
        self.flame.as_ref().filter(|_| self.state.is_relative).map_or(self.whole(), |flame| flame.shown())
    }

    fn why_empty(&self) -> Option<String> {
        if !self.flame.as_ref().map_or(self.table.cursor.is_none(), |flame| flame.shown().samples == 0) {
            return None;
        }
        let reason = if self.sheet().below_limit > 0 {
            "Every row is below the limit: L changes it."
        } else if self.data.profile.is_empty() {
            match &self.feed {
                Some(feed) if feed.ending.is_none() => "Waiting for samples…",
                Some(_) => "No samples came. w shows what the recorder said.",
                None => &format!("Nothing to show.\n\n{}", self.warnings().join("\n")),
            }
        } else if self.whole().samples == 0 {
            "This event has no samples now: Tab shows the next."
        } else if self.state.search.is_some() {
            "Nothing matches: Esc ends the search."
        } else if !self.state.zooms.is_empty() {
            "No samples are here: Esc zooms out."
        } else {
            "No sample of this event passes the filters."
        };
        Some(reason.to_owned())
    }

    fn draw_title(&self, area: Rect, buffer: &mut Buffer) {
        let (profile, sheet, sections) = (self.data.profile, self.sheet(), self.tables.sections.len());
        let mut left = vec![Span::styled(format!(" {}", counted(self.whole().samples, "sample")), STRONG)];
        if let Some(event) = sheet.event.filter(|_| sheet.section.totals.len() > 1) {
            left.push(format!(" of {}, in", profile.events[event.0 as usize].name).into());
        } else if sections > 0 {
            left.push(" of".into());
        }
        left.push(format!(" {}", sheet.section.title).into());
        if sections > 1 {
            left.push(format!(" ({} of {sections}: Tab)", self.state.section + 1).into());
        }
        let lost = profile.lost();
        if lost > 0 || self.feed.is_some() {
            left.push(Span::styled(format!("  {} lost", grouped(lost)), if lost > 0 { STRONG } else { BAR }));
        }
        left.extend(self.feed.as_ref().map(|feed| Span::styled(format!("  [{}]", feed.status()), STRONG)));
        let left = Line::from(left);
        let right = format!("count {}   {} ", grouped(self.whole().period), self.data.setup.title);
        let room = usize::from(area.width).saturating_sub(left.width() + 3);
        let right = paint::fitted(&right, right.width().min(room));
        paint::two_sided(left, right.into(), area, buffer);
        buffer.set_style(area, BAR);
    }

    fn draw_zooms(&self, area: Rect, buffer: &mut Buffer) {
        let search = self.state.search.iter().map(|search| format!("\"{}\"", search.text));
        let mut left = vec![Span::raw(" all")];
        for step in self.state.zooms.iter().map(ToString::to_string).chain(search) {
            left.extend([Span::styled(" › ", FAINT), Span::styled(step, ACCENT.bold())]);
        }
        let (passed, how) = match &self.flame {
            Some(flame) => (flame.passed(), "pass through"),
            None => (self.sheet().passed, "hit"),
        };
        left.push(
            format!("   {:.2}% of samples {how} it", percent(passed.period, self.whole().period)).into(),
        );
        let right = if self.state.is_relative { "shares of the zoom (F)  Esc back " } else { "Esc back " };
        paint::two_sided(left.into(), Line::styled(right, FAINT), area, buffer);
    }

    fn draw_bottom(&self, area: Rect, buffer: &mut Buffer) {
        if let Some(message) = &self.state.message {
            return Line::styled(format!(" {message}"), STRONG).render(area, buffer);
        }
        let (hints, hidden) = match &self.flame {
            _ if !self.state.listings.is_empty() => (LISTING_HINTS, 0),
            Some(_) => (FLAME_HINTS, 0),
            None => (TABLE_HINTS, self.sheet().below_limit),
        };
        let spans = hints.iter().flat_map(|(key, effect)| {
            [Span::styled(format!(" {key}"), STRONG), Span::styled(format!(" {effect} "), FAINT)]
        });
        let hidden = (hidden > 0).then(|| format!(" {} hidden ", counted(hidden as u64, "row")));
        let line = hidden.into_iter().map(|text| Span::styled(text, ACCENT)).chain(spans).collect();
        paint::line(line, area, buffer);
    }
}

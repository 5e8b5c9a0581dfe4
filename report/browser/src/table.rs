//! The table: its cursor, and the text of its lines.

use std::io::{self, Write};

use perfpipe_engine::FrameId;
use perfpipe_profile::percent;
use perfpipe_views::graph::{Mode, Value};
use perfpipe_views::keys::{Column, Key, Measure, level_tag};
use perfpipe_views::rows::RowKey;
use perfpipe_views::text::sections::Line;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::keys::Motion;
use super::outline::{Item, Kind, Outline};
use super::paint::{self, ACCENT, FAINT, PLAIN, STRONG, Strip};
use super::sheet::{Data, FUNCTION_KEYS, Sheet};
use super::state::{Identity, State};

/// A column that another follows is cut here, so that one long name does not push that off the screen.
const WIDEST: usize = 40;
/// The rows that decide how wide the columns are.
const MEASURED_ROWS: usize = 1000;

pub struct Table<'a> {
    data: &'a Data<'a>,
    pub outline: Outline<'a>,
    /// `None` if there are no rows.
    pub cursor: Option<usize>,
    columns: Vec<(Column, usize)>,
    /// In a hierarchy, the key of each level.
    levels: Vec<Key>,
    /// Whether a line was cut on the right when it was last drawn.
    pub overflows: bool,
}

impl<'a> Table<'a> {
    pub fn new(data: &'a Data<'a>, sheet: Sheet, state: &mut State) -> Table<'a> {
        let columns = measure_columns(data, &sheet);
        let levels =
            sheet.section.keys(&data.setup.grouping).filter(|_| data.setup.style.hierarchy).collect();
        let mut outline = Outline::new(data, sheet, state.percent_limit);
        let cursor = outline.follow(&state.place.trail, &state.folds).or(outline.roots().next());
        if state.place.shows_start {
            state.place.height = usize::MAX;
        }
        Table { data, outline, cursor, columns, levels, overflows: false }
    }

    pub fn select(&mut self, item: usize, state: &mut State) {
        let ancestry: Vec<usize> = self.outline.ancestry(item).collect();
        state.place.trail = ancestry.into_iter().rev().map(|item| self.outline.identity(item)).collect();
        self.cursor = Some(item);
    }

    pub fn step(&mut self, motion: Motion, state: &mut State) {
        let Some(mut cursor) = self.cursor else { return };
        match motion {
            Motion::Start => cursor = 0,
            Motion::End => {
                cursor = self.outline.last_beneath(self.outline.roots().end - 1, &state.folds);
                state.place.height = usize::MAX;
            }
            Motion::By(lines) => {
                for _ in 0..lines.unsigned_abs() {
                    let neighbour = if lines < 0 { Outline::previous } else { Outline::next };
                    cursor = neighbour(&mut self.outline, cursor, &state.folds).unwrap_or(cursor);
                }
                if lines.abs() == 1 {
                    state.place.height = state.place.height.saturating_add_signed(lines);
                }
            }
        }
        self.select(cursor, state);
    }

    /// Opens or closes the cursor's line. `wanted` is `None` for whichever it is not.
    pub fn fold(&mut self, wanted: Option<bool>, with_all_beneath: bool, state: &mut State) {
        let Some(mut item) = self.cursor else { return };
        if wanted == Some(false) && !self.outline.is_open(item, &state.folds) {
            let is_fork = |&above: &usize| !self.outline.item(above).continues;
            item = self.outline.ancestry(item).skip(1).find(is_fork).unwrap_or(item);
        }
        let is_open = wanted.unwrap_or_else(|| !self.outline.is_open(item, &state.folds));
        let line = self.outline.identity(item);
        state.folds.set(line, is_open, with_all_beneath);
        self.select(item, state);
        self.make_room_beneath(item, state);
        if is_open && self.outline.shown_children(item, &state.folds).is_empty() {
            let reason = match self.outline.graph {
                Some(_) => "Nothing is beneath this line.",
                None => "There are no callchains to show: record with -g.",
            };
            state.message = Some(reason.to_owned());
        }
    }

    /// Scrolls until what has opened is in view, or fills most of it.
    fn make_room_beneath(&mut self, item: usize, state: &mut State) {
        let (outline, mut last, mut lines) = (&mut self.outline, item, 0);
        while lines < state.page * 3 / 4
            && let Some(next) = outline.next(last, &state.folds)
            && outline.ancestry(next).any(|above| above == item)
        {
            (last, lines) = (next, lines + 1);
        }
        state.place.height = state.place.height.min(state.page.saturating_sub(lines + 1));
    }

    pub fn fold_everything(&mut self, is_open: bool, state: &mut State) {
        state.folds.set_everything(is_open);
        if let Some(item) = self.outline.follow(&state.place.trail, &state.folds) {
            self.select(item, state);
        }
    }

    /// Moves to the heaviest row of a function. `false` if it has none.
    pub fn go_to(&mut self, function: Identity, state: &mut State) -> bool {
        let (data, outline) = (self.data, &self.outline);
        let is_wanted = |&item: &usize| {
            let frame = outline.frame(item, FUNCTION_KEYS);
            frame.is_some_and(|frame| {
                Identity::of_function(data.profile.frame(frame), data.profile) == function
            })
        };
        let Some(item) = outline.roots().find(is_wanted) else { return false };
        self.select(item, state);
        state.place.height = state.page / 3;
        true
    }

    pub fn draw(&mut self, mut area: Rect, state: &mut State, buffer: &mut Buffer) {
        let Some(cursor) = self.cursor else { return };
        if !state.hides_headings && area.height > 2 {
            let line = paint::take_top(&mut area);
            self.headings(state).draw(line, state.scroll, buffer);
        }
        state.page = area.height.into();
        let (outline, folds, last) = (&mut self.outline, &state.folds, state.page.saturating_sub(1));
        let mut shown = vec![cursor];
        // Near the end, more lines from above fill the screen.
        for (is_upward, most) in [(true, state.place.height.min(last)), (false, last), (true, last)] {
            while shown.len() <= most {
                let neighbour = if is_upward {
                    outline.previous(shown[0], folds)
                } else {
                    outline.next(shown[shown.len() - 1], folds)
                };
                let Some(item) = neighbour else { break };
                shown.insert(if is_upward { 0 } else { shown.len() }, item);
            }
        }
        state.place.height = shown.iter().position(|&item| item == cursor).unwrap_or(0);
        state.place.shows_start = shown[0] == 0;
        self.overflows = false;
        for (item, line) in shown.into_iter().zip(area.rows()) {
            self.overflows |= self.strip(item, state).draw(line, state.scroll, buffer) > 0;
            if item == cursor {
                paint::highlight(line, buffer);
            }
        }
    }

    /// Every line that is not folded away.
    pub fn print(&mut self, state: &State, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.headings(state).text().trim_end())?;
        let mut next = self.outline.roots().next();
        while let Some(item) = next {
            writeln!(out, "{}", self.strip(item, state).text().trim_end())?;
            next = self.outline.next(item, &state.folds);
        }
        out.flush()
    }

    fn headings(&self, state: &State) -> Strip<'a> {
        let mut strip = Strip { fixed: vec![" ".into()], moving: Vec::new() };
        let (grouping, members) = (&self.data.setup.grouping, self.outline.sheet.section.totals.len());
        let leading = if state.orders_by_self { Measure::Overhead } else { Measure::Children };
        for &(column, width) in &self.columns {
            let is_self = grouping.children && column == Column::Measure(Measure::Overhead);
            let name = if is_self { "Self" } else { column.heading().trim() };
            let orders = grouping.children && column == Column::Measure(leading);
            let text = match column {
                Column::Measure(_) => {
                    format!("{:>1$}", format!("{}{name}", if orders { "↓" } else { "" }), width * members)
                }
                Column::Key(_) => format!("  {name:<width$}"),
            };
            strip.push(column, Span::styled(text, STRONG));
        }
        if self.data.setup.style.hierarchy {
            let names: Vec<&str> = self.levels.iter().map(|&key| Column::Key(key).heading().trim()).collect();
            strip.moving.push(Span::styled(format!("  {}", names.join(" / ")), STRONG));
        }
        strip
    }

    fn strip(&mut self, item: usize, state: &State) -> Strip<'a> {
        let has_lines_beneath = !self.outline.shown_children(item, &state.folds).is_empty();
        let mark = match self.outline.can_open(item) {
            true if has_lines_beneath => "-",
            true => "+",
            false => " ",
        };
        let Item { kind, continues, indent, .. } = self.outline.item(item).clone();
        let mut moving = vec![Span::raw("  ".repeat(indent)), Span::styled(format!("{mark} "), FAINT)];
        match kind {
            Kind::Row(_) => return self.row(self.outline.row(item), mark),
            Kind::Heading(title, _) => moving.push(Span::styled(title, ACCENT)),
            Kind::Call(node) => {
                let mut value = self.value(item);
                if continues {
                    value = " ".repeat(value.width()).into();
                    moving[1].content = if mark == "+" { "+ " } else { "  " }.into();
                }
                moving.push(value);
                self.name_call(node, state, &mut moving);
            }
            Kind::Rest(nodes) => {
                moving.extend([self.value(item), Span::styled(format!("in {} more", nodes.len()), FAINT)]);
            }
        }
        Strip { fixed: Vec::new(), moving }
    }

    fn row(&self, line: &Line, mark: &'static str) -> Strip<'a> {
        let mut strip = Strip { fixed: vec![Span::styled(mark, FAINT)], moving: Vec::new() };
        let level = self.levels.get(line.level).map(|&key| (Column::Key(key), 0));
        for (column, width) in self.columns.iter().copied().chain(level) {
            match column {
                Column::Measure(measure) => {
                    for (figures, total) in line.figures.iter().zip(&self.outline.sheet.section.totals) {
                        let (value, digits) = (figures.measure(measure), width - 1);
                        let share = percent(value, total.period);
                        let span = match measure {
                            Measure::Samples | Measure::Period => format!(" {value:>digits$}").into(),
                            _ => Span::styled(format!("{share:>digits$.2}%"), paint::heat(share)),
                        };
                        strip.push(column, span);
                    }
                }
                Column::Key(key) => {
                    let text = cell(self.data, key, line.key);
                    let text = if width == 0 { text } else { paint::fitted(&text, width) };
                    let frame = self.data.rows.frame(key, line.key).filter(|_| key.is_symbol());
                    let text = format!("{}{text}", "  ".repeat(1 + line.level));
                    strip.push(column, Span::styled(text, frame.map_or(PLAIN, paint::code_style)));
                }
            }
        }
        strip
    }

    fn value(&self, item: usize) -> Span<'a> {
        let (outline, weight) = (&self.outline, self.outline.weight(item));
        let is_fractal = outline.graph.is_some_and(|graph| graph.mode == Mode::Fractal);
        let mut above = outline.ancestry(item).skip(1);
        let fork = above.find(|&above| !matches!(outline.item(above).kind, Kind::Rest(_)));
        let whole = fork.filter(|_| is_fractal).map_or(outline.sheet.total(), |fork| outline.weight(fork));
        let share = percent(weight.period, whole.period);
        let text = match outline.graph.map(|graph| graph.value).unwrap_or_default() {
            Value::Percent => format!("{share:6.2}% "),
            Value::Period => format!("{} ", weight.period),
            Value::Count => format!("{} ", weight.samples),
        };
        Span::styled(text, paint::heat(share))
    }

    fn name_call(&mut self, mut node: usize, state: &State, spans: &mut Vec<Span<'a>>) {
        let Some(graph) = self.outline.graph else { return };
        let profile = self.data.profile;
        loop {
            let frame = profile.frame(self.outline.forest.node(node).frame.unwrap_or(FrameId(0)));
            spans.push(Span::styled(paint::function_name(frame), paint::code_style(frame)));
            let line = profile.source_line(frame).filter(|_| graph.by_line).map(|line| format!(" {line}"));
            let inlined = frame.is_inlined().then(|| " (inlined)".to_owned());
            let names_library = state.names_libraries || frame.function.is_none();
            let library = names_library.then(|| format!("  {}", profile.module_name(frame)));
            spans
                .extend([line, inlined, library].into_iter().flatten().map(|text| Span::styled(text, FAINT)));
            if graph.mode != Mode::Folded || !self.outline.forest.has_children(node) {
                return;
            }
            spans.push(Span::styled(";", ACCENT));
            node = self.outline.forest.children(node).start;
        }
    }
}

impl<'a> Strip<'a> {
    /// The figures before the first name stay in place.
    fn push(&mut self, column: Column, span: Span<'a>) {
        let is_fixed = column.key().is_none() && self.moving.is_empty();
        if is_fixed { &mut self.fixed } else { &mut self.moving }.push(span);
    }
}

fn cell(data: &Data<'_>, key: Key, row: RowKey) -> String {
    let tag = data.rows.frame(key, row).filter(|_| key.is_symbol()).map_or("", |frame| level_tag(frame.mode));
    [tag, &data.rows.text(key, row)].concat()
}

/// A measure's width is that of each event's figure. The last name has no width, and so no end.
fn measure_columns(data: &Data<'_>, sheet: &Sheet) -> Vec<(Column, usize)> {
    let style = &data.setup.style;
    let rows = || sheet.section.lines.iter().take(MEASURED_ROWS);
    let columns = || style.columns.iter().filter(|&&column| sheet.section.shows(column));
    let width = |column: Column| match column {
        Column::Measure(measure @ (Measure::Samples | Measure::Period)) => {
            let largest = rows().flat_map(|line| &line.figures).map(|figures| figures.measure(measure)).max();
            2 + largest.unwrap_or(0).to_string().len().max(column.heading().len())
        }
        Column::Measure(Measure::Overhead) if data.setup.grouping.children => 9,
        Column::Measure(_) => 1 + column.heading().len().max(8),
        Column::Key(_) if columns().next_back() == Some(&column) => 0,
        Column::Key(key) => {
            let widest = rows().map(|line| cell(data, key, line.key).width()).max().unwrap_or(0);
            widest.min(if key.is_symbol() { 2 * WIDEST } else { WIDEST }).max(column.heading().trim().len())
        }
    };
    let shown = columns().filter(|column| !style.hierarchy || column.key().is_none());
    shown.map(|&column| (column, width(column))).collect()
}

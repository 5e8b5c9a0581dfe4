//! The still picture: an SVG with tooltips and no script.

mod layout;

use std::fmt::Write as _;
use std::io::{self, Write};

use perfpipe_demangle::brief;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::diff::{Growth, Measure};
use perfpipe_profile::{Weight, percent, short_names};
use unicode_width::UnicodeWidthStr;

use self::layout::{Content, Layout, Placed};
use super::names::Function;
use super::palette::{self, SCALE};
use super::{AFTER, BEFORE, Event, Graph, Style};
use crate::quantity::Quantity;
use crate::{sortable_stacks, wording};

const MARGIN: f64 = 12.0;
const ROW: f64 = 17.0;
/// The width of a column of text, in the font of `picture.css`.
const COLUMN: f64 = 7.0;
/// No letter of the title is wider on average.
const TITLE_COLUMN: f64 = 11.5;
const MOST_UPRIGHT_ROWS: usize = 48;
const PLAIN: &str = "#e2e5e9";
const NARROW: &str = "#f0f1f3";
const STRIPES: &str = r##"<pattern id="stripes" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="2" height="6" fill="#fff" fill-opacity=".45"/></pattern>"##;

/// How a box or an entry of the legend is painted.
#[derive(Clone, Copy, Default)]
struct Look {
    colour: &'static str,
    is_kernel: bool,
    is_inlined: bool,
}

/// The picture so far, which grows downward.
struct Sheet {
    text: String,
    /// Between the margins.
    width: f64,
    bottom: f64,
}

/// Writes the graph as an SVG.
pub fn write(graph: &Graph, style: &Style, workers: Workers, out: &mut dyn Write) -> io::Result<()> {
    let mut sheet = Sheet { text: String::new(), width: f64::from(style.width) - 2.0 * MARGIN, bottom: 10.0 };
    sheet.title(&style.title);
    let shown = graph.busiest_event();
    let rows = sortable_stacks::rows(&graph.stacks).filter(|row| row.origin.event as usize == shown);
    let layout = layout::lay_out(rows, style.reverse, style.narrowest_box / sheet.width, workers);
    let event = graph.events.get(shown).filter(|_| layout.boxes[0].weights[AFTER].period > 0);
    let absence = || "There are no samples to draw.".to_owned();
    sheet.paragraph("note", &event.map_or_else(absence, |event| summary(graph, event, style)));
    if !style.filters.is_empty() {
        sheet.paragraph("note", &format!("Made with {}", style.filters.join(" ")));
    }
    // A browser shows the top of a picture, where a tall one has only the tips of a few stacks.
    let is_tall = !style.icicle && layout.boxes.iter().any(|placed| placed.depth >= MOST_UPRIGHT_ROWS);
    if is_tall {
        sheet.paragraph("note", "The stacks are too tall for a screen, so they hang from their root.");
    }
    graph.warnings.iter().for_each(|warning| sheet.paragraph("warning", &format!("Warning: {warning}")));
    if let Some(event) = event {
        omissions(&layout, event, style).for_each(|note| sheet.paragraph("note", &note));
        sheet.legend(graph);
        sheet.boxes(graph, event, &layout, style.icicle || is_tall);
    }

    let (width, height, title) = (style.width, sheet.bottom + MARGIN, escape(&style.title));
    let style_sheet = include_str!("picture.css");
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" aria-label="{title}">
<style>{style_sheet}</style>
<defs>{STRIPES}</defs>
<rect width="100%" height="100%" fill="#fff"/>
{}</svg>"##,
        sheet.text
    )
}

fn summary(graph: &Graph, event: &Event, style: &Style) -> String {
    let [after, before] = event.totals.map(|total| amount(total, event));
    let mut text = if graph.is_difference() {
        let colours = match graph.measure {
            Some(Measure::Cost) => "changes in cost, in points of the total before",
            _ => "changes in share",
        };
        format!(
            "{}: before {before}; after {after}. Widths are those of after. Colours are {colours}.",
            event.name
        )
    } else {
        format!("{}: {after}.", event.name)
    };
    if graph.events.len() > 1 {
        _ = write!(text, " Of {} events it has the most samples; --event picks another.", graph.events.len());
    }
    if style.reverse {
        text.push_str(" Stacks are merged from their leaves.");
    }
    text
}

fn omissions(layout: &Layout, event: &Event, style: &Style) -> impl Iterator<Item = String> {
    let some = |samples, side: usize| {
        let share = percent(samples, event.totals[side].samples);
        format!("{} ({share:.2}%)", wording::counted(samples, "sample"))
    };
    let narrow = (layout.too_narrow > 0).then(|| {
        format!(
            "The stacks of {} go on in boxes under {} px, too narrow to draw. The HTML page has them all.",
            some(layout.too_narrow, AFTER),
            style.narrowest_box
        )
    });
    let vanished = (layout.vanished > 0).then(|| {
        let samples = some(layout.vanished, BEFORE);
        format!("The stacks of {samples} of before are gone, and have no box. The HTML page shows them.")
    });
    narrow.into_iter().chain(vanished)
}

fn amount(weight: Weight, event: &Event) -> String {
    let samples = wording::counted(weight.samples, "sample");
    if event.quantity == Quantity::Time {
        format!("{samples}, {}", wording::time(weight.period))
    } else if event.quantity == Quantity::Bytes {
        format!("{samples}, {}", wording::size(weight.period))
    } else if weight.period == weight.samples {
        samples
    } else {
        format!("{samples}, {}", wording::counted(weight.period, "event"))
    }
}

fn tooltip(name: &str, placed: &Placed, graph: &Graph, event: &Event) -> String {
    let figures = |side: usize| {
        let weight = placed.weights[side];
        format!("{:.2}%, {}", percent(weight.period, event.totals[side].period), amount(weight, event))
    };
    let Some(growth) = graph.growth(placed.weights, event) else {
        return format!("{name}\n{}", figures(AFTER));
    };
    let [after, before] = placed.weights.map(|weight| weight.period as f64);
    let change = match graph.measure {
        _ if growth.is_noise() => "within sampling noise".to_owned(),
        Some(Measure::Cost) if before > 0.0 => {
            format!("{:.2}× the cost, {:+.2} points", after / before, growth.points)
        }
        _ => format!("{:+.2} points", growth.points),
    };
    format!("{name}\nbefore: {}\nafter: {}\n{change}", figures(BEFORE), figures(AFTER))
}

fn full_name(function: &Function) -> String {
    let facts = [
        (!function.binary.is_empty(), function.binary.as_str()),
        (function.is_command, "command"),
        (function.is_kernel, "kernel"),
        (function.is_inlined, "inlined"),
    ];
    let facts: Vec<&str> = facts.into_iter().filter_map(|(holds, fact)| holds.then_some(fact)).collect();
    let name = short_names::full_name(function.spelling());
    if facts.is_empty() { name } else { format!("{name} ({})", facts.join(", ")) }
}

impl Sheet {
    fn boxes(&mut self, graph: &Graph, event: &Event, layout: &Layout, hangs: bool) {
        let deepest = layout.boxes.iter().map(|placed| placed.depth).max().unwrap_or(0);
        let scale = self.width / layout.boxes[0].weights[AFTER].period as f64;
        for placed in &layout.boxes {
            let row = if hangs { placed.depth } else { deepest - placed.depth };
            let (x, y) = (MARGIN + placed.offset as f64 * scale, self.bottom + row as f64 * ROW);
            let width = placed.weights[AFTER].period as f64 * scale;
            let columns = ((width - 6.0) / COLUMN) as usize;
            let plain = |colour| Look { colour, ..Look::default() };
            let growth = graph.growth(placed.weights, event).filter(|growth| !growth.is_noise());
            let change = growth.map(|Growth { points, .. }| {
                (palette::colour_of_change(points), if points > 0.0 { "▲ " } else { "▼ " })
            });
            let (name, caption, look) = match placed.content {
                Content::All => {
                    let (colour, arrow) = change.unwrap_or((PLAIN, ""));
                    ("all".to_owned(), format!("{arrow}all"), plain(colour))
                }
                Content::Narrow(count) => {
                    let name = format!("{count} more, too narrow to draw");
                    (name, format!("{count} more"), plain(NARROW))
                }
                Content::Function(number) => {
                    let function = &graph.names.functions[number as usize];
                    let (colour, arrow) = match change {
                        Some(change) => change,
                        None if graph.is_difference() || function.is_command => (PLAIN, ""),
                        None => (palette::colour(function), ""),
                    };
                    let is_long = arrow.width() + function.shown().width() > columns && !function.is_command;
                    let caption = format!(
                        "{arrow}{}",
                        if is_long { brief(&function.name) } else { function.shown().to_owned() }
                    );
                    let look =
                        Look { colour, is_kernel: function.is_kernel, is_inlined: function.is_inlined };
                    (full_name(function), caption, look)
                }
            };
            // In a comparison the shade is a figure, so it must not pale.
            let class = match (look.is_inlined, graph.is_difference()) {
                (true, false) => r#" class="inlined pale""#,
                (true, true) => r#" class="inlined""#,
                (false, _) => "",
            };
            let title = escape(&tooltip(&name, placed, graph, event));
            _ = write!(self.text, "<g{class}><title>{title}</title>");
            self.rectangle(x, y, width - (width / 4.0).min(1.0), look);
            if columns >= 3 {
                let caption = escape(&wording::shortened(&caption, columns));
                _ = write!(self.text, r#"<text x="{:.1}" y="{}">{caption}</text>"#, x + 3.0, y + 12.0);
            }
            self.text.push_str("</g>\n");
        }
        self.bottom += (deepest + 1) as f64 * ROW + 6.0;
    }

    /// Inlined code has a dashed outline, and the kernel's is striped.
    fn rectangle(&mut self, x: f64, y: f64, width: f64, Look { colour, is_kernel, is_inlined }: Look) {
        let place = format!(r#"x="{x:.2}" y="{y}" width="{width:.2}" height="{}""#, ROW - 1.0);
        let outline = if is_inlined && width > 3.0 {
            r##" stroke="#0008" stroke-width=".6" stroke-dasharray="2 2""##
        } else {
            ""
        };
        _ = write!(self.text, r#"<rect {place} fill="{colour}"{outline}/>"#);
        if is_kernel {
            _ = write!(self.text, r#"<rect {place} fill="url(#stripes)"/>"#);
        }
    }

    fn legend(&mut self, graph: &Graph) {
        let entry = |colour, text: &str| (Look { colour, ..Look::default() }, text.to_owned());
        let ([small, large], mut entries) = (SCALE.steps, Vec::new());
        let (user, kernel) =
            if graph.is_difference() { (PLAIN, PLAIN) } else { (palette::USER[0], palette::KERNEL[0]) };
        if graph.is_difference() {
            let sizes = [format!("under {small}"), format!("{small} to {large}"), format!("{large}+ points")];
            let side = |colours: [&'static str; 3], arrow| {
                colours
                    .into_iter()
                    .zip(&sizes)
                    .map(move |(colour, size)| entry(colour, &format!("{arrow} {size}")))
            };
            entries.extend(side(SCALE.shrank, '▼').rev());
            entries.push(entry(PLAIN, "noise"));
            entries.extend(side(SCALE.grew, '▲'));
        } else {
            entries.extend([entry(PLAIN, "command"), entry(user, "user")]);
        }
        entries.push((Look { colour: kernel, is_kernel: true, is_inlined: false }, "kernel".to_owned()));
        entries.push((Look { colour: user, is_kernel: false, is_inlined: true }, "inlined".to_owned()));

        let mut x = 0.0;
        self.bottom += 6.0;
        for (look, text) in entries {
            let width = 38.0 + text.width() as f64 * COLUMN;
            if x + width > self.width {
                (x, self.bottom) = (0.0, self.bottom + ROW + 2.0);
            }
            self.rectangle(MARGIN + x, self.bottom, 20.0, look);
            let (left, base) = (MARGIN + x + 25.0, self.bottom + 12.0);
            _ = writeln!(self.text, r#"<text class="note" x="{left}" y="{base}">{text}</text>"#);
            x += width;
        }
        self.bottom += ROW + 10.0;
    }

    fn title(&mut self, text: &str) {
        for line in wrapped(text, (self.width / TITLE_COLUMN) as usize) {
            let (line, base) = (escape(&line), self.bottom + 16.0);
            _ = writeln!(self.text, r#"<text class="title" x="{MARGIN}" y="{base}">{line}</text>"#);
            self.bottom += 24.0;
        }
    }

    fn paragraph(&mut self, class: &str, text: &str) {
        for line in wrapped(text, (self.width / COLUMN) as usize) {
            let (line, base) = (escape(&line), self.bottom + 12.0);
            _ = writeln!(self.text, r#"<text class="{class}" x="{MARGIN}" y="{base}">{line}</text>"#);
            self.bottom += ROW;
        }
    }
}

/// Lines end at spaces, and within a word that is longer than one.
fn wrapped(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= columns => line.extend([" ", word]),
            _ => {
                let mut line = String::new();
                for character in word.chars() {
                    lines.extend((line.width() >= columns).then(|| std::mem::take(&mut line)));
                    line.push(character);
                }
                lines.push(line);
            }
        }
    }
    lines
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            // XML has no way to write these.
            '\0'..='\t' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                escaped.extend(character.escape_unicode())
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

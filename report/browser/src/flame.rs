//! The flame view. It hangs from its root, and only frames that are wide enough to see are worked out.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use perfpipe_common::abi::CpuMode;
use perfpipe_engine::{Frame, FrameId};
use perfpipe_profile::{Weight, percent, sum};
use perfpipe_views::graph::{Order, Path};
use perfpipe_views::wording::counted;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::keys::Motion;
use super::paint::{self, FAINT, STRONG};
use super::search::Search;
use super::sheet::{Data, Sheet};
use super::state::{FlamePlace, State};
use super::tree::Forest;

/// Colours of the 256, all light enough for black text.
const USER: [u8; 8] = [209, 215, 221, 216, 214, 222, 210, 220];
const KERNEL: [u8; 4] = [111, 117, 153, 75];
const INLINED: [u8; 3] = [150, 151, 114];
const UNNAMED: [u8; 3] = [248, 250, 252];
const FOUND: u8 = 213;
const BLACK: Color = Color::Indexed(16);
const CURSOR: Style = Style::new().fg(Color::Indexed(231)).bg(Color::Indexed(25)).bold();

pub struct Flame<'a> {
    data: &'a Data<'a>,
    forest: Forest<'a>,
    /// The nodes from the root to the cursor.
    trail: Vec<usize>,
    /// Each stack that is shown.
    stacks: Vec<Path<'a>>,
    /// With a search: whether each frame matches, and the weight of the stacks that have one that does.
    found: Option<(Vec<bool>, Weight)>,
}

impl<'a> Flame<'a> {
    pub fn new(data: &'a Data<'a>, sheet: &Sheet, state: &mut State) -> Flame<'a> {
        let (profile, contexts) = (data.profile, &sheet.contexts);
        let admits = |frame| state.zooms.iter().all(|zoom| zoom.admits_frame(frame, profile));
        let in_zoom: Vec<bool> = profile.frames.iter().map(admits).collect();
        let mut stacks = Vec::with_capacity(profile.stack_count());
        let admits_all = !in_zoom.contains(&false);
        for (stack, chain) in profile.stacks().filter(|(stack, _)| contexts[stack.context.0 as usize]) {
            let frames = if chain.is_empty() { std::slice::from_ref(&stack.leaf) } else { chain };
            if admits_all || frames.iter().any(|frame| in_zoom[frame.0 as usize]) {
                stacks.push(Path { frames, weight: stack.weight });
            }
        }
        let (mut forest, place) = (Forest::new(data), &mut state.flame);
        let order = if place.starts_from_leaves { Order::Callee } else { Order::Caller };
        let mut trail = vec![forest.plant(stacks.clone(), order)];
        for &wanted in &place.trail {
            let mut children = forest.children(trail[trail.len() - 1]);
            let Some(child) = children.find(|&child| forest.identity(child) == wanted) else { break };
            trail.push(child);
        }
        place.zoom = place.zoom.min(trail.len() - 1);
        let mut flame = Flame { data, forest, trail, stacks, found: None };
        flame.search(state.search.as_ref());
        flame
    }

    pub fn search(&mut self, search: Option<&Search>) {
        self.found = search.map(|search| {
            let frames = self.data.profile.frames.iter();
            let matches: Vec<bool> = frames
                .map(|frame| search.matches(&paint::function_name(frame)) || search.matches_full_name(frame))
                .collect();

            let has_match = |path: &&Path<'_>| path.frames.iter().any(|frame| matches[frame.0 as usize]);
            let weight = sum(self.stacks.iter().filter(has_match).map(|path| path.weight));
            (matches, weight)
        });
    }

    pub fn shown(&self) -> Weight {
        self.forest.node(self.trail[0]).weight
    }

    /// What is shown, or with a search, what was found.
    pub fn passed(&self) -> Weight {
        self.found.as_ref().map_or(self.shown(), |(_, weight)| *weight)
    }

    pub fn frame(&self) -> Option<FrameId> {
        self.forest.node(self.cursor()).frame
    }

    fn cursor(&self) -> usize {
        self.trail[self.trail.len() - 1]
    }

    /// Downward, it takes the heaviest call.
    pub fn step(&mut self, motion: Motion, place: &mut FlamePlace) {
        let depth = match motion {
            Motion::Start => 0,
            Motion::End => usize::MAX,
            Motion::By(lines) => (self.trail.len() - 1).saturating_add_signed(lines),
        };
        self.trail.truncate(depth.saturating_add(1));
        self.descend(depth, Range::next);
        self.remember(place);
    }

    /// Takes the child that `choose` gives, as long as there is one.
    fn descend(&mut self, depth: usize, choose: fn(&mut Range<usize>) -> Option<usize>) {
        while self.trail.len() <= depth
            && let Some(child) = choose(&mut self.forest.children(self.cursor()))
        {
            self.trail.push(child);
        }
    }

    /// Moves to the neighbour at the same depth, or to the deepest frame of the next branch if that is shorter.
    pub fn step_sideways(&mut self, distance: isize, place: &mut FlamePlace) {
        let depth = self.trail.len() - 1;
        let highest = if depth == place.zoom { depth } else { place.zoom + 1 };
        for level in (highest.max(1)..=depth).rev() {
            let neighbour = self.trail[level].wrapping_add_signed(distance);
            if self.forest.children(self.trail[level - 1]).contains(&neighbour) {
                self.trail.splice(level.., [neighbour]);
                self.descend(depth, if distance < 0 { Range::next_back } else { Range::next });
                break;
            }
        }
        self.remember(place);
    }

    pub fn zoom_in(&self, place: &mut FlamePlace) {
        place.zoom = self.trail.len() - 1;
        place.top = place.zoom.saturating_sub(1);
    }

    fn remember(&self, place: &mut FlamePlace) {
        place.trail = self.trail[1..].iter().map(|&node| self.forest.identity(node)).collect();
        place.zoom = place.zoom.min(place.trail.len());
    }

    /// The cursor's frame in full.
    pub fn details(&mut self, total: Weight) -> Line<'a> {
        let (profile, weight) = (self.data.profile, self.forest.node(self.cursor()).weight);
        let below = sum(self.forest.children(self.cursor()).map(|child| self.forest.node(child).weight));
        let share = percent(weight.period, total.period);
        let own = percent(weight.period.saturating_sub(below.period), total.period);
        let frame = self.frame().map(|frame| profile.frame(frame));
        Line::from(vec![
            Span::styled(format!(" {share:.2}%"), paint::heat(share).bold()),
            format!("  {own:.2}% ends here  {}  ", counted(weight.samples, "sample")).into(),
            Span::styled(frame.map_or("all".into(), paint::function_name), STRONG),
            Span::styled(if frame.is_some_and(Frame::is_inlined) { " (inlined)  " } else { "  " }, FAINT),
            Span::styled(frame.map_or("", |frame| profile.module_name(frame)), FAINT),
        ])
    }

    pub fn draw(&mut self, area: Rect, state: &mut State, buffer: &mut Buffer) {
        state.page = area.height.into();
        let (place, depth) = (&mut state.flame, self.trail.len() - 1);
        // Some of what the cursor's frame calls stays in view.
        place.top = place.top.max((depth + 1 + state.page / 4).saturating_sub(state.page)).min(depth);
        let scale =
            f64::from(area.width) / self.forest.node(self.trail[place.zoom]).weight.period.max(1) as f64;
        // Each frame of a line, with the period to the left of it.
        let mut level = vec![(self.trail[0], 0_u64)];
        for depth in 0..place.top + state.page {
            let is_above_zoom = depth <= place.zoom;
            let mut next = Vec::new();
            let mut cursor = None;
            self.forest.grow(level.iter().map(|&(node, _)| node));
            for &(node, before) in &level {
                let column = |period: u64| ((period as f64 * scale).round() as u16).min(area.width);
                let after = before.saturating_add(self.forest.node(node).weight.period);
                let (left, right) =
                    if is_above_zoom { (0, area.width) } else { (column(before), column(after)) };
                let is_on_trail = self.trail.get(depth) == Some(&node);
                if let Some(line) = depth.checked_sub(place.top) {
                    let cells = Rect::new(area.x + left, area.y + line as u16, right - left, 1);
                    self.draw_frame(node, cells, self.style(node), buffer);
                    cursor = cursor.or((node == self.cursor()).then_some(cells));
                }
                if depth < place.zoom {
                    next.push((self.trail[depth + 1], 0));
                } else if (right > left || is_on_trail) && depth + 1 < place.top + state.page {
                    let mut before = before;
                    for child in self.forest.children(node) {
                        let period = self.forest.node(child).weight.period;
                        if period as f64 * scale >= 0.5 || self.trail.get(depth + 1) == Some(&child) {
                            next.push((child, before));
                        }
                        before = before.saturating_add(period);
                    }
                }
            }
            // A frame that is too narrow to see gets a cell while the cursor is on it.
            if let Some(cells) = cursor.filter(|_| area.width > 0) {
                let cells = Rect { x: cells.x.min(area.right() - 1), width: cells.width.max(1), ..cells };
                let style = if self.data.setup.has_colour { CURSOR } else { paint::BAR.bold() };
                self.draw_frame(self.cursor(), cells, style, buffer);
            }
            level = next;
        }
    }

    fn draw_frame(&self, node: usize, cells: Rect, style: Style, buffer: &mut Buffer) {
        let frame = self.forest.node(node).frame.map(|frame| self.data.profile.frame(frame));
        let name = frame
            .map_or("all".into(), |frame| without_paths(paint::function_name(frame).into(), cells.width));
        let edge = if self.data.setup.has_colour { '▏' } else { '|' };
        let name = if cells.width > 2 { &name[..] } else { " " };
        let text = format!("{edge}{}", paint::fitted(name, usize::from(cells.width).saturating_sub(1)));
        if !cells.is_empty() {
            buffer.set_stringn(cells.x, cells.y, text, cells.width.into(), style);
        }
    }

    fn style(&self, node: usize) -> Style {
        let id = self.forest.node(node).frame;
        let is_found = self.found.as_ref().map(|(matches, _)| id.is_some_and(|id| matches[id.0 as usize]));
        let frame = id.map(|frame| self.data.profile.frame(frame));
        let shades: &[u8] = match frame {
            _ if is_found == Some(true) => return STRONG.underlined().fg(BLACK).bg(Color::Indexed(FOUND)),
            _ if is_found == Some(false) => &UNNAMED,
            Some(Frame { mode: CpuMode::Kernel, .. }) => &KERNEL,
            Some(frame) if frame.is_inlined() => &INLINED,
            Some(Frame { function: Some(_), .. }) => &USER,
            _ => &UNNAMED,
        };
        let choice = FixedState::default().hash_one(frame.map(|frame| &frame.function)) as usize;
        Style::new().fg(BLACK).bg(Color::Indexed(shades[choice % shades.len()]))
    }
}

/// In a narrow frame, `std::vector<int>::push_back` is better known by its end.
fn without_paths(name: String, width: u16) -> String {
    let (mut depth, mut start) = (0_usize, 0);
    for (at, byte) in name.bytes().enumerate() {
        if name.len() - start < width.into() {
            break;
        }
        match byte {
            b'<' | b'(' => depth += 1,
            b'>' | b')' if !name[..at].ends_with('-') => depth = depth.saturating_sub(1),
            // A closure's own name says nothing.
            b':' if depth == 0 && name[at..].starts_with("::") && !name[at + 2..].starts_with(['{', '<']) => {
                start = at + 2
            }
            _ => {}
        }
    }
    name[start..].to_owned()
}

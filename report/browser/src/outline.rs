//! The lines of the table: rows, and the call trees that open beneath them.
//!
//! No list of all lines exists, because with everything open it would have millions. A line is made
//! when its neighbour is stepped from.

use std::ops::Range;

use foldhash::HashMap;
use perfpipe_engine::FrameId;
use perfpipe_profile::{Weight, sum};
use perfpipe_views::graph::{GraphStyle, Mode, Order, Path};
use perfpipe_views::keys::Key;
use perfpipe_views::rows::RowKey;
use perfpipe_views::text::sections::Line;

use super::sheet::{Data, FUNCTION_KEYS, Sheet};
use super::state::{Folds, Identity};
use super::tree::Forest;

/// With everything open, so many small rows share one pass over the profile.
const ROWS_PER_PASS: usize = 64;

#[derive(Clone, Debug)]
pub enum Kind {
    /// A position among the sheet's lines.
    Row(usize),
    /// A title, and the root of the tree that it is over.
    Heading(&'static str, usize),
    Call(usize),
    /// The branches below the threshold.
    Rest(Range<usize>),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub parent: Option<usize>,
    /// How many forks lie above it.
    pub indent: usize,
    /// All samples of the call above it come this way.
    pub continues: bool,
    siblings: Range<usize>,
    children: Option<Range<usize>>,
    identity: Option<Identity>,
}

/// Items are known by their position, and the first is the first line.
pub struct Outline<'a> {
    data: &'a Data<'a>,
    pub sheet: Sheet,
    pub forest: Forest<'a>,
    pub graph: Option<GraphStyle>,
    items: Vec<Item>,
    found_ahead: HashMap<RowKey, Vec<Path<'a>>>,
}

impl<'a> Outline<'a> {
    pub fn new(data: &'a Data<'a>, sheet: Sheet, threshold: Option<f64>) -> Outline<'a> {
        let graph = data.setup.style.graph;
        let graph =
            graph.map(|graph| GraphStyle { threshold: threshold.unwrap_or(graph.threshold), ..graph });
        let (forest, found_ahead) = (Forest::new(data), HashMap::default());
        let mut outline = Outline { data, sheet, forest, graph, items: Vec::new(), found_ahead };
        outline.add(None, outline.rows_from(0, 0));
        outline
    }

    pub fn item(&self, item: usize) -> &Item {
        &self.items[item]
    }

    /// The lines that nothing is above.
    pub fn roots(&self) -> Range<usize> {
        self.items.first().map_or(0..0, |first| first.siblings.clone())
    }

    /// The item, and those that it is beneath.
    pub fn ancestry(&self, item: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(item), |&item| self.items[item].parent)
    }

    /// The row that an item is, or is beneath.
    pub fn row(&self, item: usize) -> &Line {
        let row = |item: usize| if let Kind::Row(row) = self.items[item].kind { Some(row) } else { None };
        &self.sheet.section.lines[self.ancestry(item).find_map(row).unwrap_or(0)]
    }

    /// Whether a row shows `key`. In a hierarchy, so do the rows above it.
    pub fn row_has(&self, item: usize, key: Key) -> bool {
        let levels = if self.data.setup.style.hierarchy { self.row(item).level + 1 } else { usize::MAX };
        self.data.setup.grouping.keys().take(levels).any(|own| own == key)
    }

    /// The frame of a call. For other lines it is the row's, if that shows one of `keys`.
    pub fn frame(&self, item: usize, keys: &[Key]) -> Option<FrameId> {
        match self.items[item].kind {
            Kind::Call(node) => self.forest.node(node).frame,
            _ => (keys.iter().any(|&key| self.row_has(item, key)))
                .then(|| self.data.rows.example(self.row(item).key)),
        }
    }

    pub fn weight(&self, item: usize) -> Weight {
        match self.items[item].kind.clone() {
            Kind::Row(_) => self.row(item).figures[self.sheet.member].with_children,
            Kind::Heading(_, node) | Kind::Call(node) => self.forest.node(node).weight,
            Kind::Rest(nodes) => sum(nodes.map(|node| self.forest.node(node).weight)),
        }
    }

    pub fn identity(&mut self, item: usize) -> Identity {
        if let Some(known) = self.items[item].identity {
            return known;
        }
        // Whatever has children has been asked for its identity, so this does not recurse far.
        let above = self.items[item].parent.map(|parent| self.identity(parent)).unwrap_or_default();
        let identity = match self.items[item].kind {
            Kind::Row(_) => {
                let (rows, row) = (&self.data.rows, self.row(item).key);
                let keys = rows.grouping.keys().filter(|&key| self.row_has(item, key));
                keys.fold(above, |identity, key| match rows.frame(key, row) {
                    Some(frame) if key.is_symbol() => {
                        identity.and(Identity::of_function(frame, rows.profile))
                    }
                    _ => identity.and(rows.text(key, row)),
                })
            }
            Kind::Heading(title, _) => above.and(title),
            Kind::Call(node) => {
                // Whole chains may start with the same function.
                let is_chain =
                    self.graph.is_some_and(|graph| matches!(graph.mode, Mode::Flat | Mode::Folded));
                let position = is_chain.then(|| item - self.items[item].siblings.start);
                above.and((self.forest.identity(node), position))
            }
            Kind::Rest(_) => above.and(()),
        };
        *self.items[item].identity.insert(identity)
    }

    pub fn can_open(&self, item: usize) -> bool {
        match self.items[item].kind {
            _ if self.items[item].children.as_ref().is_some_and(Range::is_empty) => false,
            Kind::Row(_) => self.row(item).is_heading || self.graph.is_some(),
            Kind::Call(_) if self.graph.is_some_and(|graph| graph.mode == Mode::Folded) => false,
            Kind::Heading(_, node) | Kind::Call(node) => self.forest.has_children(node),
            Kind::Rest(_) => true,
        }
    }

    pub fn is_open(&mut self, item: usize, folds: &Folds) -> bool {
        if !self.can_open(item) {
            return false;
        }
        let own = folds.of_line.get(&self.identity(item)).copied();
        let above = self.ancestry(item).skip(1).filter_map(|above| self.items[above].identity);
        let covering = above.filter_map(|above| folds.beneath_line.get(&above).copied());
        let inherited = covering.chain([folds.everything]).max_by_key(|fold| fold.serial).unwrap_or_default();
        if let Some(own) = own.filter(|own| own.serial > inherited.serial) {
            return own.is_open;
        }
        let least = self.graph.map_or(0, |graph| graph.least_period(self.sheet.total().period));
        match self.items[item].kind {
            Kind::Row(_) => {
                inherited.is_open && (self.row(item).is_heading || self.weight(item).period >= least)
            }
            Kind::Heading(..) => true,
            Kind::Call(_) => inherited.is_open || self.items[item].siblings.len() == 1,
            Kind::Rest(_) => false,
        }
    }

    /// The lines directly beneath an item. None if it is closed.
    pub fn shown_children(&mut self, item: usize, folds: &Folds) -> Range<usize> {
        if self.is_open(item, folds) { self.children(item, folds.everything.is_open) } else { 0..0 }
    }

    pub fn next(&mut self, item: usize, folds: &Folds) -> Option<usize> {
        let has_next = |&item: &usize| item + 1 < self.items[item].siblings.end;
        let following = self.ancestry(item).find(has_next).map(|item| item + 1);
        self.shown_children(item, folds).next().or(following)
    }

    pub fn previous(&mut self, item: usize, folds: &Folds) -> Option<usize> {
        if item == self.items[item].siblings.start {
            return self.items[item].parent;
        }
        Some(self.last_beneath(item - 1, folds))
    }

    pub fn last_beneath(&mut self, mut item: usize, folds: &Folds) -> usize {
        while let Some(last) = self.shown_children(item, folds).next_back() {
            item = last;
        }
        item
    }

    /// The line that `trail` leads to, or the nearest above it that is still there.
    pub fn follow(&mut self, trail: &[Identity], folds: &Folds) -> Option<usize> {
        let mut reached = None;
        for &wanted in trail {
            let mut choices = reached.map_or(self.roots(), |item| self.shown_children(item, folds));
            let Some(item) = choices.find(|&item| self.identity(item) == wanted) else { break };
            reached = Some(item);
        }
        reached
    }

    fn children(&mut self, item: usize, looks_ahead: bool) -> Range<usize> {
        if let Some(children) = &self.items[item].children {
            return children.clone();
        }
        let kinds = match self.items[item].kind.clone() {
            Kind::Row(row) if self.row(item).is_heading => self.rows_from(row + 1, self.row(item).level + 1),
            Kind::Row(row) => self.trees(row, looks_ahead),
            Kind::Heading(_, node) | Kind::Call(node) => self.branches(node),
            Kind::Rest(nodes) => nodes.map(Kind::Call).collect(),
        };
        let children = self.add(Some(item), kinds);
        self.items[item].children.insert(children).clone()
    }

    fn add(&mut self, parent: Option<usize>, kinds: Vec<Kind>) -> Range<usize> {
        let siblings = self.items.len()..self.items.len() + kinds.len();
        let continues = parent.is_some_and(|parent| match (&self.items[parent].kind, &kinds[..]) {
            (Kind::Call(_), [Kind::Call(only)]) => self.forest.node(*only).weight == self.weight(parent),
            _ => false,
        });
        let indent = parent.map_or(0, |parent| self.items[parent].indent + usize::from(!continues));
        self.items.extend(kinds.into_iter().map(|kind| Item {
            kind,
            parent,
            indent,
            continues,
            siblings: siblings.clone(),
            children: None,
            identity: None,
        }));
        siblings
    }

    fn rows_from(&self, start: usize, level: usize) -> Vec<Kind> {
        let within =
            (start..).zip(&self.sheet.section.lines[start..]).take_while(|(_, line)| line.level >= level);
        within.filter(|(_, line)| line.level == level).map(|(row, _)| Kind::Row(row)).collect()
    }

    fn branches(&mut self, node: usize) -> Vec<Kind> {
        let (children, Some(graph)) = (self.forest.children(node), self.graph) else { return Vec::new() };
        let (own, total) = (self.forest.node(node).weight.period, self.sheet.total().period);
        // Whoever opens a line that is below the threshold wants to see what is in it.
        let is_own_scale = graph.mode == Mode::Fractal || own < graph.least_period(total);
        let least = graph.least_period(if is_own_scale { own } else { total });
        let heavy = children.clone().take_while(|&child| self.forest.node(child).weight.period >= least);
        let end = match children.start + heavy.take(graph.limit).count() {
            // One branch takes no more room than the line that would stand for it.
            end if end + 1 == children.end => children.end,
            end => end,
        };
        let rest = (end < children.end).then_some(Kind::Rest(end..children.end));
        (children.start..end).map(Kind::Call).chain(rest).collect()
    }

    fn trees(&mut self, row: usize, looks_ahead: bool) -> Vec<Kind> {
        let Some(graph) = self.graph else { return Vec::new() };
        let (data, key) = (self.data, self.sheet.section.lines[row].key);
        let mut chains = self.callchains(row, looks_ahead);
        let is_own = |frame: &FrameId| data.rows.class_of(*frame) == key.frame;
        let is_tree = matches!(graph.mode, Mode::Graph | Mode::Fractal);
        let children = data.setup.grouping.children;
        let mut trees = Vec::new();
        if is_tree && data.has_key(FUNCTION_KEYS) && (children || graph.order == Order::Callee) {
            // Of a recursive function's frames, the one that leaves the most to see is taken.
            if children {
                let callees = chains.iter().map(|&Path { frames, weight }| Path {
                    frames: &frames[..frames.iter().rposition(is_own).unwrap_or(0)],
                    weight,
                });
                trees.push(("calls", self.forest.plant(callees.collect(), Order::Caller)));
            }
            for Path { frames, .. } in &mut chains {
                *frames = &frames[frames.iter().position(is_own).map_or(0, |own| own + 1)..];
            }
            let position = if graph.order == Order::Callee { 0 } else { trees.len() };
            trees.insert(position, ("called by", self.forest.plant(chains, Order::Callee)));
        } else {
            let root = self.forest.plant(chains, graph.order);
            if !is_tree {
                self.forest.split_into_chains(root);
            }
            let is_outside_in = graph.order == Order::Caller;
            trees.push((if is_outside_in { "stacks, callers first" } else { "stacks, callees first" }, root));
        }
        trees.retain(|&(_, root)| self.forest.has_children(root));
        trees.into_iter().map(|(title, root)| Kind::Heading(title, root)).collect()
    }

    fn callchains(&mut self, row: usize, looks_ahead: bool) -> Vec<Path<'a>> {
        let (lines, member) = (&self.sheet.section.lines, self.sheet.member);
        if !self.found_ahead.contains_key(&lines[row].key) {
            let (mut wanted, mut samples) = (vec![lines[row].key], 0);
            let reach = if looks_ahead { ROWS_PER_PASS / 2 } else { 0 };
            let neighbours =
                (1..=reach).flat_map(|distance| [Some(row + distance), row.checked_sub(distance)]);
            for line in neighbours.filter_map(|row| lines.get(row?)).filter(|line| !line.is_heading) {
                samples += line.figures[member].with_children.samples;
                if samples <= self.sheet.total().samples / 2 {
                    wanted.push(line.key);
                }
            }
            self.found_ahead =
                wanted.iter().copied().zip(self.sheet.callchains(self.data, &wanted)).collect();
        }
        self.found_ahead.remove(&lines[row].key).unwrap_or_default()
    }
}

//! Call trees that grow as they are looked at. A node holds its stacks until its children are asked for.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use perfpipe_engine::FrameId;
use perfpipe_engine::workers::share_out;
use perfpipe_profile::Weight;
use perfpipe_views::classes::Classes;
use perfpipe_views::graph::{Order, Path};
use prefetch_index::prefetch_index;

use super::sheet::Data;
use super::state::Identity;

/// Fewer are not worth starting a thread for.
const PATHS_PER_WORKER: usize = 16_384;
/// Each path lies elsewhere in memory, so its frames are asked for this many paths early.
const READ_AHEAD: usize = 16;

pub struct Node<'a> {
    /// `None` for a root.
    pub frame: Option<FrameId>,
    pub weight: Weight,
    order: Order,
    /// The paths that go on from here.
    paths: Vec<Path<'a>>,
    children: Option<Range<usize>>,
}

/// Nodes are known by their position. The children of one are neighbours, heaviest first.
pub struct Forest<'a> {
    data: &'a Data<'a>,
    nodes: Vec<Node<'a>>,
    /// For each worker and function, one more than its branch at the fork that is being split, or 0.
    branches: Vec<Vec<u32>>,
}

impl<'a> Forest<'a> {
    pub fn new(data: &'a Data<'a>) -> Forest<'a> {
        Forest { data, nodes: Vec::new(), branches: data.setup.workers.states(Vec::new) }
    }

    pub fn node(&self, node: usize) -> &Node<'a> {
        &self.nodes[node]
    }

    pub fn plant(&mut self, mut paths: Vec<Path<'a>>, order: Order) -> usize {
        let mut weight = Weight::default();
        paths.iter().for_each(|path| weight += path.weight);
        paths.retain(|path| !path.frames.is_empty());
        self.nodes.push(Node { frame: None, weight, order, paths, children: None });
        self.nodes.len() - 1
    }

    pub fn has_children(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        node.children.as_ref().map_or(!node.paths.is_empty(), |children| !children.is_empty())
    }

    /// What tells a node from its siblings.
    pub fn identity(&self, node: usize) -> Identity {
        let Some(frame) = self.nodes[node].frame.map(|frame| self.data.profile.frame(frame)) else {
            return Identity::default();
        };
        let by_line = self.data.setup.style.graph.is_some_and(|graph| graph.by_line);
        Identity::of_function(frame, self.data.profile).and(frame.line.as_ref().filter(|_| by_line))
    }

    pub fn children(&mut self, node: usize) -> Range<usize> {
        self.grow([node]);
        self.nodes[node].children.clone().unwrap_or_default()
    }

    /// Works out the children of several nodes at once.
    pub fn grow(&mut self, nodes: impl IntoIterator<Item = usize>) {
        let mut forks = Vec::new();
        for node in nodes {
            if let Node { children: None, paths, order, .. } = &mut self.nodes[node] {
                forks.push((node, std::mem::take(paths), *order, Vec::new()));
            }
        }
        let functions = &self.data.functions;
        let paths: usize = forks.iter().map(|fork| fork.1.len()).sum();
        let workers = self.branches.len().min(1 + paths / PATHS_PER_WORKER);
        share_out(&mut self.branches[..workers], &mut forks, |branches, (_, paths, order, children)| {
            branches.resize(functions.examples.len(), 0);
            *children = split(std::mem::take(paths), *order, functions, branches);
        });
        for (node, .., children) in forks {
            self.nodes[node].children = Some(self.nodes.len()..self.nodes.len() + children.len());
            self.nodes.extend(children);
        }
    }

    /// Gives a root a child for each distinct path, whatever they have in common.
    pub fn split_into_chains(&mut self, root: usize) {
        let (paths, order) = (std::mem::take(&mut self.nodes[root].paths), self.nodes[root].order);
        let functions = &self.data.functions;
        let mut distinct: HashMap<Vec<u32>, Path<'a>> = HashMap::default();
        for path in paths {
            let key = path.frames.iter().map(|frame| functions.of[frame.0 as usize]).collect();
            distinct.entry(key).and_modify(|known| known.weight += path.weight).or_insert(path);
        }
        let mut chains = Vec::from_iter(distinct);
        chains.sort_unstable_by(|a, b| (b.1.weight, &a.0).cmp(&(a.1.weight, &b.0)));
        let start = self.nodes.len();
        self.nodes.extend(chains.into_iter().map(|(_, mut path)| {
            let frame = path.advance(order);
            let paths = if path.frames.is_empty() { Vec::new() } else { vec![path] };
            Node { frame, weight: path.weight, order, paths, children: None }
        }));
        self.nodes[root].children = Some(start..self.nodes.len());
    }
}

fn split<'a>(
    mut paths: Vec<Path<'a>>,
    order: Order,
    functions: &Classes,
    branches: &mut [u32],
) -> Vec<Node<'a>> {
    let (mut children, mut kept): (Vec<(u32, Node<'a>)>, _) = (Vec::new(), 0);
    for position in 0..paths.len() {
        if let Some(Path { frames, .. }) = paths.get(position + READ_AHEAD) {
            prefetch_index(frames, if order == Order::Caller { frames.len().saturating_sub(1) } else { 0 });
        }
        let mut path = paths[position];
        let Some(frame) = path.advance(order) else { continue };
        let function = functions.of[frame.0 as usize];
        let branch = &mut branches[function as usize];
        if *branch == 0 {
            let (frame, weight) = (Some(FrameId(functions.examples[function as usize])), Weight::default());
            children.push((function, Node { frame, weight, order, paths: Vec::new(), children: None }));
            *branch = children.len() as u32;
        }
        let child = &mut children[*branch as usize - 1].1;
        child.weight += path.weight;
        match *branch {
            _ if path.frames.is_empty() => {}
            // The first branch keeps the memory, so a run of calls with no fork needs no more.
            1 => {
                paths[kept] = path;
                kept += 1;
            }
            _ => child.paths.push(path),
        }
    }
    paths.truncate(kept);
    if kept < paths.capacity() / 4 {
        paths.shrink_to_fit();
    }
    if let Some((_, first)) = children.first_mut() {
        first.paths = paths;
    }
    children.iter().for_each(|&(function, _)| branches[function as usize] = 0);
    children.sort_unstable_by_key(|(function, child)| (Reverse(child.weight), *function));
    children.into_iter().map(|(_, child)| child).collect()
}

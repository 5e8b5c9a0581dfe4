//! Call trees that grow as they are looked at. A node holds its stacks until its children are asked for.

use std::ops::Range;

use foldhash::HashMap;
use perfpipe_engine::FrameId;
use perfpipe_engine::workers::{States, share_out};
use perfpipe_profile::{Weight, sum};

use perfpipe_views::graph::{Order, Path, TreeBuilder};

use super::sheet::Data;
use super::state::Identity;

/// Fewer are not worth starting a thread for.
const PATHS_PER_WORKER: usize = 16_384;

pub struct Node<'a> {
    /// `None` for a root.
    pub frame: Option<FrameId>,
    pub weight: Weight,
    order: Order,
    /// The paths that go on from here.
    paths: Vec<Path<'a>>,
    children: Option<Range<usize>>,
}

impl<'a> Node<'a> {
    fn new(frame: Option<FrameId>, mut paths: Vec<Path<'a>>, order: Order) -> Node<'a> {
        let weight = sum(paths.iter().map(|path| path.weight));
        paths.retain(|path| !path.frames.is_empty());
        if paths.len() < paths.capacity() / 4 {
            paths.shrink_to_fit();
        }
        Node { frame, weight, order, paths, children: None }
    }
}

/// Nodes are known by their position. The children of one are neighbours, heaviest first.
pub struct Forest<'a> {
    data: &'a Data<'a>,
    nodes: Vec<Node<'a>>,
    /// For each worker, once it has had a fork to split.
    builders: States<Option<TreeBuilder<'a>>>,
}

impl<'a> Forest<'a> {
    pub fn new(data: &'a Data<'a>) -> Forest<'a> {
        Forest { data, nodes: Vec::new(), builders: data.setup.workers.states(|| None) }
    }

    pub fn node(&self, node: usize) -> &Node<'a> {
        &self.nodes[node]
    }

    pub fn plant(&mut self, paths: Vec<Path<'a>>, order: Order) -> usize {
        self.nodes.push(Node::new(None, paths, order));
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
        let workers = self.builders.len().min(1 + paths / PATHS_PER_WORKER);
        share_out(&mut self.builders[..workers], &mut forks, |builder, (_, paths, order, children)| {
            let branches = builder
                .get_or_insert_with(|| TreeBuilder::new(functions))
                .split(std::mem::take(paths), *order);
            children.extend(branches.into_iter().map(|(frame, paths)| Node::new(Some(frame), paths, *order)));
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
        self.nodes.extend(
            chains.into_iter().map(|(_, mut path)| Node::new(path.advance(order), vec![path], order)),
        );
        self.nodes[root].children = Some(start..self.nodes.len());
    }
}

//! Finds the circles among sibling modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::modules::Modules;
use super::resolve;

/// For each module and a sibling that it uses, one place where it does.
type Edges = BTreeMap<(String, String), String>;

/// Siblings of which each leads to every other.
pub struct Circle {
    members: Vec<String>,
    edges: Edges,
}

impl fmt::Display for Circle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "a circle of {}:", self.members.join(", "))?;
        self.edges.iter().try_for_each(|((from, to), place)| writeln!(out, "  {from} -> {to} at {place}"))
    }
}

pub fn circles(modules: &Modules) -> Vec<Circle> {
    let edges = edges(modules);
    let reach: BTreeMap<&str, _> = edges.keys().map(|(from, _)| (&**from, reached(&edges, from))).collect();
    let leads = |from: &str, to: &str| reach.get(from).is_some_and(|reached| reached.contains(to));
    let mut circles = BTreeMap::<Vec<String>, Edges>::new();
    for (edge @ (from, _), place) in edges.iter().filter(|((from, to), _)| leads(to, from)) {
        let members = reach[&**from].iter().filter(|other| leads(other, from));
        let members = members.map(ToString::to_string).collect();
        circles.entry(members).or_default().insert(edge.clone(), place.clone());
    }
    circles.into_iter().map(|(members, edges)| Circle { members, edges }).collect()
}

fn edges(modules: &Modules) -> Edges {
    let mut edges = Edges::new();
    for (user, module) in modules {
        for (path, line) in &module.mentions {
            let Some(used) = resolve::module_of(modules, user, path) else { continue };
            // The paths do not part if one module holds the other.
            if let Some(level) = user.iter().zip(&used).position(|(ours, theirs)| ours != theirs) {
                let siblings = (user[..=level].join("::"), used[..=level].join("::"));
                edges.entry(siblings).or_insert_with(|| format!("{}:{line}", module.file.display()));
            }
        }
    }
    edges
}

fn reached<'a>(edges: &'a Edges, start: &'a str) -> BTreeSet<&'a str> {
    let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start]);
    while let Some(here) = unvisited.pop() {
        let next = edges.keys().filter(|(from, _)| from == here).map(|(_, to)| to.as_str());
        unvisited.extend(next.filter(|to| reached.insert(*to)));
    }
    reached
}

//! A metric as it is defined.

/// What top-down says that a slot of the pipeline went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// No instruction was ready for it.
    Frontend,
    /// There was no room for one.
    Backend,
    /// Work that was thrown away.
    Speculation,
    /// The core's other thread.
    Sibling,
    /// Useful work.
    Retiring,
}

/// A formula with its name and unit.
#[derive(Clone, Debug, Default)]
pub struct Metric {
    /// What `-M` takes.
    pub name: String,
    /// The groups that it is in, which `-M` takes too.
    pub groups: Vec<String>,
    /// What it means.
    pub description: String,
    /// As it is written.
    pub formula: String,
    /// What it is in, such as `%`.
    pub unit: String,
    /// What the formula's value is multiplied by, to be in that unit.
    pub scale: f64,
    /// On a hybrid processor, the kind of core that it is for.
    pub pmu: Option<String>,
    /// For the first level of top-down.
    pub bound: Option<Bound>,
    /// Events whose samples lie where that share arises, the best first.
    pub finders: Vec<String>,
    /// Names in the formula, each with the event, or after `#` the constant, that it stands for.
    pub(crate) aliases: Vec<(String, String)>,
}

impl Metric {
    /// Its own, and those of its groups.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.groups)
    }
}

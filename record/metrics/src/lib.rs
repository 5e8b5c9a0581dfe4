//! Metrics: figures that a formula works out from counts.
//!
//! A [`Library`] has those of this machine: a few generic ones, the first level of top-down, and those in the files of
//! the processor's maker. Binding one gives a [`Formula`], which says what to count.

mod binding;
mod constants;
mod files;
mod formula;
mod generic;
mod metric;
mod syntax;
mod topdown;

use anyhow::{Result, bail};
use perfpipe_events::catalog::{Catalog, FILES_VARIABLE, quoted, suggestion};

pub use formula::Formula;
pub use metric::{Bound, Metric};
pub use topdown::GROUP as TOP_DOWN;

/// The metrics of one machine.
#[derive(Debug)]
pub struct Library<'a> {
    catalog: &'a Catalog,
    /// Of two with one name for one PMU, only the first.
    pub metrics: Vec<Metric>,
}

impl<'a> Library<'a> {
    /// Fails if a file that the user has named cannot be read.
    pub fn new(catalog: &'a Catalog) -> Result<Library<'a>> {
        let mut metrics = Vec::from_iter(topdown::metrics(catalog).into_iter().chain(generic::metrics()));
        if std::env::var_os(FILES_VARIABLE).is_some() {
            metrics
                .extend(catalog.vendor()?.files.iter().flat_map(|(_, file)| files::metrics(file, catalog)));
        }
        let mut seen = std::collections::HashSet::new();
        metrics.retain(|metric| seen.insert((metric.name.to_ascii_lowercase(), metric.pmu.clone())));
        Ok(Library { catalog, metrics })
    }

    /// The metric or the group of metrics with this name. There is at least one.
    pub fn select(&self, name: &str) -> Result<Vec<&Metric>> {
        let is_it = |own: &String| own.eq_ignore_ascii_case(name);
        let mut found = Vec::from_iter(self.metrics.iter().filter(|metric| metric.names().any(is_it)));
        // A maker's file has top-down too, under other names.
        if name.eq_ignore_ascii_case(TOP_DOWN) && found.iter().any(|metric| metric.bound.is_some()) {
            found.retain(|metric| metric.bound.is_some());
        }
        if !found.is_empty() {
            return Ok(found);
        }
        if name.eq_ignore_ascii_case(TOP_DOWN) {
            bail!(
                "top-down needs counters that this machine does not show, as is usual in virtual machines: \
                 `perfpipe record -g` still finds where the time goes"
            );
        }
        let fix = suggestion(name, self.metrics.iter().flat_map(Metric::names)).unwrap_or_else(|| {
            format!(
                "`perfpipe list metric` shows those that are known, and {FILES_VARIABLE} adds a maker's files"
            )
        });
        bail!("unknown metric {}: {fix}", quoted(name))
    }

    /// Settles all that does not depend on counts. `counts_all_cpus` says whether the target is the whole machine.
    pub fn bind(&self, metric: &Metric, counts_all_cpus: bool) -> Result<Formula> {
        binding::bind(metric, &self.metrics, self.catalog, counts_all_cpus)
    }
}

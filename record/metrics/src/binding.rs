//! Looks up the names in a formula, and drops the branches that this machine does not take.

use anyhow::{Context, Result, bail, ensure};
use perfpipe_events::catalog::{Catalog, quoted};
use perfpipe_events::parse::{self, Choice};
use perfpipe_events::{EventSpec, Origin};

use crate::constants;
use crate::formula::{Formula, Node, operator};
use crate::metric::Metric;
use crate::syntax::{self, MOST_DEPTH, Term};

/// With the metrics that it refers to. Intel's largest have a few thousand.
const MOST_TERMS: usize = 200_000;

struct Binder<'a> {
    all: &'a [Metric],
    catalog: &'a Catalog,
    counts_all_cpus: bool,
    events: Vec<String>,
    terms: usize,
}

pub fn bind(metric: &Metric, all: &[Metric], catalog: &Catalog, counts_all_cpus: bool) -> Result<Formula> {
    let mut binder = Binder { all, catalog, counts_all_cpus, events: Vec::new(), terms: 0 };
    let root = syntax::parse(&metric.formula).and_then(|term| binder.node(&term, metric, 0));
    let root = root.with_context(|| format!("cannot work out the metric {}", quoted(&metric.name)))?;
    Ok(Formula { events: binder.events, root })
}

impl Binder<'_> {
    fn node(&mut self, term: &Term, metric: &Metric, depth: usize) -> Result<Node> {
        self.terms += 1;
        ensure!(depth <= MOST_DEPTH && self.terms <= MOST_TERMS, "it is too large, or refers to itself");
        let (function, arguments) = match term {
            Term::Number(number) => return Ok(Node::Number(*number)),
            Term::Name(name) => return self.named(name, metric, depth + 1),
            Term::Call(function, arguments) => (function.as_str(), &arguments[..]),
        };
        let mut bound = |term| self.node(term, metric, depth + 1);
        Ok(match (function, arguments) {
            ("if", [value, condition, other]) => {
                let condition = bound(condition)?;
                match condition.value(&|_| None) {
                    Some(known) => bound(if known != 0.0 { value } else { other })?,
                    None => Node::Choice(Box::new([bound(value)?, condition, bound(other)?])),
                }
            }
            ("has_event", [Term::Name(name)]) => Node::Number(self.event(name, metric).is_ok().into()),
            ("source_count", [Term::Name(name)]) => Node::Number(self.event(name, metric)?.1.len() as f64),
            (_, [first, others @ ..])
                if !others.is_empty()
                    && let Some(operator) = operator(function) =>
            {
                let first = bound(first)?;
                others.iter().try_fold(first, |left, right| {
                    anyhow::Ok(Node::Operation(operator, Box::new([left, bound(right)?])))
                })?
            }
            _ => bail!("it uses the unknown function {}", quoted(function)),
        })
    }

    fn named(&mut self, name: &str, metric: &Metric, depth: usize) -> Result<Node> {
        let (meaning, is_alias) = meaning(name, metric);
        let is_it = |other: &&Metric| !is_alias && other.name == name && other.pmu == metric.pmu;
        if let Some(other) = self.all.iter().find(is_it) {
            return self.node(&syntax::parse(&other.formula)?, other, depth);
        }
        let constant = meaning.trim_start_matches('#').to_ascii_lowercase();
        if let Some(unit) = constants::unit_of_duration(&constant) {
            let sides = [self.count("duration_time".to_owned()), Node::Number(unit)];
            return Ok(Node::Operation(|time, unit| time / unit, Box::new(sides)));
        }
        if meaning.starts_with('#') {
            let value =
                constants::value(&constant, self.catalog, metric.pmu.as_deref(), self.counts_all_cpus);
            return value
                .map(Node::Number)
                .with_context(|| format!("the constant {} is not known", quoted(&constant)));
        }
        let (event, _) = self.event(name, metric)?;
        Ok(self.count(event))
    }

    fn count(&mut self, event: String) -> Node {
        Node::Count(self.events.iter().position(|known| *known == event).unwrap_or_else(|| {
            self.events.push(event);
            self.events.len() - 1
        }))
    }

    /// How to write an event, which for a core's is on the metric's own kind of core.
    fn event(&self, name: &str, metric: &Metric) -> Result<(String, Vec<EventSpec>)> {
        let look_up =
            |text: String| anyhow::Ok((text.clone(), parse::events(self.catalog, &[Choice::Events(text)])?));
        let (text, specs) = look_up(match meaning(name, metric).0 {
            "TSC" => "msr/tsc/".to_owned(),
            "TOPDOWN.SLOTS" if look_up("slots".to_owned()).is_ok() => "slots".to_owned(),
            other => other.to_owned(),
        })?;
        let Some(pmu) = metric.pmu.as_ref().filter(|_| specs[0].counter.origin == Origin::Core) else {
            return Ok((text, specs));
        };
        look_up(match text.split_once('/') {
            Some((first, _)) if self.catalog.pmu(first).is_some() => text,
            Some((event, terms)) => format!("{pmu}/{event},{terms}"),
            None => text
                .split_once(':')
                .map_or(format!("{pmu}/{text}/"), |(event, levels)| format!("{pmu}/{event}/{levels}")),
        })
    }
}

/// Also says whether the name is an alias.
fn meaning<'a>(name: &'a str, metric: &'a Metric) -> (&'a str, bool) {
    metric.aliases.iter().find(|alias| alias.0 == name).map_or((name, false), |alias| (&alias.1, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cs` counts 6, `faults` 0, the duration is 2 s, and nothing else is counted.
    fn value(formula: &str) -> Result<Option<f64>> {
        let metric = |name: &str, formula: &str| Metric {
            name: name.into(),
            formula: formula.into(),
            ..Metric::default()
        };
        let all = [metric("it", formula), metric("twice", "2 * cs")];
        let formula = bind(&all[0], &all, &Catalog::new("/nonexistent".as_ref(), Vec::new()), false)?;
        let known = [("cs", 6.0), ("faults", 0.0), ("duration_time", 2e9)];
        Ok(formula.value(|event| known.iter().find(|it| it.0 == formula.events[event]).map(|it| it.1)))
    }

    #[test]
    fn formulas_mean_what_they_do_in_python() {
        for (formula, right) in [
            ("1 - 2 - 3 * -cs / 4e+0", Some(3.5)),
            ("twice / duration_time + .5e-1", Some(6.05)),
            ("1 if cs < 6 else 2 if ( cs > = 6 ) & 1 else 3", Some(2.0)),
            ("max(1, cs, 3) + min(1,2) + d_ratio(1, faults)", Some(7.0)),
            ("nowhere if has_event(nowhere) else cs if #core_wide < 1 else absent", Some(6.0)),
            ("cs / faults", None),
            ("max(task\\-clock, 0)", None),
        ] {
            assert_eq!(value(formula).unwrap(), right, "{formula}");
        }
    }

    #[test]
    fn a_bad_formula_is_refused() {
        let (deep, long) = ("(".repeat(100_000), "1+".repeat(100_000) + "1");
        for bad in ["", "1 +", "(1", "1 if 2", "it", "f(1)", "#nothing", "nowhere", "1 2", "()", &deep, &long]
        {
            assert!(value(bad).is_err(), "{bad}");
        }
    }
}

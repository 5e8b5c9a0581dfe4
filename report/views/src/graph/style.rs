//! How call graphs are shown: the value of `-g`.

use std::str::FromStr;

/// The shape of a call graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A tree, with shares of the whole.
    Graph,
    /// A tree, with shares of each branch's parent.
    Fractal,
    /// Whole chains, a frame on each line.
    Flat,
    /// Whole chains, one on each line.
    Folded,
}

/// Which end of a callchain the graph starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From the callers.
    Caller,
    /// From the function that was hit.
    Callee,
}

/// The figure on each branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Value {
    /// Its share.
    #[default]
    Percent,
    /// The sum of its periods.
    Period,
    /// Its number of samples.
    Count,
}

/// How call graphs are shown.
#[derive(Clone, Copy, Debug)]
pub struct GraphStyle {
    /// Their shape.
    pub mode: Mode,
    /// Which end they start from.
    pub order: Order,
    /// The figure on each branch.
    pub value: Value,
    /// The percentage below which a branch is left out.
    pub threshold: f64,
    /// The most branches to show under one node.
    pub limit: usize,
    /// The row names the frame that its graph starts with, so that is not repeated.
    pub skip_first: bool,
    /// Each line of source is a node of its own.
    pub by_line: bool,
}

/// What the user wrote, in any order. The rest has defaults that depend on other flags.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphOption {
    pub(crate) is_off: bool,
    pub(crate) by_line: bool,
    pub(crate) mode: Option<Mode>,
    pub(crate) order: Option<Order>,
    pub(crate) value: Value,
    pub(crate) threshold: Option<f64>,
    pub(crate) limit: Option<usize>,
}

impl FromStr for GraphOption {
    type Err = String;

    fn from_str(text: &str) -> Result<GraphOption, String> {
        let mut option = GraphOption::default();
        for word in
            text.split(',').map(|word| word.trim().to_ascii_lowercase()).filter(|word| !word.is_empty())
        {
            // As in perf, a word may be cut short.
            let is = |name: &str| name.starts_with(&word);
            let number = word
                .trim_end_matches('%')
                .parse::<f64>()
                .ok()
                .filter(|number| (0.0..f64::INFINITY).contains(number));
            match number {
                Some(number) if option.threshold.is_none() => option.threshold = Some(number),
                Some(number) => option.limit = Some(number as usize).filter(|&limit| limit > 0),
                None if is("graph") => option.mode = Some(Mode::Graph),
                None if is("flat") => option.mode = Some(Mode::Flat),
                None if is("fractal") => option.mode = Some(Mode::Fractal),
                None if is("folded") => option.mode = Some(Mode::Folded),
                None if is("none") => option.is_off = true,
                None if is("caller") => option.order = Some(Order::Caller),
                None if is("callee") => option.order = Some(Order::Callee),
                None if is("function") => option.by_line = false,
                None if is("srcline") => option.by_line = true,
                None if is("percent") => option.value = Value::Percent,
                None if is("period") => option.value = Value::Period,
                None if is("count") => option.value = Value::Count,
                None => {
                    return Err(format!(
                        "`{}` is not supported; use graph, fractal, flat, folded or none; a threshold and a limit; \
                         caller or callee; function or srcline; and percent, period or count",
                        word.escape_debug()
                    ));
                }
            }
        }
        Ok(option)
    }
}

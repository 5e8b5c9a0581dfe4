//! Reads call stacks. Each comes out as the command and then its functions, outermost first.

use crate::Counts;

/// Lines of `comm;root;leaf weight`.
pub fn parse_folded(text: &str) -> Counts<Vec<String>> {
    let parse = |line: &str| {
        let (stack, weight) = line.rsplit_once(' ')?;
        Some((stack.split(';').map(str::to_owned).collect(), weight.parse().ok()?))
    };
    text.lines()
        .map(|line| parse(line).unwrap_or_else(|| panic!("this is no folded stack: {line}")))
        .collect()
}

/// The text of `script -F comm,ip,sym` for a recording with callchains. Each sample counts once.
pub fn parse_script_stacks(text: &str) -> Counts<Vec<String>> {
    let stack = |sample: &str| {
        let mut lines = sample.lines().map(str::trim).filter(|line| !line.is_empty());
        let comm = lines.next()?;
        let functions = lines.rev().map(|frame| frame.split_once(' ').map_or("", |(_address, name)| name));
        Some(([comm].into_iter().chain(functions).map(str::to_owned).collect(), 1))
    };
    text.split("\n\n").filter_map(stack).collect()
}

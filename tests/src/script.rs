//! Reads the text of `script`, and call stacks. Each stack comes out as the command and then its functions,
//! outermost first.

use crate::Counts;

/// The records in any text of `script`, in order. Each is a list of lines, and each line a list of words.
pub fn parse_script(text: &str) -> Vec<Vec<Vec<String>>> {
    let mut records: Vec<Vec<Vec<String>>> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let words = line.split_whitespace().map(str::to_owned).collect();
        match records.last_mut() {
            Some(record) if line.starts_with('\t') => record.push(words),
            _ => records.push(vec![words]),
        }
    }
    records
}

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

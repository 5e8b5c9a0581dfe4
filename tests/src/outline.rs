//! Reads any text of `report --stdio`: tables, hierarchies and call graphs in every style.

use crate::Counts;

/// Gives each line as its words, after those of all the lines that it hangs from. That keeps every figure
/// and the shape of each tree, and forgets spacing, drawing and the order of ties.
pub fn parse_outline(text: &str) -> Counts<Vec<String>> {
    let mut paths = Vec::new();
    let mut path: Vec<String> = Vec::new();
    // For each line in `path` that has a figure: its column, and how many words come before it.
    let mut levels: Vec<(usize, usize)> = Vec::new();
    for line in text.lines() {
        if let Some((_, period)) = line.split_once("# Event count (approx.): ") {
            (path, levels) = (vec![period.to_owned()], Vec::new());
        }
        let content = line.trim_start_matches([' ', '|', '-']);
        if content.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(column) = column_of_figure(line, content) {
            while let Some((_, words_before)) = levels.pop_if(|(outer, _)| *outer >= column) {
                path.truncate(words_before);
            }
            levels.push((column, path.len()));
        }
        // perf 6.1 marks the `[...]` of a fractal as inlined.
        let content = content.replace("%--", "% ").replace("[...] (inlined)", "[...]");
        path.extend(content.split([' ', ';']).filter(|word| !word.is_empty()).map(str::to_owned));
        paths.push((path.clone(), 1));
    }
    paths.into_iter().collect()
}

fn column_of_figure(line: &str, content: &str) -> Option<usize> {
    let (number, rest) = content.split_once('%')?;
    number.parse::<f64>().ok()?;
    let start = line.len() - content.len();
    Some(match start {
        // Folded chains start at the margin, although they hang from a row.
        0 => usize::MAX,
        _ if rest.starts_with("--") => start,
        // That of a flat chain stands alone, flush left.
        _ if rest.trim().is_empty() => start,
        // The figures of rows are flush right.
        _ => start + number.len(),
    })
}

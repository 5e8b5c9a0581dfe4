//! Reduces a program's output to what it means, so that two programs' outputs can be compared.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

/// Statements and their weights. Order and spacing are no part of an answer.
#[derive(Debug, Default)]
pub struct Answer(BTreeMap<String, u64>);

impl FromIterator<(String, u64)> for Answer {
    fn from_iter<I: IntoIterator<Item = (String, u64)>>(statements: I) -> Answer {
        let mut answer = Answer::default();
        for (statement, weight) in statements {
            *answer.0.entry(statement).or_default() += weight;
        }
        answer
    }
}

impl Answer {
    /// Lines that each count once.
    pub fn of_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Answer {
        lines.map(|line| (single_spaced(line), 1)).collect()
    }

    /// The rows of a `--stdio` table, and under each row the lines of its call graph, by percentage.
    pub fn of_table(text: &str) -> Answer {
        let mut row = String::new();
        let lines = text.lines().map(|line| line.trim_start_matches([' ', '|']));
        let statements = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
            let percent =
                line.trim_start_matches('-').split_once('%').and_then(|(n, _)| n.parse::<f64>().ok());
            let weight = 1 + (100.0 * percent.unwrap_or(0.0)).round() as u64;
            if percent.is_some() && !line.starts_with('-') {
                row = single_spaced(line);
                (row.clone(), weight)
            } else {
                (format!("{row} / {}", line.trim_end()), weight)
            }
        });
        statements.collect()
    }

    /// Folded stacks. Each tool has its own way to write a frame without a symbol.
    pub fn of_folded(text: &str) -> Result<Answer> {
        let statement = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap_or((line, ""));
            let is_nameless = |frame: &str| frame.starts_with('[') || frame.starts_with("0x");
            let frames = stack.split(';').map(|frame| if is_nameless(frame) { "?" } else { frame });
            Ok((frames.collect::<Vec<_>>().join(";"), weight.parse()?))
        };
        text.lines().map(statement).collect()
    }

    /// Fails if the answers differ in more than `tolerance`, a share of their weight.
    pub fn expect(&self, right: &Answer, tolerance: f64) -> Result<()> {
        ensure!(!right.0.is_empty(), "the peer's answer is empty, so nothing can be compared");
        let weight = |answer: &Answer, statement| answer.0.get(statement).copied().unwrap_or(0);
        let statements = right.0.keys().chain(self.0.keys().filter(|ours| !right.0.contains_key(*ours)));
        let mut differences: Vec<_> = statements
            .map(|statement| (weight(self, statement), weight(right, statement), statement))
            .filter(|(ours, theirs, _)| ours != theirs)
            .collect();
        let different: u64 = differences.iter().map(|(ours, theirs, _)| ours.abs_diff(*theirs)).sum();
        let share = different as f64 / self.0.values().chain(right.0.values()).sum::<u64>() as f64;
        differences.sort_by_key(|(ours, theirs, _)| std::cmp::Reverse(ours.abs_diff(*theirs)));
        let worst = differences
            .iter()
            .take(10)
            .map(|(ours, theirs, what)| format!("\n  {ours} for {theirs}: {what}"));
        ensure!(
            share <= tolerance,
            "the answers differ in {:.3}% of their weight; perfpipe has{}",
            100.0 * share,
            worst.collect::<String>()
        );
        Ok(())
    }
}

fn single_spaced(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::Answer;

    const TABLE: &str = "# Children  Self\n 90.00%  10.00%  app  [.] main\n   |\n   |--50.00%--parse\n   |   lex\n    \
                         --30.00%--print\n\n 50.00%  50.00%  app  [.] lex\n";

    fn agrees(changed: &str) -> bool {
        Answer::of_table(changed).expect(&Answer::of_table(TABLE), 0.0).is_ok()
    }

    #[test]
    fn spacing_and_comments_are_no_part_of_a_table() {
        assert!(agrees(&TABLE.replace("  ", "    ").replace("Children", "Other")));
    }

    #[test]
    fn any_changed_figure_or_name_in_a_table_or_its_graphs_is_noticed() {
        for (from, to) in [("10.00", "10.01"), ("main", "mane"), ("30.00", "31.00"), ("|   lex", "|")] {
            assert!(!agrees(&TABLE.replace(from, to)), "{from} became {to}");
        }
    }

    #[test]
    fn two_empty_answers_do_not_agree() {
        assert!(Answer::of_table("").expect(&Answer::of_table("# nothing"), 1.0).is_err());
    }

    #[test]
    fn folded_stacks_may_differ_by_the_tolerance_and_no_more() {
        let right = Answer::of_folded("a;[unknown];b 60\na;[libc.so.6];b 39\na;c 1").unwrap();
        let ours = Answer::of_folded("a;0x1234;b 99\na;d 1").unwrap();
        assert!(ours.expect(&right, 0.01).is_ok());
        assert!(ours.expect(&right, 0.009).unwrap_err().to_string().contains("0 for 1: a;c"));
    }
}

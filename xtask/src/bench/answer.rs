//! Reduces a program's output to what it means, so that two programs' outputs can be compared.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::BufRead;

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

    /// The samples of each row of a `--stdio -n` table.
    pub fn of_samples(table: &str) -> Answer {
        table.lines().filter_map(TableRow::parse).map(|row| (row.name, row.samples)).collect()
    }

    /// Those of each command and binary.
    pub fn of_binaries(table: &str) -> Answer {
        table.lines().filter_map(TableRow::parse).map(|row| (row.place, row.samples)).collect()
    }

    /// The first percentage of each row of that table, and of each line of the row's call graph.
    pub fn of_shares(table: &str) -> Answer {
        let mut name = String::new();
        let lines = table.lines().map(|line| line.trim_start_matches([' ', '|']));
        let statements = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
            if let Some(row) = TableRow::parse(line) {
                name = row.name;
                // perf has a row for each address of a nameless caller in each process, and most round to 0.
                return (name.clone(), if name.ends_with(" ?") { 0 } else { row.share });
            }
            let line = line.trim_matches([' ', '-']);
            let branch =
                line.split_once("--").and_then(|(share, function)| Some((hundredths(share)?, function)));
            let (weight, function) = branch.unwrap_or((1, line));
            (format!("{name} / {}", common_name(function)), weight)
        });
        statements.collect()
    }

    pub fn of_folded(text: &str) -> Result<Answer> {
        let statement = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap_or((line, ""));
            Ok((stack.split(';').map(common_name).collect::<Vec<_>>().join(";"), weight.parse()?))
        };
        text.lines().map(statement).collect()
    }

    /// Each sample of `script`'s text counts once: its first line, and a digest of its frames.
    pub fn of_script(text: impl BufRead) -> Result<Answer> {
        let (mut samples, mut heading, mut frames) = (Vec::new(), String::new(), DefaultHasher::new());
        for line in text.lines() {
            let line = line?;
            if line.is_empty() {
                samples.push((format!("{heading} {:016x}", std::mem::take(&mut frames).finish()), 1));
            } else if let Some(frame) = line.strip_prefix('\t') {
                let (address, rest) = frame.trim().split_once(' ').unwrap_or_default();
                let (place, binary) = rest.rsplit_once(" (").unwrap_or_default();
                let function = place.split_once("+0x").map_or(place, |(function, _offset)| function);
                (address, if common_name(function) == "?" { "?" } else { place }, binary).hash(&mut frames);
            } else {
                heading = single_spaced(&line);
            }
        }
        Ok(samples.into_iter().collect())
    }

    /// Fails if the answers differ in more than `tolerance`, a share of their weight.
    pub fn expect(&self, right: &Answer, tolerance: f64) -> Result<()> {
        ensure!(
            right.0.values().any(|&weight| weight > 0),
            "the peer's answer is empty, so nothing can be compared"
        );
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

struct TableRow {
    /// In hundredths of a percent.
    share: u64,
    samples: u64,
    /// The command and the binary.
    place: String,
    name: String,
}

impl TableRow {
    /// Leaves out `[.]` and `[k]`: perf gives a caller without a symbol the mark of the sample's leaf.
    fn parse(line: &str) -> Option<TableRow> {
        let mut words = line.split_whitespace();
        let share = hundredths(words.next()?)?;
        let samples = words.find(|word| !word.ends_with('%'))?.parse().ok()?;
        let keys = words.collect::<Vec<_>>().join(" ");
        let (place, function) = keys.split_once(" [.] ").or_else(|| keys.split_once(" [k] "))?;
        let (command, binary) = place.rsplit_once(' ').unwrap_or(("", place));
        // perf may cut a command to the width of the column's heading.
        let place = format!("{} {binary}", format!("{command:.7}").trim_end());
        Some(TableRow { share, samples, name: format!("{place} {}", common_name(function)), place })
    }
}

fn hundredths(percentage: &str) -> Option<u64> {
    percentage.strip_suffix('%')?.replace('.', "").parse().ok()
}

/// One spelling for the names on which the tools differ by design.
fn common_name(function: &str) -> &str {
    let is_nameless = function.starts_with(['[', '0']) || function.contains("@0x");
    // perf 6.1 gives PLT stubs to `_init` or to nothing, and names the vDSO only from its build-id cache.
    let perf_cannot_name =
        function.ends_with("@plt") || function == "_init" || function.starts_with("__vdso_");
    match function {
        _ if is_nameless || perf_cannot_name => "?",
        // The loader's `_start` ends in a call, so perf takes its return address for the next function.
        "_dl_start_user" => "_start",
        _ => function,
    }
}

fn single_spaced(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::Answer;

    const TABLE: &str = "\
# Children  Self  Samples
  90.00%  10.00%  7  app  app  [.] main
    |
    |--50.00%--parse
    |          lex
     --30.00%--print

  50.00%  50.00%  35  app  app  [.] 0x1040
";

    fn agrees(changed: &str) -> bool {
        let readers = [Answer::of_samples, Answer::of_shares];
        readers.iter().all(|read| read(changed).expect(&read(TABLE), 0.0).is_ok())
    }

    #[test]
    fn spacing_comments_and_names_for_stubs_are_no_part_of_a_table() {
        assert!(agrees(
            &TABLE.replace("  ", "    ").replace("Children", "Other").replace("0x1040", "puts@plt")
        ));
    }

    #[test]
    fn a_changed_figure_or_name_in_a_table_or_its_graphs_is_noticed() {
        for (from, to) in
            [("35", "36"), ("90.00", "90.01"), ("main", "mane"), ("30.00", "31.00"), ("lex", "")]
        {
            assert!(!agrees(&TABLE.replace(from, to)), "{from} became {to}");
        }
    }

    #[test]
    fn every_field_of_a_script_counts_and_its_spacing_does_not() {
        const SCRIPT: &str = "app 7 1.5: 250 cpu-clock:\n\t 1040 lex+0x4 (/app)\n\t 1100 main+0x9 (/app)\n\n";
        let read = |text: &str| Answer::of_script(text.as_bytes()).unwrap();
        let agrees = |from, to| read(&SCRIPT.replace(from, to)).expect(&read(SCRIPT), 0.0).is_ok();
        assert!(agrees("app 7", "  app   7"));
        for (from, to) in [("1.5", "1.6"), ("1040", "1041"), ("main", "mane"), ("0x9", "0x8"), ("/app", "/a")]
        {
            assert!(!agrees(from, to), "{from} became {to}");
        }
    }

    #[test]
    fn two_empty_answers_do_not_agree() {
        assert!(Answer::of_shares("").expect(&Answer::of_shares("# nothing"), 1.0).is_err());
    }

    #[test]
    fn folded_stacks_may_differ_by_the_tolerance_and_no_more() {
        let right = Answer::of_folded("a;[unknown];b 60\na;[libc.so.6];b 39\na;c 1").unwrap();
        let ours = Answer::of_folded("a;0x1234;b 99\na;d 1").unwrap();
        assert!(ours.expect(&right, 0.01).is_ok());
        assert!(ours.expect(&right, 0.009).unwrap_err().to_string().contains("0 for 1: a;c"));
    }
}

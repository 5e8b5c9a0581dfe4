//! Before 3.11, a code object has only its own name. Its source shows the classes and functions around it.

const COMPOUND_STATEMENTS: [&str; 10] =
    ["if", "elif", "else", "for", "while", "try", "except", "finally", "with", "async"];
/// Decorators and their arguments lie between a function's first line and its name.
const MOST_LINES_BEFORE_NAME: usize = 50;

/// `None` if the source does not have that function there.
pub fn qualified(name: &str, source: &str, first_line: u32) -> Option<String> {
    let lines = Vec::from_iter(source.lines());
    let (before, rest) = lines.split_at_checked(first_line.checked_sub(1)? as usize)?;
    let is_there = |line: &&str| definition(line).is_some_and(|(defined, _)| defined == name);
    if name == "<module>"
        || !(name.starts_with('<') || rest.iter().take(MOST_LINES_BEFORE_NAME).any(is_there))
    {
        return None;
    }
    let (mut depth, mut qualified) = (indentation(rest.first()?), name.to_owned());
    let mut is_in_text = false;
    for line in before.iter().rev() {
        // Going upward, this is the state at the start of the line.
        is_in_text ^= (line.matches("\"\"\"").count() + line.matches("'''").count()) % 2 == 1;
        let is_compound = || {
            line.split([' ', '\t', ':'])
                .find(|word| !word.is_empty())
                .is_some_and(|word| COMPOUND_STATEMENTS.contains(&word))
        };
        match definition(line) {
            _ if is_in_text || indentation(line) >= depth => continue,
            Some((outer, true)) => qualified = format!("{outer}.{qualified}"),
            Some((outer, false)) => qualified = format!("{outer}.<locals>.{qualified}"),
            None if is_compound() && line.trim_end().ends_with(':') => {}
            None => continue,
        }
        depth = indentation(line);
    }
    Some(qualified)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The name that a line defines, and whether it is a class.
fn definition(line: &str) -> Option<(&str, bool)> {
    let (keyword, rest) = line.trim_start().trim_start_matches("async ").split_once(' ')?;
    let name = rest.split_once(['(', ':']).filter(|_| ["def", "class"].contains(&keyword))?.0.trim();
    name.chars().all(|letter| letter.is_alphanumeric() || letter == '_').then_some((name, keyword == "class"))
}

#[test]
fn a_name_gains_the_classes_and_functions_around_it() {
    let source = "class Cart:\r\n  def add(\r\n    self,\r\n  ):\r\n    def check(): pass\r\n\r\n  @cached\r\n  async def sum(self):\r\n    \
                  return (x for x in self)\r\nif fast:\r\n  def free(): pass";
    let found = [("check", 5), ("sum", 7), ("<genexpr>", 9), ("free", 11), ("gone", 5)]
        .map(|(name, line)| qualified(name, source, line));
    let right = [
        Some("Cart.add.<locals>.check"),
        Some("Cart.sum"),
        Some("Cart.sum.<locals>.<genexpr>"),
        Some("free"),
        None,
    ];
    assert_eq!(found.each_ref().map(Option::as_deref), right);
    let quoted = "def outer():\n  text = '''\nclass Fake:\n'''\n  def inner(): pass";
    assert_eq!(qualified("inner", quoted, 5).as_deref(), Some("outer.<locals>.inner"));
}

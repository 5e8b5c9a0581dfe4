//! The part of a long name that a person looks for.

/// Longest first, so that `<<=` is not taken for `<`.
const OPERATORS: [&str; 39] = [
    "<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++", "--", "->",
    "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "~",
    "!", "=", ",",
];
/// What compilers append to the copies and parts of a function, after a dot.
const CLONES: [&str; 6] = ["cold", "part", "isra", "constprop", "llvm", "lto_priv"];
/// Types nest in the types that a method is of. Deeper ones add nothing to a name.
const MOST_NESTING: u32 = 4;

/// A function with its class or module, and any lambdas in it, but without generic arguments.
pub fn brief(name: &str) -> String {
    let brief = if name.contains("::") || (name.ends_with('>') && !name.starts_with('<')) {
        of_path(name, 2, 0)
    } else {
        of_dotted(name)
    };
    if brief.is_empty() { name.to_owned() } else { brief }
}

/// The whole path of a C++ or Rust function, without generic arguments. `<app::Table<K> as Index>::get` is
/// `app::Table::get`.
pub fn without_generics(name: &str) -> String {
    of_path(name, usize::MAX, 0)
}

/// The last `wanted` parts of a path of C++ or Rust.
fn of_path(path: &str, wanted: usize, nesting: u32) -> String {
    let mut parts: Vec<String> = Vec::new();
    for (number, part) in split(path, "::").into_iter().enumerate() {
        // A whole path names the module that an `impl` is in, and no type of another.
        let is_whole = wanted == usize::MAX;
        let is_type =
            if part.starts_with("<impl ") { !is_whole } else { number == 0 && part.starts_with('<') };
        let plain = if is_type {
            of_type(part, if is_whole { wanted } else { 1 }, nesting)
        } else {
            without_brackets(part)
        };
        let is_call_of_lambda = plain == "operator()" && parts.last().is_some_and(|last| is_lambda(last));
        let is_repeated = is_lambda(&plain) && parts.last() == Some(&plain);
        parts.extend((!plain.is_empty() && !is_call_of_lambda && !is_repeated).then_some(plain));
    }
    let mut named = (0..parts.len()).rev().filter(|&at| !is_lambda(&parts[at]));
    parts[named.nth(wanted - 1).unwrap_or(0)..].join("::")
}

fn is_lambda(part: &str) -> bool {
    part.starts_with(['{', '$'])
}

/// Of Rust's `<Type as Trait>` and `<impl Trait for Type>`, the type says more, unless it is a mere parameter.
fn of_type(part: &str, wanted: usize, nesting: u32) -> String {
    let inner = part.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let Some(inner) = inner.filter(|_| nesting < MOST_NESTING) else { return String::new() };
    let sides = match inner.strip_prefix("impl ") {
        Some(inner) => split(inner, " for ").into_iter().rev().collect(),
        None => split(inner, " as "),
    };
    let names =
        sides.into_iter().map(|side| of_path(side.trim_start_matches(['&', '*']), wanted, nesting + 1));
    names.into_iter().find(|name| name.len() > 1).unwrap_or_default()
}

/// Keeps braces, which mark a lambda, and the last word, which follows any return type.
fn without_brackets(part: &str) -> String {
    if let Some(rest) = part.strip_prefix("operator ") {
        let array = if rest.contains("[]") { "[]" } else { "" };
        return format!("operator {}{array}", without_brackets(split(rest, "::").pop().unwrap_or_default()));
    }
    // Generic arguments may follow a lambda's braces.
    let closing = tokens(part).find(|token| part.starts_with('{') && (token.text, token.depth) == ("}", 1));
    let part = closing.map_or(part, |brace| &part[..=brace.at]);
    let outside =
        tokens(part).filter(|token| token.depth == u32::from(part.starts_with('{')) || token.text == "}");
    let plain: String =
        part.starts_with('{').then_some("{").into_iter().chain(outside.map(|it| it.text)).collect();
    if part.starts_with("{{") {
        return part.to_owned();
    }
    let plain = if part.starts_with('{') { plain } else { plain.replace('}', "") };
    plain.split(' ').rfind(|word| !["", "const", "&", "&&"].contains(word)).unwrap_or_default().to_owned()
}

/// At each `separator` that is in no brackets. The type that an operator converts to is part of its name.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for Token { at, .. } in tokens(text).filter(|token| token.depth == 0) {
        if at >= start && text[at..].starts_with(separator) && !text[start..].starts_with("operator ") {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

/// A word, another character, or the name of an operator. A bracket counts as inside its pair, and an opening one as deeper still.
struct Token<'a> {
    text: &'a str,
    at: usize,
    depth: u32,
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut at, mut depth) = (0, 0_u32);
    std::iter::from_fn(move || {
        let (start, rest) = (at, &text[at..]);
        let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let symbol = rest.strip_prefix("operator").filter(|_| !text[..at].ends_with(is_in_word));
        let symbol = symbol.and_then(|symbol| OPERATORS.iter().find(|known| symbol.starts_with(**known)));
        at += match symbol {
            Some(symbol) => "operator".len() + symbol.len(),
            None if rest.starts_with("->") => 2,
            None => {
                let word =
                    rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
                if word > 0 { word } else { rest.chars().next()?.len_utf8() }
            }
        };
        let (text, before) = (&text[start..at], depth);
        match text {
            "<" | "(" | "[" | "{" => depth += 1,
            ">" | ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(Token { text, at: start, depth: if depth > before { u32::MAX } else { before } })
    })
}

/// For Go, Java and Python. It is empty for any other name.
fn of_dotted(name: &str) -> String {
    // Rust's older mangling has dots too.
    let is_mangled =
        name.strip_prefix("_ZN").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
    if is_mangled || !name.contains(['.', '/']) || name.contains(".llvm.") {
        return String::new();
    }
    let plain: String = split(name, "/").pop().unwrap_or_default().to_owned();
    let parts = Vec::from_iter(split(&plain, ".").into_iter().filter(|part| *part != "<locals>"));
    let is_suffix =
        |part: &&str| CLONES.contains(part) || part.starts_with(|first: char| first.is_ascii_digit());
    if name.contains([' ', '@']) || name.starts_with('[') || parts.iter().any(is_suffix) {
        return String::new();
    }
    parts[parts.len().saturating_sub(2)..].join(".")
}

#[cfg(test)]
mod tests {
    use super::{brief, without_generics};

    #[test]
    fn the_whole_path_of_a_method_has_that_of_its_type() {
        assert_eq!(without_generics("<app::Table<K> as core::ops::Index<K>>::get::<u8>"), "app::Table::get");
        assert_eq!(without_generics("app::ext::<impl app::db::Table>::scan"), "app::ext::scan");
        assert_eq!(without_generics("db::Table<std::pair<int, int>>::insert"), "db::Table::insert");
    }

    #[test]
    fn the_class_and_the_function_stay() {
        for (name, expected) in [
            ("std::vector<int, std::allocator<int> >::push_back", "vector::push_back"),
            ("std::map<K, V>::operator[]", "map::operator[]"),
            ("_Runner.run.<locals>.inner", "run.inner"),
            ("_ZN11$LT$a..B$GT$1fE", "_ZN11$LT$a..B$GT$1fE"),
            ("a::b::Row::operator<", "Row::operator<"),
            ("std::operator<< <char, std::char_traits<char> >", "std::operator<<"),
            ("a::Ptr<b::C>::operator->", "Ptr::operator->"),
            ("a::Name::operator std::basic_string<char, a::b>", "Name::operator basic_string"),
            ("a::Pool::operator new[]", "Pool::operator new[]"),
            ("a::sort<b::Row::operator<(int)::X>", "a::sort"),
            (
                "app::Server::run(int) const::{lambda(std::vector<int>&)#2}::operator()",
                "Server::run::{lambda#2}",
            ),
            ("app::Server::run::$_0::operator()<int>", "Server::run::$_0"),
            ("app::Server::name[abi:cxx11]", "Server::name"),
            ("(anonymous namespace)::run", "run"),
            ("max<a::b::C>", "max"),
            ("a::b::grow<int>@plt", "b::grow@plt"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "Vec::drop"),
            ("<&T as core::fmt::Debug>::fmt", "Debug::fmt"),
            ("core::iter::range::<impl core::iter::Iterator for core::ops::Range<A>>::next", "Range::next"),
            ("app::net::Server::run::{{closure}}::{{closure}}", "Server::run::{{closure}}"),
            ("app::net::run::<u8>::{closure#0}", "net::run::{closure#0}"),
            ("find::{closure#3}<a::B<c::{closure_env#0}<u8>>, ()>", "find::{closure#3}"),
            ("a::call::<fn() -> b::C>", "a::call"),
            ("example.org/team/store/index.(*Tree).Walk", "(*Tree).Walk"),
            ("java.util.concurrent.ThreadPoolExecutor.runWorker", "ThreadPoolExecutor.runWorker"),
            ("Parser.parse.<locals>.inner", "parse.inner"),
        ] {
            assert_eq!(brief(name), expected, "{name}");
        }
    }

    #[test]
    fn other_names_stay_whole() {
        let nested = "<".repeat(100_000) + "a::b";
        for name in
            ["main", "::", "", "parse.isra.0", "libc.so.6@0x1f0", "<module>", "JS:*f /a/b.js:1:2", &nested]
        {
            assert_eq!(brief(name), name);
        }
    }
}

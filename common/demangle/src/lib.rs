//! Turns Rust and C++ symbols into the names that perf shows: no hash, parameters or return type.

mod brief;

use std::borrow::Cow;
use std::fmt::{self, Write};

pub use brief::{brief, without_generics};
use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};

/// Back-references let a short symbol stand for an enormous name. Such a one stays mangled.
const MAX_NAME: usize = 1 << 16;
/// Deep enough for expression templates, and shallow enough for a worker's stack.
const MAX_NESTING: u32 = 256;

/// The readable form of `symbol`, or `symbol` itself if it is not mangled or cannot be understood.
pub fn demangle(symbol: &[u8]) -> Cow<'_, [u8]> {
    if !symbol.starts_with(b"_Z") && !symbol.starts_with(b"_R") {
        return Cow::Borrowed(symbol);
    }
    // A symbol version, or `@plt`, is no part of the mangling.
    let (mangled, suffix) = symbol.split_at(memchr::memchr(b'@', symbol).unwrap_or(symbol.len()));
    match rust(mangled).or_else(|| cpp(mangled)) {
        Some(name) if suffix == b"@plt" => Cow::Owned([name.as_bytes(), suffix].concat()),
        Some(name) => Cow::Owned(name.into_bytes()),
        None => Cow::Borrowed(symbol),
    }
}

/// Whether a symbol is of C++, and so may be one of several overloads.
pub fn is_cpp(symbol: &[u8]) -> bool {
    // Rust's older scheme borrows C++'s, and is told apart by the hash that ends the path.
    let has_hash = || {
        let hash = memchr::memmem::rfind(symbol, b"17h").and_then(|at| symbol.get(at + 3..at + 20));
        hash.is_some_and(|hash| hash[16] == b'E' && hash[..16].iter().all(u8::is_ascii_hexdigit))
    };
    symbol.starts_with(b"_Z") && !has_hash()
}

/// What follows the name in the declaration of a C++ function, such as `(int) const`.
pub fn parameters(symbol: &[u8]) -> Option<String> {
    let mangled = symbol.split(|&byte| byte == b'@').next()?;
    let whole = cpp_with(mangled, DemangleOptions::new())?;
    let mut depth = 0;
    let opens_list = |&(_, character): &(usize, char)| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        character == '(' && depth == 0
    };
    whole.char_indices().rev().find(opens_list).map(|(start, _)| whole[start..].to_owned())
}

fn rust(mangled: &[u8]) -> Option<String> {
    if is_cpp(mangled) {
        return None;
    }
    let mut name = Bounded::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(str::from_utf8(mangled).ok()?).ok()?).ok()?;
    Some(name.0)
}

fn cpp(mangled: &[u8]) -> Option<String> {
    cpp_with(mangled, DemangleOptions::new().no_params())
}

fn cpp_with(mangled: &[u8], options: DemangleOptions) -> Option<String> {
    // What follows the name is a clone's suffix, such as `.cold` or `.isra.0`.
    let mangled = &mangled[..memchr::memchr(b'.', mangled).unwrap_or(mangled.len())];
    let symbol =
        BorrowedSymbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(MAX_NESTING))
            .ok()?;
    let options = options.no_return_type().recursion_limit(MAX_NESTING);
    let mut name = Bounded::default();
    symbol.structured_demangle(&mut name, &options).ok()?;
    Some(with_literal_suffixes(name.0))
}

/// Spells a template's integer arguments as perf and the GNU tools do: `1u` for `(unsigned int)1`.
fn with_literal_suffixes(name: String) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];
    if !name.contains('(') {
        return name;
    }
    let (mut spelled, mut rest) = (String::with_capacity(name.len()), name.as_str());
    while let Some(start) = rest.find('(') {
        spelled.push_str(&rest[..start]);
        rest = &rest[start..];
        let literal = SUFFIXES.iter().find_map(|&(cast, suffix)| {
            let value = rest.strip_prefix(cast)?;
            let after = value.trim_start_matches('-').trim_start_matches(|c: char| c.is_ascii_digit());
            let number = &value[..value.len() - after.len()];
            number.ends_with(|c: char| c.is_ascii_digit()).then_some((number, suffix, after))
        });
        let (text, suffix, after) = literal.unwrap_or(("(", "", &rest[1..]));
        spelled.extend([text, suffix]);
        rest = after;
    }
    spelled + rest
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

#[cfg(test)]
mod tests {
    fn demangle(symbol: &str) -> String {
        String::from_utf8(super::demangle(symbol.as_bytes()).into_owned()).unwrap()
    }

    #[test]
    fn cpp_names_lose_parameters_and_clone_suffixes() {
        assert_eq!(demangle("_ZN2ns3Box4openEPKci"), "ns::Box::open");
        assert_eq!(demangle("_Z3maxIiET_S0_S0_.isra.0"), "max<int>");
        assert_eq!(demangle("_ZN12_GLOBAL__N_14workEv"), "(anonymous namespace)::work");
        assert_eq!(demangle("_Znwm@plt"), "operator new@plt");
    }

    #[test]
    fn integer_arguments_have_suffixes() {
        assert_eq!(demangle("_Z1fILj1ELm20ELln3ELs4EEvv"), "f<1u, 20ul, -3l, (short)4>");
    }

    #[test]
    fn rust_names_lose_their_hash_in_both_schemes() {
        assert_eq!(demangle("_ZN3app5parse17h0123456789abcdefE.llvm.42"), "app::parse");
        assert_eq!(demangle("_RNvCs1234_3app5parse"), "app::parse");
    }

    #[test]
    fn short_c_names_are_not_taken_for_types() {
        assert_eq!(demangle("a"), "a");
        assert_eq!(demangle("_Zzz"), "_Zzz");
    }

    #[test]
    fn a_name_nested_without_end_stays_mangled() {
        let cpp = format!("_Z1fI{}i{}Evv", "1AI".repeat(50_000), "E".repeat(50_000));
        let checked = std::thread::Builder::new().stack_size(8 << 20).spawn(move || demangle(&cpp) == cpp);
        assert!(checked.unwrap().join().unwrap());
    }
}

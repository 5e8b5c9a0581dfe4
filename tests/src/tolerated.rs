//! Every way in which perfpipe's answers may differ from perf's, each with a name and a reason.
//! A comparison applies the ones that it names to both sides.

use crate::Counts;

const NAMELESS: &str = "(nameless)";

/// Rewrites a name so that the difference no longer shows.
pub type Difference = fn(&str) -> &str;

/// Code without a symbol is shown as an address or as `[unknown]`, and which address, one in the file or
/// one in memory, depends on perf's version.
pub fn nameless_code(name: &str) -> &str {
    let is_address = name.starts_with("0x") || name == "0000000000000000";
    if is_address || name == "[unknown]" { NAMELESS } else { name }
}

/// perfpipe decodes each stub into `name@plt`. perf 6.1 guesses by position, and gives the stubs that it
/// misses to `_init` or to no symbol.
pub fn plt_stubs(name: &str) -> &str {
    if name.ends_with("@plt") || name == "_init" { NAMELESS } else { name }
}

/// perf names the vDSO's functions only from the copy in its build-id cache, which tests do not fill.
pub fn uncached_vdso(name: &str) -> &str {
    if name.starts_with("__vdso_") { NAMELESS } else { name }
}

/// Rewrites every part of every key.
pub fn apart_from(differences: &[Difference], counts: &Counts<Vec<String>>) -> Counts<Vec<String>> {
    let rewrite = |name: &String| differences.iter().fold(name.as_str(), |name, hide| hide(name)).to_owned();
    counts.regroup(|key| Some(key.iter().map(rewrite).collect()))
}

/// Asserts that two answers are equal, apart from how they name code that perf has no symbol for.
#[track_caller]
pub fn assert_same_symbols(found: &Counts<Vec<String>>, right: &Counts<Vec<String>>) {
    let [found, right] =
        [found, right].map(|counts| apart_from(&[nameless_code, plt_stubs, uncached_vdso], counts));
    found.assert_equals(&right);
}

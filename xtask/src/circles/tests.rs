//! Small crates with and without circles.

use std::fs;
use std::path::Path;

fn circles(files: &[(&str, &str)]) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    super::circles_of(root.path(), Path::new("lib.rs")).unwrap()
}

/// Whether `a` with this code forms a circle with `b`, which uses it.
fn closes_a_circle(root: &str, a: &str) -> bool {
    let root = format!("mod a; mod b {{ use crate::a::A; pub struct B; pub fn make() {{}} }} {root}");
    !circles(&[("lib.rs", &root), ("a.rs", a)]).is_empty()
}

#[test]
fn a_circle_is_named_with_a_place_for_each_edge() {
    let found = circles(&[
        ("lib.rs", "mod a; mod b; mod c; mod outside { use crate::a::A; }"),
        ("a.rs", "mod inner; pub struct A;"),
        ("a/inner.rs", "\nuse crate::{\n    b::B,\n};"),
        ("b/mod.rs", "pub struct B;\nfn f() { crate::c::g() }"),
        ("c.rs", "use super::a::A; pub fn g() {}"),
    ]);
    let expected = "In the crate of lib.rs, a circle of a, b, c:
  a -> b at a/inner.rs:3
  b -> c at b/mod.rs:2
  c -> a at c.rs:1
";
    assert_eq!(found, [expected]);
}

#[test]
fn siblings_are_judged_at_each_level() {
    let found = circles(&[("lib.rs", "mod p { mod x { use super::y::Y; } mod y { use crate::p::x::X; } }")]);
    assert!(matches!(&found[..], [only] if only.contains("a circle of p::x, p::y:")), "{found:?}");
}

#[test]
fn each_way_to_mention_a_sibling_counts() {
    for (root, a) in [
        ("pub use b::B;", "use super::B;"),
        ("use b::B as Other;", "fn f(_: crate::Other) {}"),
        ("pub use b::*;", "use crate::make;"),
        ("use b::B;", "use super::*; fn f(_: Vec<B>) {}"),
        ("", "use crate::b::{self};"),
        ("", "use crate::b::*;"),
        ("", "fn f() { use crate::b::B; }"),
        ("", "fn f() { println!(\"{}\", crate::b::make()); }"),
        ("", "struct A { #[arg(value_parser = crate::b::make)] field: u8 }"),
        ("", "#[cfg(test)] use std::fs; #[cfg(not(test))] use crate::b::B;"),
    ] {
        assert!(closes_a_circle(root, a), "{root} {a}");
    }
}

#[test]
fn parents_tests_comments_and_other_crates_do_not_count() {
    for (root, a) in [
        ("use a::A; struct Shared(b::B);", "use super::Shared;"),
        ("use other::b::B;", "use super::B;"),
        ("use b::B;", "use super::*; fn f(b: u8) -> u8 { b }"),
        ("", "use other::b; fn f() { b::make() }"),
        ("", "/// See [`crate::b::B`].\npub struct A;"),
        ("", "#[cfg(test)] mod tests; #[cfg(test)] use crate::b::B; #[test] fn t() { crate::b::make() }"),
        ("", "impl A { #[cfg(test)] fn f(_: crate::b::B) {} }"),
    ] {
        assert!(!closes_a_circle(root, a), "{root} {a}");
    }
}

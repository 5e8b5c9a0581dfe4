//! The output appears whole or not at all, and no input is harmed.

use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::parts::Part;
use crate::workshop::Workshop;

fn shop() -> Workshop {
    Workshop::with(&[Part::clock(1).samples(1..2000), Part::description()])
}

#[test]
fn only_the_output_is_added_and_it_is_private() {
    let shop = shop();
    let before = shop.contents();
    shop.merge("cat b | merge -o out a -");
    let mut after = shop.contents();
    after.remove(&shop.path("out"));
    assert!(after == before);
    assert_eq!(shop.path("out").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_failure_or_a_kill_while_writing_leaves_the_older_output() {
    let shop = shop();
    shop.merge("merge -o out b");
    shop.assert_refuses("trap '' XFSZ; ulimit -f 8; merge -o out a b", "cannot write out");
    shop.assert_refuses("merge -o /dev/full a b", "cannot write /dev/full");

    let before = shop.contents();
    let status = shop.command("ulimit -c 0; ulimit -f 8; merge -o out a b").status().unwrap();
    assert_eq!(status.code(), None);
    assert!(shop.contents() == before);
}

#[test]
fn a_part_can_be_replaced_by_the_whole_but_not_written_into() {
    let shop = shop();
    symlink("a", shop.path("link")).unwrap();
    shop.assert_refuses("merge -o - a b >>a", "written while it is read");
    shop.assert_refuses("merge -o link a b", "written while it is read");
    assert_eq!(shop.merge("cp a out; merge -o out out b").kinds.len(), 2000);
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = shop().command("merge -o - a b").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

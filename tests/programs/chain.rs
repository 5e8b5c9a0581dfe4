//! The call chain of chain.c. With `--cfg bare` it is an object that needs only the C library.
#![cfg_attr(bare, no_main)]

use std::ffi::c_long;
use std::hint::black_box;

unsafe extern "C" {
    safe fn clock() -> c_long;
}

#[inline(always)]
#[rustfmt::skip]
fn inlined_leaf() {
    let mut turn = 0;
    while turn < 300_000 { turn = black_box(turn + 1) } // The hot line.
}

#[inline(never)]
fn inner() -> i32 {
    inlined_leaf();
    black_box(1)
}

#[inline(always)]
fn inlined_middle() -> i32 {
    inner() + 1
}

#[inline(never)]
fn outer() -> i32 {
    inlined_middle() + 1
}

#[inline(never)]
fn main() {
    let end = clock() + 15_000;
    while clock() < end {
        black_box(outer());
    }
}

#[cfg(bare)]
#[unsafe(export_name = "main")]
extern "C" fn c_main() -> i32 {
    main();
    0
}

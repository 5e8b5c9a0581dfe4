//! Functions whose names need demangling.

use std::hint::black_box;

/// A fixed amount of work, so that a loaded machine gives as many samples.
#[inline(always)]
fn spin(mut state: u64) {
    let mut turns = black_box(20_000_000);
    while turns > 0 {
        state = (state ^ state >> 7).wrapping_mul(0x2545_f491_4f6c_dd1d);
        turns -= 1;
    }
    black_box(state);
}

mod shapes {
    pub struct Circle;

    pub trait Draw {
        fn draw(&self);
    }

    impl Draw for Circle {
        #[inline(never)]
        fn draw(&self) {
            super::spin(1);
        }
    }

    #[inline(never)]
    pub fn measure() {
        super::spin(2);
    }
}

fn main() {
    shapes::Draw::draw(&shapes::Circle);
    shapes::measure();
}

//! The colours of boxes, which the page and the picture share. Dark text reads well on all of them.

use perfpipe_profile::diff::STANDARD_ERRORS;
use perfpipe_profile::off_cpu::{OFF_CPU_MODULE, PREEMPTED};
use serde::Serialize;

use super::names::Function;

pub const USER: [&str; 8] =
    ["#f9b256", "#f7a05b", "#fbc55e", "#f4906a", "#fad46e", "#f6ab74", "#f0bc4c", "#f39a4e"];
pub const KERNEL: [&str; 4] = ["#7ccbc0", "#8fd3b4", "#74c2cc", "#9ad8cc"];
pub const WAITING: &str = "#9db8f0";
const WAITING_FOR_CPU: &str = "#cfa8e8";

/// How a change is coloured. Red and blue stay apart in every common form of colour blindness.
#[derive(Serialize)]
pub struct Scale {
    /// The changes, in percentage points, at which the next stronger colour begins.
    pub steps: [f64; 2],
    pub grew: [&'static str; 3],
    pub shrank: [&'static str; 3],
    /// A change of fewer standard errors than this is sampling noise.
    pub noise: f64,
}

pub const SCALE: Scale = Scale {
    steps: [1.0, 5.0],
    grew: ["#fbd0bd", "#f5a184", "#ec7160"],
    shrank: ["#c9e0f3", "#94c2e6", "#5ba0d9"],
    noise: STANDARD_ERRORS,
};

/// It follows from the name, so a function looks the same in every graph.
pub fn colour(function: &Function) -> &'static str {
    if function.binary == OFF_CPU_MODULE {
        return if function.name == PREEMPTED { WAITING_FOR_CPU } else { WAITING };
    }
    let hash =
        function.name.bytes().fold(0_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x9e37_79b1));
    let colours: &[&str] = if function.is_kernel { &KERNEL } else { &USER };
    colours[(hash >> 24) as usize % colours.len()]
}

pub fn colour_of_change(points: f64) -> &'static str {
    let strength = SCALE.steps.iter().filter(|step| points.abs() >= **step).count();
    if points > 0.0 { SCALE.grew[strength] } else { SCALE.shrank[strength] }
}

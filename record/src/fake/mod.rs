//! Stand-ins for the kernel, for sysfs and for CoreSight's hardware.

mod coresight;
mod kernel;
mod machine;

pub use coresight::Moment;
pub use kernel::{DEFINED_PROBE, FakeEvent, FakeHandle, FakeKernel};
pub use machine::Machine;

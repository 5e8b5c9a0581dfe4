//! Asks the kernel whether it has an event.

use perfpipe_common::abi::AttrFlags;
use perfpipe_common::{Cpu, EventAttr, Tid};

use crate::catalog::Catalog;
use crate::kernel::{Kernel, Scope, Site};
use crate::parse::{self, Choice};
use crate::refusal::is_denial;
use crate::spec::{EventSpec, Origin};

/// Opens the event on this thread, and never enables it.
pub fn is_offered(kernel: &impl Kernel, catalog: &Catalog, name: &str) -> bool {
    let any_cpu = kernel.online_cpus().ok().and_then(|cpus| cpus.first().copied()).unwrap_or(Cpu(0));
    let opens = |EventSpec { counter, .. }: &EventSpec| {
        let flags = AttrFlags::DISABLED | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        let attr =
            EventAttr { kind: counter.kind, config: counter.configs[0], flags, ..EventAttr::default() };
        let cpu = counter.cpus.iter().flatten().next().copied().unwrap_or(any_cpu);
        match kernel.open(&attr, &Site { scope: Scope::Thread(Tid(0)), cpu, leader: None, probe: None }) {
            Ok(_) => true,
            // A kernel that will not tell still has its software events.
            Err(error) => is_denial(error.raw_os_error().unwrap_or(0)) && counter.origin == Origin::Software,
        }
    };
    parse::events(catalog, &[Choice::Events(name.to_owned())])
        .is_ok_and(|specs| specs.iter().any(|spec| spec.time().is_some() || opens(spec)))
}

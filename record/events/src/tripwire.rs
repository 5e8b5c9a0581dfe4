//! A hardware breakpoint that tells whether a thread has written to a word.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use perf_event_open_sys::bindings::HW_BREAKPOINT_W;
use perf_event_open_sys::ioctls;
use perfpipe_common::abi::{AttrFlags, event_type};
use perfpipe_common::{EventAttr, Tid, VirtAddr};

use crate::kernel::{ANY_CPU, Descriptor, Kernel, Linux, Scope, Site, check};

/// Every processor can watch this many bytes, and a return address has no fewer.
const LENGTH: u64 = 4;

/// It turns itself off at the first write, so it costs the thread one trap at most.
#[derive(Debug)]
pub struct Tripwire(Descriptor);

impl Tripwire {
    /// Starts watching. It fails if the thread is gone, or has no debug register left.
    pub fn set(tid: Tid, address: VirtAddr) -> io::Result<Tripwire> {
        use AttrFlags as F;
        let attr = EventAttr {
            kind: event_type::BREAKPOINT,
            bp_type: HW_BREAKPOINT_W,
            config1: address.0,
            config2: LENGTH,
            sample_period: 1,
            flags: F::DISABLED | F::EXCLUDE_KERNEL | F::EXCLUDE_HV,
            ..EventAttr::default()
        };
        let event = Linux
            .open(&attr, &Site { scope: Scope::Thread(tid), cpu: ANY_CPU, leader: None, probe: None })?;
        // SAFETY: this request takes no pointer. It enables the event for so many samples.
        check(unsafe { ioctls::REFRESH(event.0.as_raw_fd(), 1) })?;
        Ok(Tripwire(event))
    }

    /// Whether the thread has not written to the word.
    pub fn is_intact(&self) -> bool {
        let mut count = [0; 8];
        (&self.0.0).read_exact(&mut count).is_ok() && count == [0; 8]
    }
}

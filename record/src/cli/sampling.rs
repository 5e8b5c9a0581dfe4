//! The flags for which events to sample, and what each sample holds.

use anyhow::Result;
use clap::Args;

use super::values;
use crate::events::{CallGraph, EventSpec, Rate, Request, Side};

#[derive(Args, Debug)]
pub struct SamplingArgs {
    /// Events to sample; add :u for user space only, or :k for the kernel [default: cycles, else cpu-clock]
    #[arg(short, long, value_name = "EVENT,...", help_heading = "How to sample")]
    event: Vec<String>,
    /// Samples a second, or `max` [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "How to sample")]
    freq: Option<Rate>,
    /// Fail, instead of slowing down, if the kernel's limit is below the frequency
    #[arg(long, help_heading = "How to sample")]
    strict_freq: bool,
    /// Take a sample every N events
    #[arg(short, long, value_name = "N", value_parser = values::period, conflicts_with = "freq")]
    #[arg(help_heading = "How to sample")]
    count: Option<Rate>,
    /// Record call chains, by frame pointers
    #[arg(short = 'g', help_heading = "How to sample")]
    call_chains: bool,
    /// Record call chains: fp[,DEPTH] is -g; dwarf[,SIZE] copies SIZE bytes of stack (8192), and needs no frame pointers
    #[arg(long, value_name = "METHOD", value_parser = values::call_graph, help_heading = "How to sample")]
    call_graph: Option<CallGraph>,
    /// Leave the kernel's frames out of call chains
    #[arg(long, conflicts_with = "kernel_callchains", help_heading = "How to sample")]
    user_callchains: bool,
    /// Leave user space's frames out of call chains
    #[arg(long, help_heading = "How to sample")]
    kernel_callchains: bool,
    /// Take times from this clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = values::clock, help_heading = "How to sample")]
    clockid: Option<libc::clockid_t>,
    /// The size of each CPU's ring of samples, in pages or with B, K, M or G [default: 1M, more with dwarf, or what fits]
    #[arg(short, long, value_name = "SIZE", value_parser = values::ring_size, help_heading = "How to sample")]
    mmap_pages: Option<usize>,
}

impl SamplingArgs {
    pub fn into_request(self) -> Result<Request> {
        let mut events = Vec::new();
        for list in &self.event {
            events.extend(EventSpec::parse_list(list)?);
        }
        if events.is_empty() {
            events.push(EventSpec::best_available());
        }
        let only =
            self.user_callchains.then_some(Side::User).or(self.kernel_callchains.then_some(Side::Kernel));
        let call_graph = self.call_graph.or(self.call_chains.then(CallGraph::default));
        Ok(Request {
            events,
            rate: self.count.or(self.freq).unwrap_or(Rate::Default),
            strict_frequency: self.strict_freq,
            call_graph: call_graph.map(|call_graph| CallGraph { only, ..call_graph }),
            clock: self.clockid,
            ring_size: self.mmap_pages,
            starts_off: false,
            overwrite: false,
        })
    }
}

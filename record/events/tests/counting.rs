//! Real software events, counted on this thread.

use std::hint::black_box;

use perfpipe_common::{EventIndex, Tid};
use perfpipe_events::catalog::Catalog;
use perfpipe_events::parse::{self, Choice};
use perfpipe_events::{Linux, Selection, Target, open_counters};

/// The allocator takes so much straight from the kernel, so each page of it faults.
const FRESH_BYTES: usize = 64 << 20;

#[test]
fn a_group_counts_only_while_it_is_on() {
    let choices = [Choice::Events("{task-clock,page-faults}".to_owned())];
    let specs = parse::events(&Catalog::of_this_machine(), &choices).unwrap();
    let target = Target::Threads(vec![Tid(rustix::thread::gettid().as_raw_pid())]);
    let events =
        open_counters(&Linux, &mut Selection::new(&Linux, specs, &target).unwrap(), |_| true).unwrap();
    let total =
        |index| events.read(|event| event == EventIndex(index)).iter().map(|it| it.count.value).sum::<u64>();
    let work = || drop(black_box(vec![1_u8; FRESH_BYTES]));

    work();
    assert_eq!([total(0), total(1)], [0, 0]);

    events.switch(true, |_| true).unwrap();
    work();
    events.switch(false, |_| true).unwrap();
    let [nanoseconds, faults] = [total(0), total(1)];
    assert!(nanoseconds > 0 && faults > 0, "{nanoseconds} ns, {faults} faults");
    let all = events.read(|_| true);
    assert_eq!(all.len(), events.descriptor_count());
    assert!(
        all.iter().any(|it| it.count.running > 0)
            && all.iter().all(|it| it.count.running <= it.count.enabled)
    );

    work();
    assert_eq!([total(0), total(1)], [nanoseconds, faults]);
}

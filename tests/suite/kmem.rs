//! `kmem` beside perf on the guest's recordings, and on a program of this machine.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use perfpipe_tests::{Scratch, Tool, guest, needs, tolerated};
use serde_json::Value;

/// The figures that depend on the order of events.
#[derive(Debug, Default, PartialEq)]
struct Pairs {
    bytes_freed: u64,
    ping_pongs: u64,
    pages_freed: u64,
}

impl Pairs {
    /// From lines of `perf script -F cpu,time,event,trace`. perf pairs an address that is freed again with its
    /// last allocation once more, although it was given out in between by one that the recording lacks.
    fn replay<'a>(lines: impl Iterator<Item = &'a str>, pairs_twice: bool) -> Pairs {
        let (mut pairs, mut objects, mut pages) = (Pairs::default(), HashMap::new(), HashSet::new());
        for line in lines {
            let cpu = line.split_whitespace().next();
            match (field(line, "ptr"), field(line, "bytes_alloc"), field(line, "pfn")) {
                (Some(object), Some(size), _) => {
                    _ = objects.insert(object, (cpu, size.parse::<u64>().unwrap()))
                }
                (Some(object), None, _) => {
                    let Some((owner, size)) = objects.remove(object) else { continue };
                    pairs.bytes_freed += size;
                    pairs.ping_pongs += u64::from(owner != cpu);
                    objects.extend(pairs_twice.then_some((object, (None, size))));
                }
                (_, _, Some(page)) if line.contains("mm_page_alloc") => _ = pages.insert(page),
                (_, _, page) => pairs.pages_freed += u64::from(page.is_some_and(|page| pages.remove(page))),
            }
        }
        pairs
    }

    fn shown(slab: &str, pages: &str) -> Pairs {
        Pairs {
            bytes_freed: figure(slab, "Total bytes freed"),
            ping_pongs: rows(slab, "Callsite").iter().map(|row| row[4].parse::<u64>().unwrap()).sum(),
            pages_freed: figure(pages, "Total alloc+freed requests"),
        }
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn line<'a>(text: &'a str, start: &str) -> &'a str {
    text.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("no {start} in {text}"))
}

fn figure(text: &str, label: &str) -> u64 {
    line(text, label).split_once(':').unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The cells of the table whose heading starts so.
fn rows<'a>(text: &'a str, heading: &str) -> Vec<Vec<&'a str>> {
    let body = text.lines().skip_while(|line| !line.trim_start().starts_with(heading)).skip(2);
    body.take_while(|line| line.starts_with(' '))
        .map(|row| row.split(" | ").map(str::trim).collect())
        .collect()
}

fn assert_same_slab(ours: &str, theirs: &str) {
    for heading in ["Callsite", "Alloc Ptr"] {
        let [ours, theirs] = [ours, theirs].map(|text| {
            rows(text, heading).into_iter().map(|row| [&row[..4], &row[5..]].concat()).collect::<Vec<_>>()
        });
        assert!(!ours.is_empty());
        assert_eq!(ours, theirs);
    }
    for label in ["Total bytes requested", "Total bytes allocated", "Total bytes wasted", "Internal"] {
        assert_eq!(line(ours, label), line(theirs, label));
    }
    // perf takes the CPUs' nodes from the machine that it runs on.
    assert_eq!(line(ours, "Cross").split('/').nth(1), line(theirs, "Cross").split('/').nth(1));
}

fn assert_same_pages(ours: &str, theirs: &str) {
    let legend = |text: &str| -> Vec<String> {
        let entries = text.lines().filter_map(|line| line.strip_prefix("# ")?.split_once(": "));
        entries.map(|(value, names)| format!("{value} {}", names.rsplit(' ').next().unwrap())).collect()
    };
    assert_eq!(legend(ours), legend(theirs));
    // perf stops at wrappers of the allocator, so its rows are sums of ours.
    let sums = |text, rename: tolerated::Difference| {
        let mut sums = BTreeMap::<_, u64>::new();
        for row in rows(text, "Total alloc (KB)") {
            *sums.entry((row[2], rename(row[3]))).or_default() += row[0].parse::<u64>().unwrap();
        }
        sums
    };
    assert_eq!(sums(ours, |name| name), sums(theirs, tolerated::swapped_migrate_types));
    let by_page = |text| rows(text, "PFN").into_iter().map(|row| row[..4].to_vec()).collect::<BTreeSet<_>>();
    assert_eq!(by_page(ours), by_page(theirs));
    for label in ["Total allocation requests", "Total free requests", "Total allocation failures"] {
        assert_eq!(line(ours, label), line(theirs, label));
    }
}

fn assert_agreement(scratch: &Scratch, perf: &Tool, symbols: &str) {
    let both = |flags: &str| {
        let arguments = format!("kmem {flags} --caller --alloc stat");
        [scratch.perfpipe(&arguments).args(symbols).text(), scratch.tool(perf, &arguments).text()]
    };
    let ([our_slab, their_slab], [our_pages, their_pages]) = (both("--slab --raw-ip"), both("--page"));
    assert_same_slab(&our_slab, &their_slab);
    assert_same_pages(&our_pages, &their_pages);

    let events = scratch.tool(perf, "script --ns -G -F cpu,time,event,trace").args(symbols).text();
    let mut in_order: Vec<_> = events.lines().collect();
    in_order.sort_by_key(|line| line.split_whitespace().nth(1)?.replace(['.', ':'], "").parse::<u64>().ok());
    assert_eq!(Pairs::shown(&our_slab, &our_pages), Pairs::replay(in_order.into_iter(), false));
    assert_eq!(Pairs::shown(&their_slab, &their_pages), Pairs::replay(events.lines(), true));

    let allocations = events.lines().filter(|line| line.contains("bytes_alloc="));
    let sites: BTreeSet<_> =
        allocations.map(|line| field(line, "call_site").unwrap().replace("+0x", "+")).collect();
    let named = scratch.perfpipe("kmem --caller stat").args(symbols).text();
    let named: BTreeSet<_> = rows(&named, "Callsite").iter().map(|row| row[0].to_owned()).collect();
    // perf's script leaves the call sites in modules as addresses.
    assert!(
        sites.iter().filter(|site| site.contains('+')).all(|site| named.contains(site)),
        "{sites:?} {named:?}"
    );
}

/// Each of the program's threads touches four new pages in each round.
fn assert_page_faults(scratch: &Scratch, symbols: &str, rounds: u64) {
    let report = scratch.perfpipe("kmem --page --caller --format json stat").args(symbols).text();
    let report: Value = serde_json::from_str(&report).unwrap();
    let callers = report["page"]["callers"].as_array().unwrap();
    let name = |row: &Value| row["callsite"]["function"].as_str().unwrap_or_default().to_owned();
    let is_allocator = |name: &str| name.contains("alloc_pages") || name.contains("alloc_folio_noprof");
    assert!(!callers.iter().any(|row| is_allocator(&name(row))), "{report}");
    let faults = callers.iter().filter(|row| !name(row).is_empty() && row["migrate_type"] == "movable");
    assert!(faults.map(|row| row["hits"].as_u64().unwrap()).sum::<u64>() >= rounds * 4 * 4, "{report}");
}

#[test]
fn the_figures_of_the_guest_are_those_of_perf() {
    for profiler in ["perf", "perfpipe"] {
        let Some((perf, scratch)) = Tool::new_perf().zip(guest::kernel_recording(profiler, "kmem")) else {
            return;
        };
        assert_agreement(&scratch, &perf, "--kallsyms kallsyms");
        assert_page_faults(&scratch, "--kallsyms kallsyms", 40);
        assert!(scratch.perf("kmem stat").text().contains("Total bytes requested"));
    }
}

#[test]
fn the_pages_that_a_program_touches_come_from_its_faults() {
    let (Some(with_tracefs), scratch) = (needs::tracefs(), Scratch::new()) else { return };
    if !needs::kernel_samples() {
        return;
    }
    scratch.build("busy_kernel.c");
    // The preset would record the whole machine.
    let record = "record -g -c 1 -e kmem:mm_page_alloc,kmem:mm_page_free ./busy_kernel 10";
    scratch.job(with_tracefs, "").arg(Tool::perfpipe().path()).args(record).succeeds();
    assert_page_faults(&scratch, "", 10);
}

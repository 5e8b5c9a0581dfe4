//! `record --heap` on programs that know how much they allocate.

use perfpipe_tests::{Counts, Known, Scratch, Tool, parse_folded};

const EVENTS: [&str; 3] = ["heap-allocated", "heap-peak", "heap-leaked"];

fn stacks(scratch: &Scratch, event: &str) -> Counts<Vec<String>> {
    parse_folded(&scratch.perfpipe("report --format folded --event").arg(event).text())
}

fn bytes_under(stacks: &Counts<Vec<String>>, function: &str) -> u64 {
    stacks.regroup(|stack| stack.iter().any(|name| name.ends_with(function)).then_some(())).total()
}

#[track_caller]
fn assert_near(found: u64, right: u64, what: &str) {
    assert!(found.abs_diff(right) <= right / 20, "{what}: {found} bytes instead of {right}");
}

#[test]
fn each_site_has_its_bytes_in_all_at_the_peak_and_leaked() {
    let scratch = Scratch::new();
    scratch.build_as("allocations", "allocations.c", "-fomit-frame-pointer");
    let truth = scratch.perfpipe("record --heap ./allocations 3").text();
    for (column, event) in EVENTS.into_iter().enumerate() {
        let stacks = stacks(&scratch, event);
        for words in truth.lines().map(|line| Vec::from_iter(line.split(' '))) {
            let right = words[column + 1].parse().unwrap();
            assert_near(bytes_under(&stacks, words[0]), right, &format!("{event} of {}", words[0]));
        }
        assert_eq!(bytes_under(&stacks, "[cut stack]"), 0);
    }
    let leaks = scratch.perfpipe("report -q --no-children -g none -s sym --event heap-leaked").text();
    assert!(leaks.lines().next().is_some_and(|first| first.ends_with("] leak")), "{leaks}");
    for perf in [Some(Tool::perf()), Tool::new_perf()].into_iter().flatten() {
        let events = scratch.tool(&perf, "evlist").text();
        assert!(EVENTS.iter().all(|event| events.contains(event)), "{events}");
        assert!(scratch.tool(&perf, "report --stdio -g none -s sym").text().contains("sometimes"));
    }

    scratch.perfpipe("report -o heap.pb.gz").succeeds();
    let strings = scratch.job("gzip", "-dc heap.pb.gz").text();
    assert!(strings.contains("heap-leaked") && strings.contains("bytes"));
    scratch.perfpipe("record --heap -o more.data ./allocations 6").succeeds();
    let change = scratch.perfpipe("diff --event heap-allocated perf.data more.data").text();
    assert!(change.lines().any(|line| line.contains("varied") && line.contains('+')), "{change}");
}

#[test]
fn the_sampler_is_not_loaded_from_another_users_folder() {
    if !perfpipe_tests::needs::root() {
        return;
    }
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path(".debug")).unwrap();
    std::os::unix::fs::chown(scratch.path(".debug"), Some(1234), None).unwrap();
    let record = scratch.perfpipe("record --heap true").run();
    assert!(record.stderr.contains("cannot install the sampler of --heap"), "{record}");
}

#[test]
fn rust_is_seen() {
    let scratch = Scratch::new();
    scratch.build("hoard.rs");
    scratch.perfpipe("record --heap ./hoard").succeeds();
    assert_near(bytes_under(&stacks(&scratch, "heap-allocated"), "hoard::churn"), 200_000_000, "churn");
    assert_near(bytes_under(&stacks(&scratch, "heap-leaked"), "hoard::forget"), 30_000_000, "forget");
}

#[test]
fn python_has_its_own_functions_also_for_small_objects() {
    let source = "def hoard():\n    kept = [None] * 200_000\n    for at in range(200_000):\n        kept[at] = b'x' * (367 + at % 2)\n    return kept\nhoard()\n";
    for python in Known::all(".py") {
        let scratch = Scratch::new();
        scratch.write("hoard.py", source);
        scratch.perfpipe("record --heap").arg(&python.runtime).arg("hoard.py").succeeds();
        assert_near(bytes_under(&stacks(&scratch, "heap-peak"), "hoard"), 200_000 * (8 + 400), "hoard");
    }
}

#[test]
fn an_allocator_that_cannot_be_seen_is_named_now_and_in_every_report() {
    let scratch = Scratch::new();
    scratch.build_as("allocations", "allocations.c", "-static");
    let said = scratch.perfpipe("record --heap ./allocations").succeeds().stderr;
    assert!(said.contains("static"), "{said}");
    assert!(scratch.perfpipe("report").run().stderr.contains("static"));
}

#[test]
fn one_block_that_grew_fails_the_gate() {
    let scratch = Scratch::new();
    for (name, size) in [("perf.data.old", "8M"), ("perf.data", "12M")] {
        scratch
            .perfpipe(&format!("record --heap -o {name} dd if=/dev/null of=/dev/null bs={size}"))
            .succeeds();
    }
    assert_eq!(scratch.perfpipe("diff --event heap-peak --fail-above 20").run().status.code(), Some(1));
}

#[test]
fn forked_workers_and_neighbours_behind_new_have_their_own_leaks() {
    let scratch = Scratch::new();
    scratch.build_as("workers", "workers.cc", "-fno-pie -no-pie");
    let run = scratch.perfpipe("record --heap ./workers").succeeds();
    assert!(!run.stderr.contains("cannot be seen"), "{}", run.stderr);
    let (leaks, right) = (stacks(&scratch, "heap-leaked"), run.text().trim().parse::<u64>().unwrap());
    for site in ["in_worker", "by_new"] {
        assert!(
            bytes_under(&leaks, site).abs_diff(right) < right / 4,
            "{site}: {}",
            bytes_under(&leaks, site)
        );
    }
}

/// Before glibc 2.34, most programs lack `dlsym`. A sampler that asks for another name finds none here either.
#[test]
fn a_thread_gets_the_stack_that_it_asks_for_with_or_without_dlsym() {
    let scratch = Scratch::new();
    scratch.build("stack_sizes.c");
    let mut sampler = perfpipe_heap::SAMPLER.to_vec();
    let name = sampler.windows(6).position(|bytes| bytes == b"dlsym\0").unwrap();
    for function in ["dlsym", "nosym"] {
        sampler[name..][..function.len()].copy_from_slice(function.as_bytes());
        std::fs::write(scratch.path("sampler.so"), &sampler).unwrap();
        let sizes = scratch.job(scratch.path("stack_sizes"), "1048576 100").env("LD_PRELOAD", "./sampler.so");
        // The sampler takes 16 KiB for itself, and a size that is too small changes nothing.
        let size = (1 << 20) + (16 << 10);
        assert_eq!(sizes.text(), format!("0 {size}\n{} {size}\n", libc::EINVAL), "{function}");
    }
}

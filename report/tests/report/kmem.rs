//! `kmem stat` on made-up allocations.

use perfpipe_common::{ByteOrder, FeatureId};
use serde_json::{Value, json};

use crate::scene::KERNEL;
use crate::tracing::Value::Number;
use crate::tracing::{Declaration, Traced};

const KMALLOC: &str = "kmem:kmalloc";
const KMALLOC_NODE: &str = "kmem:kmalloc_node";
const KFREE: &str = "kmem:kfree";
const PAGE_ALLOC: &str = "kmem:mm_page_alloc";
const PAGE_FREE: &str = "kmem:mm_page_free";
/// No kernel gives the flags these values.
const GFP_FORMAT: &str = r#""order=%d gfp_flags=%s", REC->order, (REC->gfp_flags) ? __print_flags(REC->gfp_flags, "|", {(unsigned long)((gfp_t)(1UL << 0) | (gfp_t)0x2u), "GFP_KERNEL"}, {(unsigned long)4, "__GFP_ZERO"}, {8, "__GFP_NOVEL"}) : "none""#;

const SLAB: [Declaration; 3] = [
    (KMALLOC, "unsigned long call_site; const void * ptr; size_t bytes_req; size_t bytes_alloc", "\"\""),
    (
        KMALLOC_NODE,
        "unsigned long call_site; const void * ptr; size_t bytes_req; size_t bytes_alloc; int node",
        "\"\"",
    ),
    (KFREE, "unsigned long call_site; const void * ptr", "\"\""),
];
const PAGES: [Declaration; 2] = [
    (
        PAGE_ALLOC,
        "unsigned long pfn; unsigned int order; unsigned long gfp_flags; int migratetype",
        GFP_FORMAT,
    ),
    (PAGE_FREE, "unsigned long pfn; unsigned int order", "\"\""),
];
const OLD_PAGES: [Declaration; 2] = [
    (PAGE_ALLOC, "struct page * page; unsigned int order; gfp_t gfp_flags; int migratetype", GFP_FORMAT),
    (PAGE_FREE, "struct page * page; unsigned int order", "\"\""),
];

const FUNCTIONS: [&str; 6] = [
    "_text",
    "__alloc_frozen_pages_noprof",
    "vma_alloc_folio_noprof",
    "do_fault",
    "pipe_write",
    "get_free_pages",
];
const FAULT: u64 = KERNEL + 0x310;
const PIPE: u64 = KERNEL + 0x42a;
const FROM_FAULT: &[u64] = &[KERNEL + 0x110, KERNEL + 0x210, FAULT, PIPE];
const FROM_PIPE: &[u64] = &[KERNEL + 0x110, KERNEL + 0x510, PIPE];

struct Memory(Traced);

impl Memory {
    fn new(order: ByteOrder, formats: &[Declaration]) -> Memory {
        let traced = Traced::new(order, formats);
        let lines = (KERNEL..).step_by(0x100).zip(FUNCTIONS).map(|(at, name)| format!("{at:x} T {name}\n"));
        std::fs::write(traced.scene.path("kallsyms"), lines.collect::<String>()).unwrap();
        Memory(traced)
    }

    /// Events are a second apart, and the first comes at 2 seconds.
    fn fire(&mut self, cpu: u32, name: &str, values: &[i64], stack: &[u64]) -> &mut Self {
        let values: Vec<_> = values.iter().copied().map(Number).collect();
        let time = self.0.scene.time + 1_000_000_000;
        self.0.at(time, cpu).fire(name, 7, &values, stack);
        self
    }

    fn kmalloc(&mut self, cpu: u32, site: u64, object: i64, requested: i64, allocated: i64) -> &mut Self {
        self.fire(cpu, KMALLOC, &[site as i64, object, requested, allocated], &[])
    }

    fn kfree(&mut self, cpu: u32, object: i64) -> &mut Self {
        self.fire(cpu, KFREE, &[0, object], &[])
    }

    fn text(&self, flags: &str) -> String {
        self.0.scene.show(&format!("kmem {flags}"))
    }

    /// The rows of all tables, without their padding.
    fn rows(&self, flags: &str) -> Vec<String> {
        let text = self.text(flags);
        let rows = text.lines().filter(|line| line.contains(" | ") && !line.contains("| Hit"));
        rows.map(|row| row.split(" | ").map(str::trim).collect::<Vec<_>>().join(" ")).collect()
    }

    fn json(&self, flags: &str) -> Value {
        serde_json::from_str(&self.text(&format!("stat --format json {flags}"))).unwrap()
    }

    fn refusal(&self, arguments: &str) -> String {
        let output = self.0.scene.save().run(arguments);
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn slab(order: ByteOrder) -> Memory {
    let mut memory = Memory::new(order, &SLAB);
    memory
        .kmalloc(0, FAULT, 0x1000, 24, 32)
        .kfree(1, 0x1000)
        .kmalloc(0, FAULT, 0x1000, 24, 32)
        .kfree(0, 0x1000);
    memory.kmalloc(0, PIPE, 0x2000, 1000, 1024).kmalloc(0, FAULT, 0x3000, 12, 16);
    memory
}

#[test]
fn slab_objects_add_up_by_call_site_and_by_address() {
    let expected = "\
 do_fault+10                        |        80/26    |        60/20    |        3 |         1 | 25.000%
 pipe_write+2a                      |      1024/1024  |      1000/1000  |        1 |         0 |  2.344%
---------------------------------------------------------------------------------------------------------

SUMMARY (SLAB allocator)
========================
Total bytes requested: 1060
Total bytes allocated: 1104
Total bytes freed:     64
Net total bytes allocated: 1040
Total bytes wasted on internal fragmentation: 44
Internal fragmentation: 3.985507%
Cross CPU allocations: 0/4
";
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let memory = slab(order);
        let text = memory.text("--caller stat");
        assert!(text.ends_with(expected), "{text}");
        assert_eq!(memory.text("stat --caller -i pipe.data -j 3"), text);
    }
    let memory = slab(ByteOrder::NATIVE);
    let (reused, large) = ("0x1000 64/32 48/24 2 1 25.000%", "0x2000 1024/1024 1000/1000 1 0 2.344%");
    let small = "0x3000 16/16 12/12 1 0 25.000%";
    assert_eq!(memory.rows("stat --alloc"), [reused, small, large]);
    assert_eq!(memory.rows("stat --alloc --live"), [small, large]);
    assert_eq!(memory.rows("stat --caller --live")[0], "do_fault+10 16/16 12/12 1 0 25.000%");
    assert_eq!(
        memory.rows("stat --caller --raw-ip --time 4,5"),
        ["0xffffffff81000310 32/32 24/24 1 0 25.000%"]
    );
}

#[test]
fn sort_and_line_mean_the_table_that_was_named_last() {
    let memory = slab(ByteOrder::NATIVE);
    let firsts = |flags| {
        let rows = memory.rows(flags);
        rows.iter().map(|row| row.split(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        firsts("--caller -s bytes -l 1 stat --alloc -s ptr"),
        "pipe_write+2a ... 0x3000 0x2000 0x1000"
    );
    assert_eq!(firsts("--caller --alloc -l 1 stat"), "do_fault+10 pipe_write+2a 0x1000 ...");
    assert_eq!(firsts("-l 1 -s bytes,hit --caller --alloc stat"), "pipe_write+2a ... 0x2000 ...");
}

#[test]
fn a_free_counts_once_and_only_with_its_allocation() {
    let mut memory = Memory::new(ByteOrder::NATIVE, &SLAB);
    memory.kmalloc(0, FAULT, 0x1000, 8, 8).kfree(0, 0x1000).kfree(1, 0x1000).kfree(0, 0x9000);
    memory.kmalloc(0, FAULT, 0, 64, 64).kfree(0, 0).kmalloc(0, FAULT, 16, 0, 0).kfree(1, 16);
    memory.kmalloc(0, PIPE, 0x2000, 32, 32).0.scene.lose(3);
    memory.kmalloc(0, PIPE, 0x2000, 32, 32);
    let report = memory.json("--caller");
    let expected = json!({"allocations": 4, "failures": 1, "bytes_requested": 72, "bytes_allocated": 72,
        "bytes_freed": 8, "cross_node_allocations": 0, "allocations_on_unknown_node": 0,
        "frees_without_allocation": 2, "missed_frees": 1});
    assert_eq!(report["slab"]["summary"], expected);
    assert_eq!([&report["slab"]["callers"][1]["ping_pongs"], &report["lost_events"]], [0, 3]);
    assert!(report["warnings"].to_string().contains("what seems live may not be"), "{report}");
    assert_eq!(memory.rows("stat --caller --live"), ["pipe_write+2a 32/32 32/32 1 0 0.000%"]);
}

#[test]
fn nodes_are_those_of_the_recorded_machine() {
    let mut memory = Memory::new(ByteOrder::NATIVE, &SLAB);
    for (object, (cpu, node)) in (0x1000..).zip([(0, 0), (0, 5), (40, 5), (41, 0), (41, -1)]) {
        memory.fire(cpu, KMALLOC_NODE, &[PIPE as i64, object, 8, 8, node], &[]);
    }
    assert!(memory.json("")["warnings"][0].as_str().unwrap().starts_with("4 allocations asked for a node"));
    memory.0.scene.metadata.features.set(FeatureId::NUMA_TOPOLOGY, |out| {
        out.u32(2).u32(0).zeros(16).counted_string(b"0-39").u32(5).zeros(16).counted_string(b"40-41");
    });
    assert!(memory.text("stat").ends_with("Cross CPU allocations: 2/5\n"));
}

fn pages(order: ByteOrder, formats: &[Declaration], failure: i64) -> Memory {
    let mut memory = Memory::new(order, formats);
    memory.fire(0, PAGE_ALLOC, &[100, 0, 7, 1], FROM_FAULT).fire(1, PAGE_FREE, &[100, 0], &[]);
    memory.fire(0, PAGE_ALLOC, &[100, 0, 7, 1], FROM_FAULT).fire(0, PAGE_ALLOC, &[200, 2, 11, 0], FROM_PIPE);
    memory.fire(0, PAGE_ALLOC, &[failure, 9, 3, 0], FROM_PIPE).fire(0, PAGE_FREE, &[300, 1], &[]);
    memory
}

#[test]
fn pages_are_charged_to_the_first_frame_outside_the_allocator() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let rows = pages(order, &PAGES, -1).rows("--page --caller stat");
        assert_eq!(rows, ["16 1 2 UNMOVABL K|NOVEL pipe_write", "8 2 0 MOVABLE K|Z do_fault"]);
    }
    let memory = pages(ByteOrder::NATIVE, &PAGES, -1);
    assert_eq!(memory.rows("--page --alloc -s hit stat")[0], "100 8 2 0 MOVABLE K|Z do_fault");
    assert_eq!(memory.rows("--page --caller --live --raw-ip stat")[1], "4 1 0 MOVABLE K|Z ffffffff81000310");
    let text = memory.text("--page --caller stat");
    let expected = "\
Total allocation requests     :                4   [             2072 KB ]
Total free requests           :                2   [               12 KB ]

Total alloc+freed requests    :                1   [                4 KB ]
Total alloc-only requests     :                2   [               20 KB ]
Total free-only requests      :                1   [                8 KB ]

Total allocation failures     :                1   [             2048 KB ]

Order     Unmovable   Reclaimable       Movable      Reserved  CMA/Isolated
-----  ------------  ------------  ------------  ------------  ------------
    0             .             .             2             .             .
    1             .             .             .             .             .
    2             1             .             .             .             .
";
    assert!(
        text.contains(expected) && text.contains("# 00000007:     K|Z: GFP_KERNEL|__GFP_ZERO\n"),
        "{text}"
    );
    let live = json!([{"order": 0, "migrate_type": "movable", "hits": 1},
        {"order": 2, "migrate_type": "unmovable", "hits": 1}]);
    assert_eq!(memory.json("--page --live")["page"]["summary"]["orders"], live);
}

#[test]
fn old_kernels_have_addresses_for_pages_and_other_migrate_types() {
    let mut memory = pages(ByteOrder::NATIVE, &OLD_PAGES, 0);
    memory.0.scene.metadata.features.set_string(FeatureId::OSRELEASE, b"3.10.0-1160.el7");
    assert_eq!(memory.rows("--page --alloc stat")[1], "0000000000000064 8 2 0 RECLAIM K|Z do_fault");
    assert_eq!(memory.json("--page")["page"]["summary"]["failures"]["requests"], 1);
}

#[test]
fn absurd_fields_are_counted_and_break_nothing() {
    let mut memory = Memory::new(ByteOrder::NATIVE, &[&SLAB[..], &PAGES].concat());
    memory.kmalloc(0, 1, 0x1000, -1, -1).kmalloc(0, 1, 0x2000, -1, 1).kfree(0, 0x1000).kfree(0, 0x2000);
    memory.fire(0, PAGE_ALLOC, &[1, 64, 0, 0], FROM_PIPE).fire(0, PAGE_ALLOC, &[1, 0, 0, -1], FROM_PIPE);
    memory.fire(0, PAGE_ALLOC, &[2, 13, -1, 200], &[]).fire(0, PAGE_FREE, &[2, 31], &[]);
    memory.fire(0, PAGE_FREE, &[2, 9999], &[]);
    let (text, warnings) = memory.0.scene.save().outputs("kmem --slab --page --caller --alloc stat");
    assert!(warnings.contains("3 events were left out"), "{warnings}");
    assert!(
        text.ends_with("   13             .             .             .             .             1\n"),
        "{text}"
    );
}

#[test]
fn mistakes_are_refused_with_the_fix() {
    let memory = slab(ByteOrder::NATIVE);
    for (arguments, words) in [
        ("kmem --page stat", "perfpipe kmem --page record"),
        ("kmem --caller -s order stat", "--slab cannot sort by order: choose from ptr,"),
        ("kmem --time 10%/2 stat", "START,STOP"),
        ("kmem -o out.data record", "flags after it"),
        ("kmem --caller", "stat"),
    ] {
        let message = memory.refusal(arguments);
        assert!(message.contains(words), "{arguments}: {message}");
    }
    assert!(pages(ByteOrder::NATIVE, &PAGES, -1).refusal("kmem stat").contains("pass --page"));
}

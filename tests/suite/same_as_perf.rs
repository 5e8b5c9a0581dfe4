//! On perf's recordings and on ours, report counts what perf counts. Each test also names what must be
//! there, so that two tools cannot agree on a recording that lacks it.

use perfpipe_tests::tolerated::assert_same_symbols;
use perfpipe_tests::{Counts, Scratch, Table, Tool, needs, parse_folded, parse_script_stacks};

macro_rules! with_each_recorder {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn recorded_by_perf() {
                super::$test(&super::Scratch::new(), &super::Tool::perf());
            }

            #[test]
            fn recorded_by_perfpipe() {
                super::$test(&super::Scratch::new(), &super::Tool::perfpipe());
            }
        }
    )*};
}

with_each_recorder!(
    threads,
    fork_and_exec,
    remapped_libraries,
    cpp_names,
    rust_names,
    several_events,
    callers,
    kernel_frames
);

/// Gives the samples of `perf.data`, on which both tools agree.
#[track_caller]
fn agreed_samples(scratch: &Scratch) -> Counts<Vec<String>> {
    let ours = scratch.samples(&Tool::perfpipe(), "perf.data");
    assert_same_symbols(&ours, &scratch.samples(&Tool::perf(), "perf.data"));
    ours
}

/// Gives the stacks of `perf.data` in which `caller` calls `callee`, from there on, on which both tools
/// agree. Other stacks may pass through code without frame pointers, where any word passes for a return
/// address; perfpipe looks up the byte before it, and perf does not.
#[track_caller]
fn agreed_stacks(scratch: &Scratch, caller: &str, callee: &str) -> Counts<Vec<String>> {
    let from_the_call = |stack: &Vec<String>| {
        Some(stack[stack.windows(2).position(|call| call == [caller, callee])?..].to_vec())
    };
    let ours = scratch.perfpipe("report --no-inline --format folded --weight samples").text();
    let ours = parse_folded(&ours).regroup(from_the_call);
    let perfs = parse_script_stacks(&scratch.perf("script --no-inline -F comm,ip,sym").text());
    assert_same_symbols(&ours, &perfs.regroup(from_the_call));
    ours
}

fn threads(scratch: &Scratch, recorder: &Tool) {
    scratch.build("threads.c");
    scratch.record(recorder, "-g ./threads");
    let samples = agreed_samples(scratch);
    samples.assert_has(&["threads", "threads", "in_main_thread"]);
    samples.assert_has(&["threads", "threads", "in_plain_thread"]);
    samples.assert_has(&["first name", "threads", "in_renamed_thread"]);
    samples.assert_has(&["second name", "threads", "in_renamed_thread"]);
}

fn fork_and_exec(scratch: &Scratch, recorder: &Tool) {
    // At fixed addresses, the new program lies exactly where the old one did.
    scratch.build_as("family", "family.c", "-no-pie");
    scratch.build_as("app", "app.c", "-no-pie");
    scratch.record(recorder, "./family ./app");
    let samples = agreed_samples(scratch);
    samples.assert_has(&["family", "family", "in_child"]);
    samples.assert_has(&["app", "app", "leaf"]);
    samples.assert_has(&["family", "family", "in_parent"]);
}

fn remapped_libraries(scratch: &Scratch, recorder: &Tool) {
    scratch.build_as("host", "plugin_host.c", "-ldl");
    scratch.build_as("one.so", "plugin.c", "-shared -fPIC -DWORK=in_one");
    scratch.build_as("two.so", "plugin.c", "-shared -fPIC -DWORK=in_two");
    scratch.record(recorder, "-g ./host ./one.so ./two.so ./one.so");
    let samples = agreed_samples(scratch);
    samples.assert_has(&["one.so", "in_one"]);
    samples.assert_has(&["two.so", "in_two"]);
}

fn cpp_names(scratch: &Scratch, recorder: &Tool) {
    scratch.build("cpp_names.cc");
    scratch.record(recorder, "./cpp_names");
    let samples = agreed_samples(scratch);
    samples.assert_has(&["shapes::Grid<double, 3>::fill"]);
    samples.assert_has(&["shapes::Circle::Circle"]);
    samples.assert_has(&["shapes::Circle::operator+="]);
    samples.assert_has(&["(anonymous namespace)::hidden"]);
}

fn rust_names(scratch: &Scratch, recorder: &Tool) {
    scratch.build("rust_names.rs");
    scratch.record(recorder, "./rust_names");
    let samples = scratch.samples(&Tool::perfpipe(), "perf.data");
    samples.assert_has(&["rust_names::shapes::measure"]);
    samples.assert_has(&["<rust_names::shapes::Circle as rust_names::shapes::Draw>::draw"]);
    // perf 6.1 cannot demangle Rust's v0 names, so the two are compared on the names in the file.
    let [ours, perfs] = [Tool::perfpipe(), Tool::perf()]
        .map(|tool| Table::of(scratch.tool(&tool, "report --no-demangle")).samples());
    assert_same_symbols(&ours, &perfs);
}

fn several_events(scratch: &Scratch, recorder: &Tool) {
    scratch.build("app.c");
    scratch.record(recorder, "-e page-faults:u,task-clock:u ./app");
    let samples = agreed_samples(scratch);
    samples.assert_has(&["cpu-clock", "app", "app", "leaf"]);
    samples.assert_has(&["task-clock", "app", "app", "leaf"]);
    samples.assert_has(&["page-faults", "app"]);
}

fn callers(scratch: &Scratch, recorder: &Tool) {
    scratch.build("app.c");
    scratch.record(recorder, "-g ./app");
    let stacks = agreed_stacks(scratch, "main", "one_round");
    stacks.assert_has(&["one_round", "long_path", "leaf"]);
    stacks.assert_has(&["one_round", "short_path", "leaf"]);

    let [ours, perfs] = [Tool::perfpipe(), Tool::perf()].map(|tool| {
        let with_children = Table::of(scratch.tool(&tool, "report --sort sym")).shares();
        with_children.regroup(|key| key.last().filter(|name| name.ends_with("_path")).cloned())
    });
    ours.assert_equals(&perfs);
}

fn kernel_frames(scratch: &Scratch, recorder: &Tool) {
    if !needs::kernel_samples() {
        return;
    }
    scratch.build("syscalls.c");
    scratch.record(recorder, "-g ./syscalls");
    agreed_samples(scratch).assert_has(&["syscalls", "[kernel.kallsyms]"]);

    // The kernel's way in has a different name on each architecture.
    let stacks = parse_folded(&scratch.perfpipe("report --format folded").text());
    let is_getrandom = |name: &String| name.ends_with("sys_getrandom");
    let call = stacks.keys().flat_map(|stack| stack.windows(2)).find(|call| is_getrandom(&call[1]));
    let call = call.unwrap_or_else(|| panic!("no stack holds the system call: {stacks:#?}"));
    agreed_stacks(scratch, &call[0], &call[1]);
}

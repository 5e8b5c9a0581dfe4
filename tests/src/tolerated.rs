//! Every way in which perfpipe's answers may differ from perf's, each with a name and a reason.
//! A comparison applies the ones that it names to both sides: a function rewrites their answers, and a
//! constant holds the flags that keep both clear of the difference.

use crate::Counts;

const NAMELESS: &str = "(nameless)";

/// Rewrites a name so that the difference no longer shows.
pub type Difference = fn(&str) -> &str;

/// Code without a symbol is shown as an address or as `[unknown]`, and which address, one in the file or
/// one in memory, depends on perf's version.
pub fn nameless_code(name: &str) -> &str {
    let is_address = name.starts_with("0x") || name == "0000000000000000";
    if is_address || name == "[unknown]" { NAMELESS } else { name }
}

/// perfpipe calls a function that has unwind rules and no symbol `binary@0xOFFSET`. perf has no name for it.
pub fn functions_without_symbols(name: &str) -> &str {
    let offset = name.rsplit_once("@0x").map(|(_, offset)| u64::from_str_radix(offset, 16));
    if matches!(offset, Some(Ok(_))) { NAMELESS } else { name }
}

/// perfpipe decodes each stub into `name@plt`. perf 6.1 guesses by position, and gives the stubs that it
/// misses to `_init` or to no symbol. perf 7.2 calls the code before the first stub `.plt`.
pub fn plt_stubs(name: &str) -> &str {
    if name.ends_with("@plt") || ["_init", ".plt"].contains(&name) { NAMELESS } else { name }
}

/// perf names the vDSO's functions only from the copy in its build-id cache, which tests do not fill.
pub fn uncached_vdso(name: &str) -> &str {
    if name.starts_with("__vdso_") { NAMELESS } else { name }
}

/// perf cuts a command to the width of its thread's last name, which shows if a sample catches the exec.
pub fn cut_command(name: &str) -> &str {
    if ["perf-ex", "perf-exe"].contains(&name) { "perf-exec" } else { name }
}

/// While a static C library starts, the frame pointer's register points at its table of exit functions, so
/// the start of one passes for a return address. perfpipe looks up the byte before it, and perf does not.
pub fn stray_exit_function(name: &str) -> &str {
    if name == "register_tm_clones" { "__do_global_dtors_aux" } else { name }
}

/// perfpipe looks a return address up at the call before it, and perf at the address itself. They differ
/// where a function ends in a call, and where code without frame pointers passes any word off as a return
/// address. Neither happens above the functions of the test programs, so callers are compared by name only
/// under these, and this tells whether a leaf is one of them.
pub fn has_sound_callers(leaf: &str) -> bool {
    ["leaf", "middle"].contains(&leaf) || leaf.starts_with("in_") || leaf.starts_with("shapes::")
}

/// The same for `report`: flags that keep only such samples of `mix`. Only perf 7.2 can judge with them,
/// because of [`ROWS_FILTERED_IN_PART`].
pub const SOUND_CALLERS: &str = "--symbols leaf,middle";

/// The loader's `_start` ends in a call, so perf takes it for the next function. Whole trees are compared
/// on a program that is built with this option, which leaves out the loader and its PLT stubs.
pub const NO_LOADER: &str = "-static";

/// perfpipe filters samples. perf 6.1 keeps or drops a whole row, by the first sample that it meets in it.
/// With these keys, all samples of a row fare alike.
pub const ROWS_FILTERED_IN_PART: &str = "--sort comm,pid,dso,sym";

/// `script` of perf 7.2 adds the parameters to a C++ name. That of 6.1 does not, nor does perfpipe.
pub const PARAMETERS_IN_NAMES: &str = "--no-demangle";

/// In a callchain, `script` of perf 6.1 and of perfpipe shows the place in the binary, and that of 7.2 the
/// address in memory. Both have the same place within a page.
pub fn address_space_of_frames(address: &str) -> String {
    format!("{:0>3}", &address[address.len().saturating_sub(3)..])
}

/// perfpipe ends a stack that was cut in a marker, as when stray words fill the kernel's chain. perf has none.
pub fn is_marker_of_cut(frame: &[String]) -> bool {
    frame.get(1).is_some_and(|word| word == "[cut")
}

/// perf decides on its columns before it has read a pipe's events, and 7.2 then shows no children.
pub const NO_CHILDREN_IN_PIPES: &str = "--no-children";

/// With the `time` key, perf adds a sample to its row's children once for each frame, far beyond 100%.
pub const CHILDREN_COUNTED_TWICE: &str = "--no-children";

/// With `-F` and no column for children, perf still lists every caller, in rows of zeros.
pub const ROWS_OF_ZEROS: &str = "--no-children";

/// With `--dsos` and one name, perf drops the column, although callers lie in other binaries.
pub const DSO_OF_CALLERS: &str = "--no-children";

/// In caller order, perf's `--max-stack` keeps the outermost frames. perfpipe always keeps the innermost,
/// as `record` does, so that the order of a graph does not change the figures.
pub const END_OF_CUT_STACKS: &str = "-g callee";

/// Rewrites every part of every key.
pub fn apart_from(differences: &[Difference], counts: &Counts<Vec<String>>) -> Counts<Vec<String>> {
    let rewrite = |name: &String| differences.iter().fold(name.as_str(), |name, hide| hide(name)).to_owned();
    counts.regroup(|key| Some(key.iter().map(rewrite).collect()))
}

/// Asserts that two answers are equal, apart from how they name code that perf has no symbol for,
/// and one stray caller.
#[track_caller]
pub fn assert_same_symbols(found: &Counts<Vec<String>>, right: &Counts<Vec<String>>) {
    let [found, right] = [found, right].map(|counts| {
        apart_from(
            &[nameless_code, functions_without_symbols, plt_stubs, uncached_vdso, stray_exit_function],
            counts,
        )
    });
    // Stray words can fill the kernel's chain, which perfpipe then marks as cut.
    let has_strays = right.keys().flatten().any(|word| word == NAMELESS);
    let is_marker = |key: &Vec<String>| has_strays && key.iter().any(|word| word == "[cut");
    found.regroup(|key| (!is_marker(key)).then(|| key.clone())).assert_equals(&right);
}

/// perf's unwinder shows a caller one byte before its return address, and perfpipe may show the address.
pub fn is_same_call(ours: &str, perfs: &str) -> bool {
    let [ours, perfs] = [ours, perfs].map(|address| u64::from_str_radix(address, 16).ok());
    ours.zip(perfs).is_some_and(|(ours, perfs)| ours.abs_diff(perfs) <= 1)
}

/// Where its unwinder fails, perf adds a frame that lies in no binary. A frame is an address and a binary.
pub fn without_invented_ends(frames: &[Vec<String>]) -> &[Vec<String>] {
    let is_code =
        |frame: &Vec<String>| !matches!(frame[1].as_str(), "([unknown])" | "([stack])" | "([heap])");
    &frames[..frames.iter().take_while(|frame| is_code(frame)).count()]
}

/// `perf lock contention` passes over four frames before it looks for the caller, which suits only the
/// callchains of its BPF program. perfpipe passes over none but the locking functions.
pub const NO_FIXED_SKIP: &str = "--stack-skip 0";

/// `perf lock contention` drops an end whose callchain differs from its begin's, as when the kernel could not read
/// all of the user's stack, and pairs that begin with a later end. So few frames are all in the kernel.
pub const ENDS_WITH_OTHER_CALLERS: &str = "--max-stack 5";

/// `perf kmem` numbers movable and reclaimable pages as Linux did before 4.4. This is for its side alone.
pub fn swapped_migrate_types(name: &str) -> &str {
    match name {
        "MOVABLE" => "RECLAIM",
        "RECLAIM" => "MOVABLE",
        _ => name,
    }
}

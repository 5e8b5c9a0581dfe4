//! What is installed and packed works away from the checkout.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use perfpipe_tests::{Job, Scratch, Tool};

const PROGRAMS: [&str; 5] =
    ["perfpipe", "perfpipe-merge", "perfpipe-record", "perfpipe-report", "perfpipe-synth"];

/// Runs `perfpipe-dist TASK` on the programs under test, with a umask that would hide them from others.
fn dist(scratch: &Scratch, task: &str, arguments: &str) -> Job {
    scratch
        .job("sh", "-c")
        .arg(r#"umask 077; exec "$@""#)
        .arg("sh")
        .arg(env!("CARGO_BIN_EXE_perfpipe-dist"))
        .arg(task)
        .arg(Tool::perfpipe().path().parent().unwrap())
        .args(arguments)
        // It asks cargo for the dependencies.
        .env("HOME", env::home_dir().unwrap())
}

#[test]
fn the_tarball_and_the_deb_hold_a_whole_installation() {
    let scratch = Scratch::new();
    dist(&scratch, "pack", "out --level 1").succeeds();
    let package = |ending: &str| {
        let mut paths = fs::read_dir(scratch.path("out")).unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.to_string_lossy().ends_with(ending)).expect(ending)
    };
    scratch.job("tar", "--strip-components=1 --one-top-level=tar -xf").arg(package(".tar.gz")).succeeds();
    scratch.job("dpkg-deb", "--raw-extract").arg(package(".deb")).arg("deb").succeeds();

    assert_profiles(&scratch, "tar");
    assert_profiles(&scratch, "deb/usr");
    assert_has_notices(&scratch, "deb/usr");
    let flags = longest_flags(&scratch, "deb/usr");
    assert_has_man_pages(&scratch, "deb/usr", &flags);
    assert_completes(&scratch, "deb/usr", &flags);

    let control = String::from_utf8(scratch.read("deb/DEBIAN/control")).unwrap();
    let depends = control.lines().find_map(|line| line.strip_prefix("Depends: ")).unwrap();
    for library in ["libc6 (>= ", "libgcc-s1", "libstdc++6"] {
        assert!(depends.contains(library), "{control}");
    }
    // No other package, and so not linux-perf, has such a path.
    let files = scratch.job("find", "deb/usr ! -type d").text();
    assert!(files.lines().all(|file| file.contains("perfpipe")), "{files}");
    assert_eq!(scratch.job("find", "deb tar/bin tar/share ! -perm -o=r").text(), "");

    // But for Debian's conventions, the tarball holds the same.
    scratch.job("gunzip", "-r deb/usr/share/man").succeeds();
    scratch.job("mv", "deb/usr/share/zsh/vendor-completions deb/usr/share/zsh/site-functions").succeeds();
    scratch.job("rm", "deb/usr/share/doc/perfpipe/copyright").succeeds();
    assert_eq!(scratch.job("diff", "-rq tar deb/usr").run().text(), "");
}

#[test]
fn install_replaces_a_running_program_and_leaves_the_rest_alone() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("prefix/bin")).unwrap();
    fs::set_permissions(scratch.path("prefix"), fs::Permissions::from_mode(0o700)).unwrap();
    scratch.write("prefix/bin/other", "kept");
    scratch.job("cp", "/bin/sh prefix/bin/perfpipe").succeeds();
    let mut older = scratch.job("prefix/bin/perfpipe", "-c").arg("echo ready >&2; sleep 300; :").spawn();
    older.await_message("ready");

    dist(&scratch, "install", "prefix").succeeds();
    assert_profiles(&scratch, "prefix");
    assert!(scratch.path("prefix/share/man/man1/perfpipe-record.1").exists());
    assert_eq!(scratch.read("prefix/bin/other"), b"kept");
    assert_eq!(scratch.path("prefix").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

/// The launcher under `prefix`, with no other installation to fall back on.
fn installed(scratch: &Scratch, prefix: &str, arguments: &str) -> Job {
    scratch.job(scratch.path(prefix).join("bin/perfpipe"), arguments).env("PATH", "/nowhere")
}

fn assert_profiles(scratch: &Scratch, prefix: &str) {
    for program in PROGRAMS {
        scratch.job(scratch.path(prefix).join("bin").join(program), "--version").succeeds();
    }
    scratch.build("app.c");
    installed(scratch, prefix, "record -N -e cpu-clock:u -g ./app").succeeds();
    let stacks = installed(scratch, prefix, "report --format folded").text();
    assert!(stacks.contains("main;one_round;long_path;leaf"), "{stacks}");
}

fn assert_has_notices(scratch: &Scratch, prefix: &str) {
    let read =
        |name| String::from_utf8(scratch.read(&format!("{prefix}/share/doc/perfpipe/{name}"))).unwrap();
    assert!(read("LICENSE-MIT").contains("perfpipe") && read("LICENSE-APACHE").contains("Version 2.0"));
    let notices = read("THIRD-PARTY-NOTICES");
    for part in [
        "vendor/OpenCSD/LICENSE",
        "Neither the name of",
        "zstd/LICENSE",
        "NOTICE.txt",
        "iced project",
        "\nclap v",
    ] {
        assert!(notices.contains(part), "the notices lack {part}");
    }
    assert!(!notices.contains("\nproptest v") && !notices.contains("\nclap_mangen v"));
}

/// A line such as `perfpipe sched latency`, and a flag of it.
struct Flag {
    line: String,
    name: String,
}

/// For each command in the launcher's help, and some subcommands, the longest flag in its own help.
fn longest_flags(scratch: &Scratch, prefix: &str) -> Vec<Flag> {
    let usage = installed(scratch, prefix, "--help").text();
    let listed = usage.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).take_while(|&name| name != "help");
    let commands: Vec<_> = names.chain(["sched timehist", "kwork report"]).collect();
    assert!(commands.contains(&"record") && commands.contains(&"merge"), "{usage}");
    let flag = |command| {
        let help = installed(scratch, prefix, command).arg("--help").text();
        let flags = help.lines().filter(|line| line.get(6..8) == Some("--"));
        let names = flags.filter_map(|line| line[6..].split([' ', '[', '.']).next());
        Flag {
            line: format!("perfpipe {command}"),
            name: names.max_by_key(|it| it.len()).unwrap().to_owned(),
        }
    };
    commands.into_iter().map(flag).collect()
}

fn assert_has_man_pages(scratch: &Scratch, prefix: &str, flags: &[Flag]) {
    // Only PATH says where the pages are.
    let path = format!("{}/bin:{}", scratch.path(prefix).display(), env::var("PATH").unwrap());
    let man = |page: &str| {
        let job = scratch.job("man", "--warnings --no-hyphenation --no-justification").arg(page);
        let shown = job
            .env("PATH", &path)
            .env("MANPATH", "")
            .env("LC_ALL", "C.UTF-8")
            .env("MANWIDTH", "200")
            .succeeds();
        assert_eq!(shown.stderr, "", "in {page}");
        shown.text()
    };
    let overview = man("perfpipe");
    for Flag { line, name } in flags {
        let page_name = line.replace(' ', "-");
        let page = man(&page_name);
        assert!(page.contains(name) && page.contains(&format!("  {line} ")), "{name}: {page}");
        assert!(overview.contains(&page_name) || line.split(' ').count() > 2, "{line}: {overview}");
    }
}

fn assert_completes(scratch: &Scratch, prefix: &str, flags: &[Flag]) {
    let mut lines: Vec<_> = flags.iter().map(|flag| format!("{} {}", flag.line, flag.name)).collect();
    lines.extend(
        [
            "perfpipe buildid-list",
            "perfpipe help annotate",
            "perfpipe report --format folded",
            "perfpipe report -i perf.data.old",
            "perfpipe lock contention",
            "perfpipe kmem stat --caller",
            "perfpipe sched record --call-graph",
        ]
        .map(String::from),
    );
    scratch.write("perf.data.old", "");
    let typed: Vec<_> = lines.iter().map(|line| &line[..line.len() - 1]).collect();
    let share = scratch.path(prefix).join("share");
    let run = |shell: Job| typed.iter().fold(shell, Job::arg).text();

    let bash = r#"source "$0"; for line; do
        COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _perfpipe perfpipe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${line% *} ${COMPREPLY[*]}"
    done"#;
    let fish = r"source $argv[1]; for line in $argv[2..]
        echo (string replace -r ' \S*$' '' -- $line) (complete -C $line | cut -f 1)
    end";
    scratch.write("complete.zsh", include_str!("complete.zsh"));
    for (shell, job) in [
        ("bash", scratch.job("bash", "-c").arg(bash).arg(share.join("bash-completion/completions/perfpipe"))),
        (
            "fish",
            scratch.job("fish", "-N -c").arg(fish).arg(share.join("fish/vendor_completions.d/perfpipe.fish")),
        ),
        ("zsh", scratch.job("zsh", "-f complete.zsh").arg(share.join("zsh/vendor-completions"))),
    ] {
        // fish offers nothing for a program that it cannot find.
        let path = format!("{}/bin:{}", scratch.path(prefix).display(), env::var("PATH").unwrap());
        let completed = run(job.env("PATH", path).env("LC_ALL", "C.UTF-8"));
        let completed: Vec<_> = completed.lines().map(|line| line.trim_end_matches([' ', '='])).collect();
        assert_eq!(completed, lines, "in {shell}");
    }
}

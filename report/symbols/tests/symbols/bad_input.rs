//! A bad file costs its own symbols, and nothing else.

use std::fs;

use perfpipe_symbols::{LinkAddr, Problem, Unfit};

use crate::workshop::{Workshop, frames, name_at};

#[test]
fn damage_anywhere_in_a_file_is_survived() {
    let mut random = fastrand::Rng::with_seed(1);
    for (flags, name) in [("-g", "app"), ("-gdwarf-4 -gz", "app"), ("-g -gsplit-dwarf", "app-first.dwo")] {
        // Without padding between pages, the damage falls on bytes that matter.
        let shop = Workshop::with_app(&format!("{flags} -static -Wl,-N"));
        let addresses: Vec<_> = shop.addresses("app").into_iter().step_by(16).collect();
        let (sound, mut noticed) = (fs::read(shop.path(name)).unwrap(), 0);
        for _ in 0..400 {
            let mut bytes = sound.clone();
            for _ in 0..4 {
                let (at, any) = (random.usize(..bytes.len() - 8), random.u8(..));
                bytes[at..at + random.usize(1..=8)].fill(random.choice([0, 0xff, any]).unwrap());
            }
            fs::write(shop.path(name), bytes).unwrap();
            if let Ok(image) = shop.search().image(b"/app", None) {
                frames(&image, &addresses);
                name_at(&image, addresses[0]);
                noticed += usize::from(!image.problems().is_empty());
            }
        }
        assert!(noticed > 40, "{flags}: {noticed}");
    }
}

#[test]
fn a_link_to_itself_or_to_something_that_is_no_file_is_passed_over() {
    for (make, unfit) in [
        ("cp app app.debug", None),
        ("mkfifo app.debug", Some(Unfit::Unreadable)),
        ("ln -s /dev/zero app.debug", Some(Unfit::Unreadable)),
        ("ln -s app.debug app.debug", Some(Unfit::Unreadable)),
        ("echo text > app.debug", Some(Unfit::NotElf)),
    ] {
        let shop = Workshop::with_app("-g");
        let address = shop.addresses("app")[0];
        shop.run("cp app app.debug; strip -g app; objcopy --add-gnu-debuglink=app.debug app; rm app.debug");
        shop.run(make);
        let image = shop.app();
        assert_eq!(
            (name_at(&image, address).unwrap(), image.inlined(address, true)),
            ("first".into(), vec![])
        );
        let expected = unfit.map(|unfit| Problem::UnfitDebugFile(shop.path("app.debug"), unfit));
        assert_eq!(image.problems(), Vec::from_iter(expected), "{make}");
    }
}

#[test]
fn split_files_that_are_fifos_are_not_opened() {
    let shop = Workshop::with_app("-g -gsplit-dwarf");
    shop.run("rm app-first.dwo; mkfifo app-first.dwo app.dwp");
    let image = shop.app();
    frames(&image, &shop.addresses("app"));
    assert_eq!(image.problems(), [Problem::NoSplitFile("/src/app-first.dwo".into())]);
}

/// A program whose function `first` has the entries that `inside` assembles to.
fn with_entries(inside: &str) -> (Workshop, LinkAddr) {
    let shop = Workshop::new();
    let source = format!(
        r#".text; .globl first; .type first, %function; first: .zero 16; .size first, 16
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 0x0b, 0, 0
        .byte 2, 0x2e, 1, 0x11, 1, 0x12, 0x0b, 0x03, 0x08, 0, 0
        .byte 3, 0x1d, 1, 0x11, 1, 0x12, 0x0b, 0x31, 0x13, 0, 0
        .byte 4, 0x0b, 1, 0, 0, 0
        .macro block; .byte 4; .endm
        .macro inlined origin; .byte 3; .quad first; .byte 16; .long \origin - unit; .endm
        .section .debug_info
        unit: .long end - unit - 4; .short 4; .long 0; .byte 8
        .byte 1; .quad first; .byte 16
        function: .byte 2; .quad first; .byte 16; .asciz "first"
        {inside}
        end:
        "#
    );
    fs::write(shop.path("app.s"), source).unwrap();
    shop.run("cc -nostdlib -static -Wl,-e,first app.s -o app");
    let address = shop.addresses("app")[0];
    (shop, address)
}

#[test]
fn entries_nested_without_end_or_in_a_circle_cost_only_themselves() {
    for (inside, count, problem) in [
        (".rept 50000; block; .endr; inlined function", 2, None),
        (".rept 1000; inlined function; .endr", 1001, None),
        (".rept 50000; inlined function; .endr", 0, Some(Problem::DamagedDebugInfo)),
        ("itself: inlined itself", 2, Some(Problem::DamagedDebugInfo)),
    ] {
        let (shop, address) = with_entries(inside);
        let image = shop.app();
        assert_eq!(image.inlined(address, true).len(), count, "{inside}");
        assert_eq!(image.problems(), Vec::from_iter(problem), "{inside}");
        assert_eq!(name_at(&image, address).unwrap(), "first");
    }
}

#[test]
fn a_name_nested_without_end_is_reported() {
    let cpp = format!("_Z1fI{}i{}Evv", "1AI".repeat(50_000), "E".repeat(50_000));
    let rust = format!("_RINvC1a1f{}uE", "R".repeat(50_000));
    for name in [cpp, rust] {
        let shop = Workshop::with_app("");
        let address = shop.addresses("app")[0];
        fs::write(shop.path("names"), format!("first {name}\n")).unwrap();
        shop.run("objcopy --redefine-syms=names app");
        let check = move || {
            let image = shop.app();
            assert!(name_at(&image, address).unwrap() == name);
            assert_eq!(image.problems(), [Problem::OverlongName]);
        };
        std::thread::Builder::new().stack_size(8 << 20).spawn(check).unwrap().join().unwrap();
    }
}

#[test]
fn no_descriptor_stays_open_and_small_files_are_not_mapped() {
    let shop = Workshop::with_app("-g -gsplit-dwarf");
    shop.run("truncate -s 1M app");
    let image = shop.app();
    assert!(frames(&image, &shop.addresses("app")).iter().any(|stack| stack.len() == 3));
    let folder = shop.path("").canonicalize().unwrap();
    let mut open =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    assert_eq!(open.find(|path| path.starts_with(&folder)), None);
    assert_eq!(fs::read_to_string("/proc/self/maps").unwrap().matches(folder.to_str().unwrap()).count(), 1);
}

//! Each way to store debug information gives the same inlined calls.

use perfpipe_symbols::{LinkAddr, Problem, Unfit};

use crate::workshop::{BUILD, Workshop, assert_whole, frames, has, name_at, text};

const SEPARATE: &str = "objcopy --only-keep-debug app app.debug; strip app";

/// Builds with `flags`, and then runs `change`.
fn check(flags: &str, change: &str) {
    let shop = Workshop::with_app(flags);
    let addresses = shop.addresses("app");
    let id = shop.build_id("app").to_string();
    let by_id = format!("usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    shop.run(&format!("by_id={by_id}; mkdir -p $(dirname $by_id); {change}"));
    assert_whole(&shop.app(), &addresses, &format!("{flags}; {change}"));
}

#[test]
fn every_address_agrees_with_addr2line() {
    let shop = Workshop::with_app("-gdwarf-4");
    let addresses = shop.addresses("app");
    let list: Vec<_> = addresses.iter().map(|address| format!("{:x}", address.0)).collect();
    let theirs = shop.run(&format!("addr2line -fie app {} | sed 's/ (disc.*//'", list.join(" ")));
    let ours = frames(&shop.app(), &addresses).into_iter().flatten().map(|frame| {
        format!(
            "{}\n{}:{}\n",
            text(&frame.function.unwrap()),
            text(&frame.file.unwrap()),
            frame.line.unwrap()
        )
    });
    assert_eq!(ours.collect::<String>(), theirs);
}

#[test]
fn names_alone_are_the_same_names() {
    let shop = Workshop::with_app("-g");
    let image = shop.app();
    for address in shop.addresses("app") {
        let mut expected = image.inlined(address, true);
        expected
            .iter_mut()
            .for_each(|frame| (frame.file, frame.line, frame.function_start) = (None, None, None));
        assert_eq!(image.inlined(address, false), expected);
    }
    assert_eq!(image.inlined(LinkAddr(8), true), [], "discarded code");
}

#[test]
fn a_binary_without_debug_information_has_no_frames_and_no_problems() {
    let shop = Workshop::with_app("");
    let image = shop.app();
    assert_eq!(image.inlined(shop.addresses("app")[0], true), []);
    assert_eq!(image.problems(), []);
}

#[test]
fn dwarf_versions_and_compressed_sections() {
    for version in ["-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gdwarf64"] {
        check(version, "");
    }
    for packing in ["zlib", "zlib-gnu", "zstd"] {
        check("-g", &format!("objcopy --compress-debug-sections={packing} app"));
    }
    check("-g", "objcopy -R .debug_aranges app");
}

#[test]
fn linkers_and_layouts() {
    if !has(&["ld.lld", "mold"]) {
        return;
    }
    for linker in ["bfd", "lld", "mold"] {
        for layout in ["-fPIE -pie", "-no-pie", "-static"] {
            check(&format!("-g -fuse-ld={linker} {layout}"), "");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn thirty_two_bit_code() {
    check("-g -m32", "");
    check("-g -m32 -gsplit-dwarf", "");
}

#[test]
fn aarch64_code() {
    if has(&["aarch64-linux-gnu-g++"]) {
        let shop = Workshop::new();
        shop.run(&format!("aarch64-linux-gnu-g++ -g {BUILD}"));
        assert_whole(&shop.app(), &shop.addresses("app"), "aarch64");
    }
}

#[test]
fn calls_inlined_across_units() {
    check("-g -flto -Wl,-u,first -fno-inline-functions -fno-inline-small-functions", "");
}

#[test]
fn separate_debug_files() {
    let link = format!("{SEPARATE}; objcopy --add-gnu-debuglink=app.debug app");
    check("-g", &link);
    check("-g", &format!("{link}; mkdir .debug; mv app.debug .debug"));
    check("-g", &format!("{link}; objcopy -R .note.gnu.build-id app; mv app.debug usr/lib/debug"));
    check("-g", &format!("{SEPARATE}; mv app.debug $by_id"));
    // One with only symbols does not hide one that has more.
    check("-g", &format!("{link}; strip -g app.debug -o $by_id"));
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    for without_id in ["", "objcopy -R .note.gnu.build-id app"] {
        let shop = Workshop::with_app("-g");
        let address = shop.addresses("app")[0];
        shop.run(&format!("{SEPARATE}; objcopy --add-gnu-debuglink=app.debug app; {without_id}"));
        shop.run(&format!("c++ -g -fno-ident {BUILD}.debug"));
        let image = shop.app();
        assert_eq!((name_at(&image, address), image.inlined(address, true)), (None, vec![]));
        assert_eq!(image.problems(), [Problem::UnfitDebugFile(shop.path("app.debug"), Unfit::OtherBuild)]);
    }
}

#[test]
fn split_dwarf() {
    for flags in ["-gdwarf-4 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf"] {
        check(flags, "mkdir src; mv *.dwo src");
        check(flags, "");
    }
    check("-gdwarf-4 -gsplit-dwarf", "dwp -o app.dwp *.dwo; rm *.dwo");
}

#[test]
fn a_missing_or_stale_split_file_is_reported() {
    let shop = Workshop::with_app("-g -gsplit-dwarf");
    let addresses = shop.addresses("app");
    let problems = |change| {
        shop.run(change);
        let image = shop.app();
        assert!(frames(&image, &addresses).iter().any(|stack| stack.len() == 1 && stack[0].line == Some(5)));
        image.problems()
    };
    let path = std::path::PathBuf::from("/src/app-first.dwo");
    assert_eq!(problems("cp app-second.dwo app-first.dwo"), [Problem::OtherSplitFile(path.clone())]);
    assert_eq!(problems("rm *.dwo"), [Problem::NoSplitFile(path)]);
}

#[test]
fn rust_in_a_package_of_version_5() {
    let shop = Workshop::new();
    let source = "mod shapes { #[inline(always)] pub fn area(n: u32) -> u32 { std::hint::black_box(n) * n } }
                  #[unsafe(no_mangle)] pub fn first(n: u32) -> u32 { shapes::area(n) + 1 }";
    std::fs::write(shop.path("app.rs"), source).unwrap();
    shop.run("rustc -O -g -Cdwarf-version=5 -Csplit-debuginfo=packed -Cprefer-dynamic --crate-type=dylib app.rs -o app");
    let image = shop.app();
    let names = |stack: Vec<perfpipe_symbols::SourceFrame>| {
        Vec::from_iter(
            stack.into_iter().map(|frame| text(&perfpipe_symbols::demangle(&frame.function.unwrap()))),
        )
    };
    let stacks = Vec::from_iter(frames(&image, &shop.addresses("app")).into_iter().map(names));
    assert!(stacks.iter().any(|stack| stack == &["app::shapes::area", "first"]), "{stacks:?}");
}

#[test]
fn what_dwz_moved_out() {
    if !has(&["dwz"]) {
        return;
    }
    for version in ["", "--dwarf-5"] {
        check("-g", &format!("cp app twin; dwz {version} -m common -M /usr/common app twin; mv common usr"));
        let relative =
            format!("cp app twin; dwz {version} -m common -M ../common app twin; mv common usr/lib");
        // The path starts at the file, not at the link to it.
        check(
            "-g",
            &format!("{relative}; {SEPARATE}; mv app.debug usr/lib/debug; ln -s ../../app.debug $by_id"),
        );

        let shop = Workshop::with_app("-g");
        let addresses = shop.addresses("app");
        shop.run(&format!("cp app twin; dwz {version} -m common -M /common app twin"));
        for (change, unfit) in [("cp twin common", Unfit::OtherBuild), ("rm common", Unfit::NotFound)] {
            shop.run(change);
            let image = shop.app();
            assert!(frames(&image, &addresses).iter().any(|stack| stack.len() == 3));
            assert_eq!(image.problems(), [Problem::NoSupplement("/common".into(), unfit)]);
        }
    }
}

#[test]
fn mini_debug_info() {
    if !has(&["xz"]) {
        return;
    }
    let shop = Workshop::with_app("");
    let address = shop.addresses("app")[0];
    shop.run(SEPARATE);
    assert_eq!(name_at(&shop.app(), address), None);
    shop.run("xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app");
    assert_eq!(name_at(&shop.app(), address).unwrap(), "first");

    shop.run("truncate -s 100 app.debug.xz; objcopy --update-section .gnu_debugdata=app.debug.xz app");
    let image = shop.app();
    assert_eq!((name_at(&image, address), image.problems()), (None, vec![Problem::DamagedSymbols]));
}

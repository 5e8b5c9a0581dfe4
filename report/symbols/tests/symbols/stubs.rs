//! The stubs through which libraries are called, as each linker lays them out.

use std::collections::BTreeSet;
use std::fs;

use perfpipe_symbols::{ImageOffset, LinkAddr};

use crate::workshop::{Workshop, has, name_at};

const SOURCE: &str = "void one(void), two(void), _ZN2ns5threeEv(void);
static void chosen(void) {}
static void *pick(void) { return chosen; }
static void varies(void) __attribute__((ifunc(\"pick\")));
void *volatile taken;
void calls(void) { one(); two(); _ZN2ns5threeEv(); varies(); taken = two; }
";

/// The calls are decoded by objdump, so each name is checked at the place that the code really goes to.
fn check(prefix: &str, flags: &str) {
    let shop = Workshop::new();
    fs::write(shop.path("app.c"), SOURCE).unwrap();
    shop.run(&format!("{prefix}gcc -fPIC -shared -nostdlib {flags} app.c -o app"));
    let listing = shop.run(&format!("{prefix}objdump --disassemble=calls --no-show-raw-insn app"));
    let target = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "call" | "bl", address, name] if !name.contains("pc_thunk") => {
            u64::from_str_radix(address, 16).ok()
        }
        _ => None,
    };
    let targets: Vec<_> = listing.lines().filter_map(target).map(LinkAddr).collect();
    for is_stripped in [false, true] {
        let image = shop.app();
        let names: Vec<_> =
            targets.iter().map(|&target| name_at(&image, target).unwrap_or_default()).collect();
        assert_eq!(names[..3], ["one@plt", "two@plt", "ns::three@plt"], "{flags} {is_stripped}");
        // The resolver and the function that it stands for are one symbol.
        assert!(is_stripped || names[3] == "varies@plt", "{flags}: {names:?}");
        shop.run(&format!("{prefix}strip app"));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn x86_stubs_have_names() {
    if !has(&["ld.lld", "mold"]) {
        return;
    }
    for linker in ["bfd", "lld", "mold"] {
        for flags in ["", "-m32", "-Wl,-z,now", "-fcf-protection", "-m32 -fcf-protection"] {
            check("", &format!("-fuse-ld={linker} {flags}"));
        }
    }
}

#[test]
fn aarch64_stubs_have_names() {
    if has(&["aarch64-linux-gnu-gcc"]) {
        for flags in ["", "-mbranch-protection=standard -Wl,-z,pac-plt"] {
            check("aarch64-linux-gnu-", flags);
        }
    }
}

#[test]
fn file_offsets_lead_to_the_right_function_with_each_linker() {
    if !has(&["ld.lld", "mold"]) {
        return;
    }
    for flags in ["bfd", "lld", "mold", "lld -no-pie", "mold -static"] {
        let shop = Workshop::with_app(&format!("-fuse-ld={flags}"));
        let listing = shop
            .run("objdump -dF app | sed -n 's/^[0-9a-f]* <\\(first\\|second\\)> .*0x\\(.*\\)):/\\1 \\2/p'");
        let (image, mut seen) = (shop.app(), BTreeSet::new());
        for (name, offset) in listing.lines().filter_map(|line| line.split_once(' ')) {
            let address = image.address_at(ImageOffset(u64::from_str_radix(offset, 16).unwrap())).unwrap();
            assert_eq!(name_at(&image, address).unwrap(), name, "{flags}");
            seen.insert(name);
        }
        assert_eq!(seen.len(), 2);
    }
}

//! A kernel that was moved at boot, and a module, as files.

use perfpipe_common::{BuildId, VirtAddr};
use perfpipe_symbols::{Image, ImageOffset, LinkAddr, Missing, Search, Unfit};

use crate::workshop::{Workshop, assert_whole, has, name_at};

const LOADED: u64 = 0xffff_ffff_c012_3000;

fn linked(image: &Image, loaded: impl Iterator<Item = u64>) -> Vec<LinkAddr> {
    loaded.map(|address| image.address_at(ImageOffset(address)).unwrap()).collect()
}

#[test]
fn a_moved_kernel_has_names_and_inlined_calls() {
    let shop = Workshop::with_app("-g -static");
    let (id, addresses) = (shop.build_id("app"), shop.addresses("app"));
    let anchor = Some((&b"first"[..], VirtAddr(LOADED)));
    let check = |search: &Search| {
        let image = search.kernel_image(Some(id), anchor).unwrap();
        let loaded =
            addresses.iter().map(|address| LOADED.wrapping_add(address.0).wrapping_sub(addresses[0].0));
        assert_eq!(linked(&image, loaded), addresses);
        assert_whole(&image, &addresses, "vmlinux");
    };
    let named = Search { vmlinux: Some(shop.path("app")), ..Search::default() };
    check(&named);
    let refusal = |id, anchor| named.kernel_image(id, anchor).unwrap_err();
    assert_eq!(
        refusal(Some(BuildId::new(b"other")), anchor),
        Missing::Vmlinux(shop.path("app"), Unfit::OtherBuild)
    );
    assert_eq!(
        refusal(None, Some((b"_text", VirtAddr(LOADED)))),
        Missing::Vmlinux(shop.path("app"), Unfit::NoSymbols)
    );

    shop.run("mkdir -p usr/lib/debug/boot; mv app usr/lib/debug/boot/vmlinux-6.1.0");
    let installed = Search { kernel_release: b"6.1.0".into(), ..shop.search() };
    check(&installed);
    assert_eq!(installed.kernel_image(Some(id), None).unwrap_err(), Missing::OtherKernel);
}

#[test]
fn a_module_is_laid_out_and_relocated() {
    if !has(&["xz", "aarch64-linux-gnu-g++"]) {
        return;
    }
    for tools in ["", "aarch64-linux-gnu-"] {
        let shop = Workshop::new();
        shop.run(&format!(
            "{tools}g++ -g -O2 -nostdlib -r -ffunction-sections -fdebug-prefix-map=$PWD=/src first.cc second.cc -o m.ko
             {tools}objcopy --rename-section .text.unused=.init.text m.ko
             # The kernel's work, done by the linker.
             echo 'SECTIONS {{ .text 0x4000 : {{ *(.text*) }} .init.text : {{ *(.init.text) }} }}' > script
             {tools}ld -T script m.ko -o laid-out
             xz -k m.ko; gzip -k m.ko"
        ));
        let loaded = shop.addresses("laid-out").into_iter().map(|address| address.0 - 0x4000 + LOADED);
        for path in ["/m.ko", "/m.ko.xz", "/m.ko.gz"] {
            let image = shop.search().module_image(path.as_bytes(), None, VirtAddr(LOADED)).unwrap();
            let addresses = linked(&image, loaded.clone());
            assert_eq!(name_at(&image, addresses[0]).unwrap(), "first");
            assert_whole(&image, &addresses, path);
        }
        assert!(
            shop.search().module_image(b"/m.ko", Some(BuildId::new(b"other")), VirtAddr(LOADED)).is_none()
        );
    }
}

//! The kernel's image and modules.

use perfpipe_common::Encoder;
use perfpipe_synth::Target;

use crate::fake_system::FakeSystem;

fn kernel_with(kallsyms: &str) -> FakeSystem {
    let mut system = FakeSystem::new();
    (system.options.target, system.options.kernel) = (Target::Processes(Vec::new()), true);
    system.write("proc/kallsyms", kallsyms);
    system
}

fn build_id_note(byte: u8) -> Vec<u8> {
    let mut note = Vec::new();
    Encoder::native(&mut note).u32(4).u32(20).u32(3).bytes(b"GNU\0").bytes(&[byte; 20]);
    note
}

#[test]
fn the_image_and_modules_have_maps_that_do_not_overlap_and_build_ids() {
    let system = kernel_with("0000000000000000 A percpu\nffff81000000 T _stext\nffff81000000 T _text\n");
    system.write("proc/iomem", "  01000000-01ffffff : Kernel code\n  02800000-02ffffff : Kernel data\n");
    system.write(
        "proc/modules",
        "snd_hda 32768 1 - Live 0xffffc0000000\nown 4096 0 snd_hda, Live 0xffffc0002000 (OE)\n",
    );
    system.write("proc/sys/kernel/osrelease", "6.1.0\n");
    system.write("modules/6.1.0/modules.dep", "kernel/snd-hda.ko.xz: kernel/snd.ko.xz\n");
    system.write("sys/kernel/notes", build_id_note(1));
    system.write("sys/module/own/notes/.note.gnu.build-id", build_id_note(2));

    let (described, summary) = system.run();
    let expected = [
        "ffff81000000+2000000@ffff81000000 [kernel.kallsyms]_text".to_owned(),
        format!("ffffc0000000+2000@0 {}", system.path("modules/6.1.0/kernel/snd-hda.ko.xz").display()),
        "ffffc0002000+1000@0 [own]".to_owned(),
    ];
    assert_eq!(described.maps(-1), expected);
    let ids: Vec<_> = described.build_ids.iter().map(|row| (&row.path[..], row.id.as_bytes())).collect();
    assert_eq!(ids, [(&b"[kernel.kallsyms]"[..], &[1; 20][..]), (b"[own]", &[2; 20])]);
    assert_eq!((summary.maps, summary.warnings.len()), (3, 0));
}

#[test]
fn a_kernel_that_lists_no_text_symbol_is_placed_by_stext() {
    let (described, _) = kernel_with("ffff80010000 T _stext\nffff80010040 t other\n").run();
    assert_eq!(described.maps(-1), ["ffff80010000+8000000@ffff80010000 [kernel.kallsyms]_stext"]);
}

#[test]
fn hidden_or_missing_addresses_give_a_warning_and_no_map() {
    for (kallsyms, reason) in [("0000000000000000 T _text\n", "kptr_restrict"), ("", "lists no _text")] {
        let (described, summary) = kernel_with(kallsyms).run();
        assert!(described.lines.is_empty());
        assert!(summary.warnings[0].contains(reason), "{summary:?}");
    }
}

//! A binary's symbols, debug information and unwind rules. Its own first bytes serve as the stack.

use perfpipe_common::records::Registers;
use perfpipe_common::{ByteOrder, VirtAddr, Words};
use perfpipe_symbols::{Image, LinkAddr, Processor, Search};
use perfpipe_tests::Scratch;
use perfpipe_unwind::{Architecture, CallSite, Code, Found, Frame, FrameTables, Rule, Stack, unwind};

const SOURCE: &str = "static inline int twice(volatile int *x) { return *x * *x; }
__attribute__((noinline)) int leaf(int n) { volatile int room[n] __attribute__((aligned(64))); return twice(room); }
__attribute__((noinline)) int middle(int n) { return leaf(n) + leaf(n + 1); }
void _start(void) { for (;;) middle(3); }";
const STACK_POINTER: u64 = 0x7000;
const CODE_SIZE: u64 = 192;

pub fn seeds() -> Vec<Vec<u8>> {
    let scratch = Scratch::new();
    scratch.write("app.c", SOURCE);
    let build = |flags: &&str| {
        let compiler =
            scratch.job("cc", "-O2 -nostdlib -static -Wl,-N,--eh-frame-hdr,--build-id -o app app.c");
        compiler.args(flags).succeeds();
        scratch.read("app")
    };
    let without_rules = "-fno-asynchronous-unwind-tables";
    ["-g", "-gdwarf-4 -fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer", without_rules]
        .iter()
        .map(build)
        .collect()
}

struct Program<'a> {
    image: &'a Image,
    tables: FrameTables,
    scratch: perfpipe_unwind::Scratch,
    rule: Option<Rule>,
}

impl Code for Program<'_> {
    /// Any word leads into the code, or few walks would get beyond one frame.
    fn find(&mut self, address: VirtAddr, is_return: bool) -> Found<'_> {
        let address = near_entry(self.image, address.0);
        self.rule = self.tables.rule(self.image, address, is_return, &mut self.scratch);
        self.rule.as_ref().map_or(Found::NoRule, Found::Rule)
    }

    fn call_before(&mut self, address: VirtAddr) -> CallSite {
        self.tables.call_before(self.image, near_entry(self.image, address.0), &mut self.scratch)
    }
}

fn near_entry(image: &Image, offset: u64) -> LinkAddr {
    LinkAddr(image.entry().0.wrapping_add(offset % CODE_SIZE).wrapping_sub(CODE_SIZE - 32))
}

pub fn feed(input: &[u8], scratch: &Scratch) -> bool {
    scratch.write("app", input);
    let search = Search { symfs: Some(scratch.folder().into()), ..Search::default() };
    let Ok(image) = search.image(b"/app", None) else { return false };
    let (architecture, mask) = match image.processor() {
        Processor::Aarch64 => (Architecture::Aarch64, 0xd << 29),
        Processor::X86 => (Architecture::X86, 0x7 << 6),
        _ => (Architecture::X86_64, 0x7 << 6),
    };
    let tables = FrameTables::new(&image, architecture);
    let (mut program, mut frames) =
        (Program { image: &image, tables, scratch: Default::default(), rule: None }, 0);
    let stack = Stack { start: VirtAddr(STACK_POINTER), bytes: &input[..input.len().min(256)] };
    for offset in (0..CODE_SIZE).step_by(5) {
        let address = near_entry(&image, offset);
        image.symbols().find(address).map(|symbol| image.symbols().name(symbol.index, true));
        _ = (image.inlined(address, true), program.tables.function(address));
        let values = [STACK_POINTER + 32, STACK_POINTER, offset].map(u64::to_le_bytes);
        let registers = Registers { abi: 2, values: Words::new(values.as_flattened(), ByteOrder::Little) };
        let frame =
            Frame::sampled(architecture, &registers, mask).expect("the registers are the needed ones");
        unwind(frame, stack, &[], None, &mut program, |_, is_return| {
            frames += usize::from(is_return);
            true
        });
    }
    frames > 0
}

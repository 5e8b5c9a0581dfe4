//! The symbols of a kernel and its modules, from the text of `/proc/kallsyms`.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use perfpipe_common::{BuildId, VirtAddr};
use perfpipe_system::modules;

use crate::table::{Binding, Entry, Strings};
use crate::{Bytes, LinkAddr, Missing, SymbolTable};

pub const RUNNING: &str = "/proc/kallsyms";
const PAGE: u64 = 4096;
/// Room for a usual kernel's list. `/proc` gives no size, and growing would copy it several times.
const EXPECTED_SIZE: usize = 16 << 20;
/// So much of the running kernel's list must agree with a copy.
const HEAD: u64 = 32 << 10;
/// So many bytes of a word are looked at together.
const STEP: usize = 8;

/// A table for the kernel itself, and one for each module. Addresses are those of one boot.
#[derive(Debug, Default)]
pub struct KernelSymbols {
    core: SymbolTable,
    modules: HashMap<Vec<u8>, SymbolTable>,
    /// Where each module starts and which build it is, if the list says.
    builds: HashMap<Vec<u8>, (u64, BuildId)>,
    core_file: Option<PathBuf>,
}

struct Line {
    address: u64,
    /// `None` for a note on a module, whose name is its build id.
    binding: Option<Binding>,
    name: Range<usize>,
    /// With its brackets; empty for the kernel itself.
    module: Range<usize>,
}

impl KernelSymbols {
    /// `path` is the user's choice or a well-known one, and may be a pipe.
    pub fn read(path: &Path) -> Result<KernelSymbols, Missing> {
        // The kernel's own list has no size.
        let is_saved = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let text = if is_saved { Bytes::map(path)? } else { Self::text(path)?.into() };
        let core_file = path.ends_with("kallsyms").then(|| path.with_file_name("kcore"));
        Ok(KernelSymbols { core_file, ..Self::parse(text)? })
    }

    /// What [`read`](Self::read) gives for the running kernel, from a `copy` that any boot of this build has left.
    /// The kernel needs five times as long to print its list. `None` if the copy is damaged or lacks a module.
    pub(crate) fn running_from(copy: &Path) -> Option<KernelSymbols> {
        let mut head = Vec::new();
        File::open(RUNNING).ok()?.take(HEAD).read_to_end(&mut head).ok()?;
        head.truncate(head.iter().rposition(is_line_end)?);
        let (head, loaded) =
            (Self::parse(head).ok()?, modules::loaded(Path::new("/proc"), Path::new("/sys")));
        let moved = Self::of_sound_copy(&Bytes::map(copy).ok()?)?.moved_to(&head.core, &loaded)?;
        Some(KernelSymbols { core_file: Some(Path::new(RUNNING).with_file_name("kcore")), ..moved })
    }

    /// A crash can leave blocks of zeros in a file.
    fn of_sound_copy(text: &Bytes) -> Option<KernelSymbols> {
        memchr::memchr(0, text).is_none().then(|| Self::parse(text.clone()).ok())?
    }

    /// As it would be in the boot whose list starts with `head`, and which has these modules.
    fn moved_to(mut self, head: &SymbolTable, loaded: &[modules::Module]) -> Option<KernelSymbols> {
        // The head must reach the kernel's code, and the copy must not have been cut short.
        head.address_of(b"_stext").and(self.core.last_address_of(b"_etext"))?;
        let mut moved = KernelSymbols::default();
        for module in loaded {
            let name = format!("[{}]", module.name).into_bytes();
            let (listed, id) = self.builds.remove(&name).filter(|build| Some(build.1) == module.id)?;
            if let Some(table) = self.modules.remove(&name) {
                moved.modules.insert(name.clone(), table.moved_by(module.start.0.wrapping_sub(listed))?);
            }
            moved.builds.insert(name, (module.start.0, id));
        }
        let distance = self.core.distance_to(head)?;
        Some(KernelSymbols { core: self.core.moved_by(distance)?, ..moved })
    }

    /// The running kernel's list gets a note on each module.
    pub(crate) fn text(path: &Path) -> std::io::Result<Vec<u8>> {
        let mut text = Vec::with_capacity(EXPECTED_SIZE);
        File::open(path)?.read_to_end(&mut text)?;
        text.extend(if path == Path::new(RUNNING) { modules::notes() } else { Vec::new() });
        Ok(text)
    }

    /// Where the memory of the listed boot would be: `kcore` beside `kallsyms`, in `/proc` or a copy of it.
    pub fn core_file(&self) -> Option<&Path> {
        self.core_file.as_deref()
    }

    /// From the text of a list. It fails if no line has an address.
    pub fn parse(text: impl Into<Bytes>) -> Result<KernelSymbols, Missing> {
        let bytes: Bytes = text.into();
        let text = &bytes[..];
        if u32::try_from(text.len()).is_err() {
            return Err(Missing::Unreadable("a symbol list of 4 GB or more".to_owned()));
        }
        if matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(Missing::Unreadable("it is text in UTF-16: save it as UTF-8".to_owned()));
        }
        let mut start = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let (mut symbols, mut is_hidden) = (KernelSymbols::default(), None);
        symbols.core.reserve(text.len() / 32);
        while start < text.len() {
            let line = parse_line(text, &mut start);
            start += text[start..].iter().take_while(|byte| !is_line_end(byte)).count() + 1;
            let Some(Line { address, binding, name, module }) = line else { continue };
            is_hidden = Some(address == 0 && is_hidden != Some(false));
            let Some(binding) = binding else {
                let id = str::from_utf8(&text[name]).ok().and_then(BuildId::from_hex);
                symbols.builds.extend(id.map(|id| (text[module].to_vec(), (address, id))));
                continue;
            };
            let table = if module.is_empty() {
                &mut symbols.core
            } else {
                symbols.modules.entry(text[module].to_vec()).or_default()
            };
            let strings = Strings::FIRST;
            table.extend([Entry {
                start: address,
                end: u64::MAX,
                sized: false,
                binding,
                strings,
                name: name.start as u32,
            }]);
        }
        match is_hidden {
            None => {
                return Err(Missing::Unreadable(
                    "it has no lines of the form `ADDRESS TYPE NAME`".to_owned(),
                ));
            }
            Some(true) => return Err(Missing::HiddenAddresses),
            Some(false) => {}
        }
        for table in symbols.modules.values_mut().chain([&mut symbols.core]) {
            table.set_text(bytes.clone());
            table.sort();
            table.limit_last(|start| (2 * PAGE - start % PAGE) as u32);
        }
        Ok(symbols)
    }

    /// The kernel's own, without those of its modules.
    pub fn core(&self) -> &SymbolTable {
        &self.core
    }

    /// What takes an address in a recorded module, which lay at `start`, to one of this list. A module can be loaded
    /// again in another place or as another build, so the list must show that it is the same.
    pub fn shift_of_module(
        &self,
        name: &[u8],
        start: VirtAddr,
        id: Option<BuildId>,
        may_be_same_boot: bool,
    ) -> Result<u64, Missing> {
        // The first function lies at the start, or just after the padding there.
        let starts_there = |table: &SymbolTable| {
            let nearby =
                (start.0..start.0.saturating_add(PAGE)).step_by(4).filter_map(|at| table.find(LinkAddr(at)));
            nearby.take(1).any(|first| first.start.0 >= start.0)
        };
        match (self.module(name), self.builds.get(name), id) {
            (Some(_), Some((listed, build)), Some(id)) => {
                build.matches(&id).then(|| listed.wrapping_sub(start.0))
            }
            _ if !may_be_same_boot => return Err(Missing::OtherKernel),
            (Some(_), Some((listed, _)), None) => (*listed == start.0).then_some(0),
            (table, ..) => table.is_some_and(starts_there).then_some(0),
        }
        .ok_or(Missing::OtherModule)
    }

    /// `name` is in brackets, as in `[ext4]`.
    pub fn module(&self, name: &[u8]) -> Option<&SymbolTable> {
        self.modules.get(name)
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Reads on from `at`, but not past the line's end. Anything but a code or data symbol gives `None`, as do blank
/// lines and headings.
#[inline(always)]
fn parse_line(text: &[u8], at: &mut usize) -> Option<Line> {
    let word = |at: &mut usize| {
        *at += text[*at..].iter().take_while(|byte| **byte <= b' ' && !is_line_end(byte)).count();
        let start = *at;
        *at += length_of_word(&text[start..]);
        start..*at
    };
    // The kernel's own layout needs no search for the first two words.
    let usual = match text[*at..].first_chunk() {
        Some::<&[u8; 19]>([digits @ .., b' ', kind @ b'A'..=b'z', b' ']) => {
            parse_hex(digits).zip(Some(*kind))
        }
        _ => None,
    };
    let (address, kind) = if let Some(usual) = usual {
        *at += 19;
        usual
    } else {
        let address = parse_hex(&text[word(at)])?;
        let [kind] = text[word(at)] else { return None };
        (address, kind)
    };
    let binding = match kind {
        b'W' | b'w' => Some(Binding::Weak),
        b'T' | b'D' | b'B' => Some(Binding::Global),
        b't' | b'd' | b'b' => Some(Binding::Local),
        modules::NOTE_TYPE => None,
        _ => return None,
    };
    let name = word(at);
    // Arm marks where code and data alternate with names like `$x`.
    (!name.is_empty() && text[name.start] != b'$').then(|| Line { address, binding, name, module: word(at) })
}

/// Up to the first space or control character.
#[inline(always)]
fn length_of_word(text: &[u8]) -> usize {
    let ends = text.as_chunks().0.iter().zip((0..).step_by(STEP)).find_map(|(bytes, at)| {
        let bytes = u64::from_le_bytes(*bytes);
        // The lowest byte that has to borrow is the first that is too small.
        let blanks = bytes.wrapping_sub(each(b' ' + 1)) & !bytes & each(0x80);
        (blanks != 0).then(|| at + blanks.trailing_zeros() as usize / 8)
    });
    ends.unwrap_or_else(|| text.iter().take_while(|&&byte| byte > b' ').count())
}

/// With or without `0x`, in either case.
#[inline(always)]
fn parse_hex(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    let (excess, digits) = match digits.split_last_chunk::<16>() {
        Some((excess, digits)) => (excess, *digits),
        None if digits.is_empty() => return None,
        None => (
            &[][..],
            std::array::from_fn(|at| (at + digits.len()).checked_sub(16).map_or(b'0', |at| digits[at])),
        ),
    };
    let [high, low] = *digits.as_chunks().0 else { return None };
    let number = parse_eight_digits(high)? << 32 | parse_eight_digits(low)?;
    excess.iter().all(|&digit| digit == b'0').then_some(number)
}

/// All in one word.
#[inline(always)]
fn parse_eight_digits(digits: [u8; STEP]) -> Option<u64> {
    let digits = u64::from_be_bytes(digits);
    // Each sum sets the top bit of those bytes that have reached a bound.
    let within = |bytes: u64, low: u8, high: u8| {
        bytes.wrapping_add(each(0x80 - low)) & !bytes.wrapping_add(each(0x7f - high))
    };
    let sound = (within(digits, b'0', b'9') | within(digits | each(0x20), b'a', b'f')) & !digits;
    // A letter has bit 6, and its low bits count from 1.
    let values = (digits & each(15)) + 9 * (digits >> 6 & each(1));
    let pairs = (values | values >> 4) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs | pairs >> 8) & 0x0000_ffff_0000_ffff;
    (sound & each(0x80) == each(0x80)).then_some((fours | fours >> 16) & 0xffff_ffff)
}

#[inline(always)]
fn each(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; STEP])
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "ffffffff81000000 T _text\nffffffff81000000 T startup\nffffffff81000040 t helper\n\
                         ffffffffc0001000 t mount\t[ext4]\n";

    fn name(table: &SymbolTable, address: u64) -> Option<String> {
        table.find(LinkAddr(address)).map(|symbol| String::from_utf8(table.name(symbol.index, true)).unwrap())
    }

    #[test]
    fn the_list_reads_the_same_however_it_was_saved() {
        let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n"));
        let typed = CLEAN.replace("ffffffff", "  0xFFFFFFFF").replace('\t', "   ");
        let unsorted: Vec<_> = [3, 2, 0, 1].iter().map(|&line| CLEAN.lines().nth(line).unwrap()).collect();
        for text in [
            CLEAN.to_owned(),
            windows,
            typed,
            CLEAN.replace("ffffffff", "00ffffffff"),
            unsorted.join("\n"),
            CLEAN.trim_end().to_owned(),
        ] {
            let symbols = KernelSymbols::parse(text.into_bytes()).unwrap();
            assert_eq!(name(symbols.core(), 0xffff_ffff_8100_003f).unwrap(), "startup");
            assert_eq!(name(symbols.core(), 0xffff_ffff_8100_0040).unwrap(), "helper");
            assert_eq!(name(symbols.core(), 0xffff_ffff_c000_1000), None);
            assert_eq!(name(symbols.module(b"[ext4]").unwrap(), 0xffff_ffff_c000_1008).unwrap(), "mount");
            assert_eq!(symbols.core().address_of(b"_text"), Some(LinkAddr(0xffff_ffff_8100_0000)));
        }
    }

    #[test]
    fn a_module_is_named_only_as_the_build_and_in_the_place_that_were_recorded() {
        let shift = |notes: &str, start: u64, id: Option<u8>| {
            let symbols = KernelSymbols::parse(format!("{CLEAN}{notes}").into_bytes()).unwrap();
            symbols
                .shift_of_module(
                    b"[ext4]",
                    VirtAddr(0xffff_ffff_c000_0000 + start),
                    id.map(|id| BuildId::new(&[id])),
                    true,
                )
                .ok()
        };
        let note = "ffffffffc0001000 I ab\t[ext4]\n";
        assert_eq!([0x1000, 0, 0x1800].map(|start| shift("", start, Some(0xab))), [Some(0), None, None]);
        assert_eq!(
            [Some(0xab), Some(0xcd), None].map(|id| shift(note, 0x1000, id)),
            [Some(0), None, Some(0)]
        );
        assert_eq!([Some(0xab), Some(0xcd), None].map(|id| shift(note, 0, id)), [Some(0x1000), None, None]);
    }

    #[test]
    fn every_byte_is_a_digit_or_not_in_every_place() {
        for (place, byte) in (0..16).flat_map(|place| (0..=u8::MAX).map(move |byte| (place, byte))) {
            let mut digits = *b"9fA0123bcDeF5678";
            digits[place] = byte;
            let text = str::from_utf8(&digits).ok().filter(|_| byte != b'+');
            assert_eq!(parse_hex(&digits), text.and_then(|text| u64::from_str_radix(text, 16).ok()));
        }
    }

    #[test]
    fn a_copy_stands_for_another_boot_only_if_it_has_all_of_that() {
        let whole = format!("{CLEAN}ffffffff81000080 T _etext\nffffffffc0001000 I ab\t[ext4]\n");
        let whole = whole.replace("_text", "_stext");
        let head = "ffffffff9a000000 T _stext\nffffffff9a000000 T startup\nffffffff9a000040 t helper\n";
        let moved = |copy: &str, head: &str, loaded: &[(&str, u8)]| {
            let loaded = Vec::from_iter(loaded.iter().map(|&(name, id)| modules::Module {
                name: name.to_owned(),
                start: VirtAddr(0xffff_ffff_c070_0000),
                size: 0,
                id: Some(BuildId::new(&[id])),
            }));
            let head = KernelSymbols::parse(head.as_bytes().to_vec()).unwrap();
            KernelSymbols::of_sound_copy(&copy.as_bytes().to_vec().into())?.moved_to(&head.core, &loaded)
        };
        let symbols = moved(&whole, head, &[("ext4", 0xab)]).unwrap();
        assert_eq!(name(symbols.core(), 0xffff_ffff_9a00_007f).unwrap(), "helper");
        assert_eq!(name(symbols.core(), 0xffff_ffff_8100_0040), None);
        assert_eq!(name(symbols.core(), 0xffff_ffff_9a00_3000), None);
        assert_eq!(name(symbols.module(b"[ext4]").unwrap(), 0xffff_ffff_c070_0008).unwrap(), "mount");
        assert_eq!(symbols.shift_of_module(b"[ext4]", VirtAddr(0xffff_ffff_c070_0000), None, true), Ok(0));
        assert!(moved(&whole, head, &[]).unwrap().module(b"[ext4]").is_none());

        assert!(moved(&whole, head, &[("ext4", 0xcd)]).is_none(), "another build of the module");
        assert!(moved(&whole, head, &[("ext4", 0xab), ("xfs", 1)]).is_none(), "a later module");
        assert!(moved(&whole.replace("t mount", "\0\0\0"), head, &[]).is_none(), "a hole");
        assert!(moved(&whole.replace("_etext", "last"), head, &[]).is_none(), "a copy that was cut short");
        assert!(
            moved(&whole, &head.replace("40 t", "50 t"), &[]).is_none(),
            "functions that have moved apart"
        );
        assert!(moved(&whole, &head.replace("helper", "other"), &[]).is_none(), "other names");
    }

    #[test]
    fn a_list_of_zeros_names_its_cause() {
        let hidden = KernelSymbols::parse(b"0000000000000000 T _text\n".to_vec());
        assert_eq!(hidden.unwrap_err(), Missing::HiddenAddresses);
    }
}

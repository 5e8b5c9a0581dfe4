//! A binary's call frame information: `.eh_frame` with or without its index, and `.debug_frame`.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use perfpipe_symbols::{Bytes, Image, LinkAddr};

use crate::architecture::Register;
use crate::derive::{Callees, Program};
use crate::instruction::call_before;
use crate::rule::{Basis, Cfa, Kind, Recovery};
use crate::{Architecture, CallSite, Rule, go, stubs};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;

/// Memory that working out a rule needs. A worker keeps one.
#[derive(Debug, Default)]
pub struct Scratch(UnwindContext<usize>);

/// The start of each function, and where its entry is in a section. Sorted.
type Index = Vec<(u64, usize)>;

/// Nothing is read before a rule is asked for, and a whole section only if it has no index of its own.
#[derive(Debug)]
pub struct FrameTables {
    architecture: Architecture,
    bases: BaseAddresses,
    eh_frame: Option<Bytes>,
    eh_frame_hdr: Option<Bytes>,
    eh_frame_index: OnceLock<Index>,
    debug_frame: OnceLock<Option<(Bytes, Index)>>,
    callees: Callees,
}

impl FrameTables {
    /// Finds the binary's tables. Rules are worked out only when asked for.
    pub fn new(image: &Image, architecture: Architecture) -> FrameTables {
        let start = |name| image.section_range(name).map_or(0, |range| range.start.0);
        let header = image.frame_index();
        let bases = BaseAddresses::default().set_text(start(".text")).set_got(start(".got"));
        let mut tables =
            FrameTables::without_sections(architecture, bases.set_eh_frame_hdr(header.unwrap_or_default().0));
        tables.eh_frame_hdr = header.and_then(|address| image.bytes_at(address));
        let by_header = || Some(LinkAddr(tables.header()?.eh_frame_ptr().direct().ok()?)..LinkAddr(u64::MAX));
        if let Some(range) = image.section_range(".eh_frame").or_else(by_header) {
            let size = range.end.0 - range.start.0;
            tables.eh_frame =
                image.bytes_at(range.start).and_then(|rest| rest.slice(0, size.min(rest.len() as u64)));
            tables.bases = tables.bases.set_eh_frame(range.start.0);
        }
        tables
    }

    /// The rule that lies `into` a generated function, by an `.eh_frame` that describes it alone. JITs disagree on
    /// where they take that to lie, so the function starts wherever its entry says.
    pub fn generated_rule(
        eh_frame: &[u8],
        into: u64,
        architecture: Architecture,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        const ANYWHERE: u64 = 1 << 30;
        let tables =
            FrameTables::without_sections(architecture, BaseAddresses::default().set_eh_frame(ANYWHERE));
        let section = tables.open_eh_frame(eh_frame);
        let &[(start, offset)] = &tables.index(&section)[..] else { return None };
        tables.rule_in(&section, offset, start.checked_add(into)?, scratch).map(|(rule, _)| rule)
    }

    fn without_sections(architecture: Architecture, bases: BaseAddresses) -> FrameTables {
        let (eh_frame, eh_frame_hdr, eh_frame_index, debug_frame, callees) = Default::default();
        FrameTables { architecture, bases, eh_frame, eh_frame_hdr, eh_frame_index, debug_frame, callees }
    }

    /// The rule for the instruction at `address`, or for the call before it if it `is_return`.
    pub fn rule(
        &self,
        image: &Image,
        address: LinkAddr,
        is_return: bool,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        self.described(image, address, is_return, scratch).or_else(|| {
            let scratch = RefCell::new(scratch);
            let described = &|target| self.described(image, target, false, &mut scratch.borrow_mut());
            Program { image, architecture: self.architecture, described, callees: &self.callees }
                .rule(address, is_return)
        })
    }

    fn described(
        &self,
        image: &Image,
        address: LinkAddr,
        is_return: bool,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        if let Some(rule) = go::rule(image, address, is_return, self.architecture) {
            return Some(rule);
        }
        let (architecture, instruction) = (self.architecture, address.0.checked_sub(is_return.into())?);
        let described = self
            .in_eh_frame(instruction, scratch)
            .or_else(|| self.in_debug_frame(image, instruction, scratch));
        match described {
            Some((rule, end)) if address.0 < end => Some(rule),
            // The code before a signal's return path may be the end of any function.
            described => stubs::signal_return(image, address, architecture)
                .or_else(|| stubs::coroutine_root(image, address, architecture).filter(|_| is_return))
                .or(described.map(|(rule, _)| rule))
                .or_else(|| stubs::plt_stub(image, address, architecture).filter(|_| !is_return)),
        }
    }

    /// As [`Code::frame_size`](crate::Code::frame_size).
    pub fn frame_size(&self, image: &Image, address: LinkAddr, is_return: bool) -> Option<u64> {
        let function = self.function(LinkAddr(address.0.checked_sub(is_return.into())?))?;
        let program =
            Program { image, architecture: self.architecture, described: &|_| None, callees: &self.callees };
        program.frame_size(function.start, address, is_return)
    }

    /// What comes before `address`, if that is to be returned to.
    pub fn call_before(&self, image: &Image, address: LinkAddr, scratch: &mut Scratch) -> CallSite {
        match call_before(image, address, self.architecture) {
            None => CallSite::NoCall,
            Some(Some(target))
                if stubs::plt_stub(image, target, self.architecture).is_none()
                    && self.described(image, target, false, scratch).is_some() =>
            {
                CallSite::OfDescribed
            }
            Some(_) => CallSite::Open,
        }
    }

    fn header(&self) -> Option<ParsedEhFrameHdr<Slice<'_>>> {
        EhFrameHdr::new(self.eh_frame_hdr.as_ref()?, LittleEndian)
            .parse(&self.bases, self.architecture.word())
            .ok()
    }

    fn vendor(&self) -> Vendor {
        if self.architecture == Architecture::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
    }

    /// The bounds of the function that `.eh_frame` has at `address`.
    pub fn function(&self, address: LinkAddr) -> Option<Range<LinkAddr>> {
        let (section, offset) = self.eh_frame_entry(address.0)?;
        let entry = section.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset).ok()?;
        entry.contains(address.0).then(|| LinkAddr(entry.initial_address())..LinkAddr(entry.end_address()))
    }

    fn in_eh_frame(&self, address: u64, scratch: &mut Scratch) -> Option<(Rule, u64)> {
        let (section, offset) = self.eh_frame_entry(address)?;
        self.rule_in(&section, offset, address, scratch)
    }

    /// The section, and where in it the last entry that starts at or before `address` is.
    fn eh_frame_entry(&self, address: u64) -> Option<(EhFrame<Slice<'_>>, usize)> {
        let section = self.open_eh_frame(self.eh_frame.as_ref()?);
        let header = self.header();
        let offset = match header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => {
                let entry = table.lookup(address, &self.bases).ok()?.direct().ok()?;
                entry.checked_sub(self.bases.eh_frame.section?)?.try_into().ok()?
            }
            None => find(self.eh_frame_index.get_or_init(|| self.index(&section)), address)?,
        };
        Some((section, offset))
    }

    fn in_debug_frame(&self, image: &Image, address: u64, scratch: &mut Scratch) -> Option<(Rule, u64)> {
        let load = || {
            let bytes = image.debug_section(".debug_frame")?;
            let index = self.index(&self.open_debug_frame(&bytes));
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(load).as_ref()?;
        self.rule_in(&self.open_debug_frame(bytes), find(index, address)?, address, scratch)
    }

    fn open_eh_frame<'a>(&self, bytes: &'a [u8]) -> EhFrame<Slice<'a>> {
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_address_size(self.architecture.word());
        section.set_vendor(self.vendor());
        section
    }

    fn open_debug_frame<'a>(&self, bytes: &'a [u8]) -> DebugFrame<Slice<'a>> {
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_address_size(self.architecture.word());
        section.set_vendor(self.vendor());
        section
    }

    /// Damage ends it.
    fn index<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Index {
        let (mut entries, mut index) = (section.entries(&self.bases), Index::new());
        while let Ok(Some(entry)) = entries.next() {
            // A linker that drops a function leaves its entry behind, at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index
    }

    /// Also gives the end of the function.
    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
        scratch: &mut Scratch,
    ) -> Option<(Rule, u64)> {
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok();
        let entry: Entry<'a> = entry.filter(|entry| entry.contains(address))?;
        let row = entry.unwind_info_for_address(section, &self.bases, &mut scratch.0, address).ok()?;
        let code =
            |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
        let mut rule = Rule {
            kind: if entry.is_signal_trampoline() { Kind::Signal } else { Kind::Call },
            basis: Basis::Table,
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Cfa::Offset(Register::of(*register)?, (*offset).try_into().ok()?)
                }
                CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
            },
            return_address: Register::of(entry.cie().return_address_register())?,
            stored: Default::default(),
            others: Vec::new(),
        };
        let last = self.architecture.program_counter().0;
        for (register, how) in row.registers() {
            let Some(register) = Register::of(*register).filter(|register| register.0 <= last) else {
                continue;
            };
            let recovery = match how {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => match i16::try_from(*offset) {
                    Ok(near) => {
                        rule.stored.push((register, near));
                        continue;
                    }
                    Err(_) => Recovery::At(*offset),
                },
                RegisterRule::Undefined if register == rule.return_address => {
                    return Some((Rule::outermost(self.architecture), entry.end_address()));
                }
                RegisterRule::ValOffset(offset) => Recovery::Offset(*offset),
                RegisterRule::Register(other) => {
                    Register::of(*other).map_or(Recovery::Undefined, Recovery::Register)
                }
                RegisterRule::Expression(expression) => Recovery::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Recovery::Expression(code(expression)?),
                _ => Recovery::Undefined,
            };
            rule.others.push((register, recovery));
        }
        Some((rule, entry.end_address()))
    }
}

fn find(index: &Index, address: u64) -> Option<usize> {
    index[..index.partition_point(|&(start, _)| start <= address)].last().map(|&(_, offset)| offset)
}

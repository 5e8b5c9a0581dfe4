//! Puts a function's code, samples, debug information and source together.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_disassembly::{Decoded, InstructionSet, Syntax, Use, disassemble};
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Code, Excerpt, SourceLine};
use perfpipe_profile::{Profile, Weight, short_names};
use perfpipe_symbols::{Identity, Image, LinkAddr, Processor, SourceFrame};

use super::function::Bounds;
use super::lines_only;
use super::sources::Sources;
use super::{Annotator, Function, Inlined, Instruction, Line, LineIndex, Listing, Sampled, Target};

const LARGEST_FUNCTION_MB: u64 = 8;
const LONGEST_INSTRUCTION: u64 = 15;
const NOT_IN_FILE: &str = "its samples lie outside the file's code; record again";

type Weights = BTreeMap<LinkAddr, Weight>;

pub fn listing(annotator: &Annotator, profile: &Profile, code: &Code, sampled: &Sampled) -> Result<Listing> {
    code.check()?;
    let function = &sampled.function;
    if let Some(source) = code.source_of(function.start) {
        return Ok(lines_only::listing(sampled, source, &annotator.sources));
    }
    let mut weights = Weights::new();
    for &(offset, weight) in &sampled.samples {
        *weights.entry(code.address_at(offset).context(NOT_IN_FILE)?).or_default() += weight;
    }
    let (range, name) = extent(function, code, &weights)?;
    ensure!(
        range.end.0.saturating_sub(range.start.0) <= LARGEST_FUNCTION_MB << 20,
        "it is larger than the limit of {LARGEST_FUNCTION_MB} MB; `perfpipe report --sort srcline` gives its lines"
    );
    let excerpt = code.read(range)?;
    let instructions = decode(&excerpt, weights, function, annotator.syntax)?;
    let mut listing = Listing {
        function: function.clone(),
        name,
        full_name: None,
        start: excerpt.code.start.0,
        total: sampled.total,
        instructions,
        lines: Vec::new(),
        source_notes: Vec::new(),
        has_code: true,
        is_of_inlined: sampled.inlined.is_some(),
        notes: notes(function, excerpt.image, &profile.modules[function.module.0 as usize].path),
    };
    if let Some(image) = excerpt.image {
        add_lines(&mut listing, image, code, &annotator.sources);
    }
    if let Some(name) = &sampled.inlined {
        listing
            .instructions
            .retain(|instruction| instruction.inlined.iter().any(|inlined| inlined.function == *name));
    }
    if profile.has_short_names {
        listing.shorten_names();
    }
    if let Some(inlined) = &sampled.inlined {
        let short = short_names::of_names([&**inlined].into_iter(), Workers::ONE).into_values().next();
        let short = short.as_ref().filter(|_| profile.has_short_names).unwrap_or(inlined);
        let host = listing.full_name.as_ref().unwrap_or(&listing.name);
        listing.full_name = Some(format!("{inlined} (inlined into {host})"));
        listing.name = format!("{short} (inlined into {})", listing.name);
    }
    link_jumps(&mut listing.instructions);
    Ok(listing)
}

/// What to read, and what to call it.
fn extent(function: &Function, code: &Code, weights: &Weights) -> Result<(Range<LinkAddr>, String)> {
    let (start, mut name) = (function.start, function.name());
    let range = match function.bounds {
        Bounds::Symbol(_) => {
            let (end, linked) = code.symbol(start).context("its symbol is gone; start perfpipe again")?;
            // Demangling drops the suffix that tells a clone from its original.
            let linked = printable(&linked);
            let suffix = linked.find('.').map_or("", |dot| &linked[dot..]);
            if linked.starts_with("_Z") && !linked.contains("..") && !name.ends_with(suffix) {
                name += suffix;
            }
            start..end
        }
        Bounds::UnwindRules { end, .. } => start..end,
        // Only a sample shows where an instruction starts.
        Bounds::Unknown => {
            let (first, last) = (weights.keys().next().zip(weights.keys().next_back()))
                .context("it has no symbol, no unwind rules and no samples; install its debug symbols")?;
            *first..LinkAddr(last.0.saturating_add(LONGEST_INSTRUCTION))
        }
    };
    Ok((range, name))
}

fn decode(
    excerpt: &Excerpt<'_>,
    weights: Weights,
    function: &Function,
    syntax: Syntax,
) -> Result<Vec<Instruction>> {
    let set = match excerpt.code.processor {
        Processor::X86_64 => InstructionSet::X86_64,
        Processor::X86 => InstructionSet::X86,
        Processor::Aarch64 => InstructionSet::Aarch64,
        Processor::Other => {
            bail!(
                "only x86 and aarch64 can be disassembled; `perfpipe report --sort srcline` gives its lines"
            )
        }
    };
    let (start, bytes) = (excerpt.code.start.0, &excerpt.code.bytes[..]);
    ensure!(start.checked_add(bytes.len() as u64).is_some(), NOT_IN_FILE);
    let mut weights: BTreeMap<u64, Weight> = weights
        .into_iter()
        .map(|(address, weight)| (address.0.wrapping_add(excerpt.distance), weight))
        .collect();
    let last = weights.keys().next_back().copied().filter(|_| function.bounds == Bounds::Unknown);
    let instruction = |decoded: Decoded, weight, overlaps| Instruction {
        address: decoded.address,
        bytes: bytes[(decoded.address - start) as usize..][..decoded.length].into(),
        target: target(&decoded, excerpt, function),
        stem: decoded.text,
        weight,
        line: None,
        inlined: Vec::new(),
        is_jump_target: false,
        overlaps,
    };
    let mut instructions: Vec<Instruction> = disassemble(bytes, start, set, syntax)
        .take_while(|decoded| last.is_none_or(|last| decoded.address <= last))
        .map(|decoded| {
            let weight = weights.remove(&decoded.address).unwrap_or_default();
            instruction(decoded, weight, false)
        })
        .collect();
    // Code may jump past a prefix, or hold data that puts the decoding out of step.
    for (address, weight) in weights {
        let rest = address.checked_sub(start).and_then(|into| bytes.get(into as usize..));
        let decoded = rest.and_then(|rest| disassemble(rest, address, set, syntax).next());
        instructions.push(instruction(decoded.context(NOT_IN_FILE)?, weight, true));
    }
    instructions.sort_by_key(|instruction| instruction.address);
    Ok(instructions)
}

fn target(decoded: &Decoded, excerpt: &Excerpt<'_>, function: &Function) -> Option<Target> {
    let (usage, address) = decoded.reference?;
    // In a module's file, a reference that the loader has yet to fill in points at or just past itself.
    let is_blank = excerpt.image.is_some_and(Image::is_relocatable)
        && address.wrapping_sub(decoded.address) <= decoded.length as u64;
    let referent = excerpt.referent(LinkAddr(address)).filter(|_| !is_blank);
    let name = referent.as_ref().map(|referent| {
        let into = if referent.into > 0 { format!("+{:#x}", referent.into) } else { String::new() };
        format!("{}{into}{}", referent.name, if referent.is_through_slot { "@got" } else { "" })
    });
    let leads_there = |is_through_slot| match usage {
        Use::Data => is_through_slot && (decoded.text.starts_with("call") || decoded.text.starts_with("jmp")),
        Use::Call | Use::Jump => true,
    };
    let function = referent.filter(|referent| leads_there(referent.is_through_slot)).and_then(|referent| {
        Some(Function {
            module: function.module,
            start: referent.start?,
            bounds: Bounds::Symbol(referent.name),
        })
    });
    Some(Target { usage, address, name, instruction: None, function })
}

fn link_jumps(instructions: &mut [Instruction]) {
    let addresses: Vec<u64> = instructions.iter().map(|instruction| instruction.address).collect();
    for from in 0..instructions.len() {
        if let Some(target) = instructions[from].target.as_mut().filter(|target| target.usage == Use::Jump)
            && let Ok(to) = addresses.binary_search(&target.address)
        {
            target.instruction = Some(to);
            instructions[to].is_jump_target = true;
        }
    }
}

fn notes(function: &Function, image: Option<&Image>, path: &str) -> Vec<String> {
    let has = |property: fn(&Image) -> bool| image.is_some_and(property);
    let notes = [
        (
            has(|image| image.identity() == Identity::Unchecked),
            "has no build id in the recording, so it cannot be proved to be the file that ran",
        ),
        (
            has(|image| !image.has_debug_info()) && !path.starts_with('['),
            "has no debug information, so there is no source; build it with -g, or install its debug symbols",
        ),
        (has(Image::is_relocatable), "is not linked, so its calls and its data have no targets"),
        (
            function.bounds == Bounds::Unknown,
            "has code with neither symbols nor unwind rules, which is shown from sample to sample",
        ),
    ];
    notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| format!("{path} {note}")).collect()
}

fn add_lines(listing: &mut Listing, image: &Image, code: &Code, sources: &Sources) {
    let Listing { instructions, lines, source_notes: notes, .. } = listing;
    let mut known: HashMap<(Vec<u8>, u32), LineIndex> = HashMap::default();
    let mut names: HashMap<Vec<u8>, String> = HashMap::default();
    for instruction in instructions {
        let mut line_of = |frame: &mut SourceFrame| {
            let entry = known.entry((frame.file.take()?, frame.line?));
            Some(*entry.or_insert_with_key(|(path, number)| {
                let (text, note) = sources.line(path, *number, image.bytes().written_at());
                notes.extend(note.filter(|note| !notes.contains(note)));
                let place = SourceLine { path: printable(path).into(), number: *number, function_start: 0 };
                lines.push(Line { place, text, weight: Weight::default(), with_inlined: Weight::default() });
                LineIndex(lines.len() - 1)
            }))
        };
        let mut frames = image.inlined(LinkAddr(instruction.address), true);
        let places: Vec<Option<LineIndex>> = frames.iter_mut().map(&mut line_of).collect();
        instruction.line = places.first().copied().flatten();
        for (frame, &called_at) in frames.into_iter().zip(places.iter().skip(1)) {
            let name = frame.function.unwrap_or_else(|| b"[unknown]".into());
            let function = names.entry(name).or_insert_with_key(|name| code.spelled(name)).clone();
            instruction.inlined.push(Inlined { function, called_at });
        }
        if let Some(LineIndex(inner)) = instruction.line {
            lines[inner].weight += instruction.weight;
        }
        // A recursive function can be inlined at the same line several times over.
        let places: BTreeSet<LineIndex> = instruction.lines().map(|(line, _)| line).collect();
        places.into_iter().for_each(|line| lines[line.0].with_inlined += instruction.weight);
    }
}

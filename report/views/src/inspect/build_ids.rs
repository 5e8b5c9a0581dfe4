//! Lists of binaries and their build ids.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use perfpipe_common::text::printable;
use perfpipe_common::{BuildId, FeatureId, Form};
use perfpipe_engine::model::BinaryId;
use perfpipe_engine::{Engine, Interner, Naming, Needs, Outcome, Visit, Visitor};

/// A line for each binary in the recording's table. If `only_hit`, or if there is no table, a line for
/// each binary that a sample hit.
pub fn of_recording(engine: Engine, only_hit: bool) -> Result<Vec<String>> {
    let line = |id: Option<BuildId>, path: &[u8]| {
        format!("{:<40} {}", id.map(|id| id.to_string()).unwrap_or_default(), printable(path))
    };
    let features = &engine.metadata().features;
    // Hardware trace is not decoded, so there is no telling what it hit.
    let only_hit = only_hit && features.get(FeatureId::AUXTRACE).is_none();
    let mut table: Vec<_> = features.build_ids().collect();
    let mut lines = Interner::default();
    if only_hit || table.is_empty() || engine.recording.form == Form::Pipe {
        let Outcome { index, harvest, .. } = engine.fold(Needs::naming(Naming::Nothing), &HitBinaries)?;
        let hit: BTreeSet<BinaryId> = harvest.states.into_iter().flatten().collect();
        table = index.metadata.features.build_ids().collect();
        if only_hit || table.is_empty() {
            let mut binaries: Vec<_> = hit.iter().map(|&id| index.model.binary(id)).collect();
            let row_of = |path: &[u8]| table.iter().position(|row| row.path == path);
            binaries.sort_by_cached_key(|binary| row_of(&binary.path).unwrap_or(usize::MAX));
            // In a pipe, the id of a binary may come after its map.
            let id_in_table = |path| row_of(path).map(|row| table[row].id);
            for binary in binaries {
                lines.intern(line(binary.build_id.or_else(|| id_in_table(&binary.path)), &binary.path));
            }
            return Ok(lines.into_values());
        }
    }
    table.iter().for_each(|row| _ = lines.intern(line(Some(row.id), &row.path)));
    Ok(lines.into_values())
}

struct HitBinaries;

impl Visitor for HitBinaries {
    type State = BTreeSet<BinaryId>;

    fn visit(&self, binaries: &mut Self::State, mut visit: Visit<'_, '_>) {
        visit.unfiltered_samples(|hit, _| {
            let leaf = hit.leaf();
            binaries.extend(hit.index.model.mapping(leaf.space, leaf.address).map(|map| map.binary));
        });
    }
}

/// The build id of the kernel that this program runs on.
pub fn of_running_kernel() -> Result<BuildId> {
    let notes = fs::read("/sys/kernel/notes").context("cannot read /sys/kernel/notes: is sysfs mounted?")?;
    BuildId::of_notes(&notes).context("the running kernel was linked without a build id")
}

/// A line for the running kernel and for each module, with the addresses that it covers.
pub fn of_kernel_maps() -> Result<Vec<String>> {
    let line = |id: Option<BuildId>, start: u64, end: u64, name: &str| {
        format!("{:<40} {start:016x} {end:016x} [{name}]", id.map(|id| id.to_string()).unwrap_or_default())
    };
    let (start, end) = kernel_extent().context("cannot read /proc/kallsyms")?;
    let mut lines = vec![line(Some(of_running_kernel()?), start, end, "kernel.kallsyms")];
    // A kernel that cannot load modules has no list of them.
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    lines.extend(modules.lines().filter_map(|module| {
        let [name, size, _, _, _, start, ..] = module.split(' ').collect::<Vec<_>>()[..] else { return None };
        let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
        let notes = fs::read(format!("/sys/module/{name}/notes/.note.gnu.build-id")).unwrap_or_default();
        Some(line(BuildId::of_notes(&notes), start, start.saturating_add(size.parse().ok()?), name))
    }));
    Ok(lines)
}

/// From the start of the code to the end of the data, or of the code if data has no symbols.
fn kernel_extent() -> std::io::Result<(u64, u64)> {
    let (mut start, mut end) = (None, 0);
    for line in BufReader::new(fs::File::open("/proc/kallsyms")?).lines() {
        let line = line?;
        let address = || u64::from_str_radix(line.split(' ').next()?, 16).ok();
        match line.rsplit(' ').next() {
            Some("_text" | "_stext") => start = start.or_else(address),
            Some("_etext" | "_edata") => end = end.max(address().unwrap_or(0)),
            _ => {}
        }
    }
    Ok((start.unwrap_or(0), end))
}

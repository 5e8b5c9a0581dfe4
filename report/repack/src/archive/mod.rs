//! `perfpipe archive`: the files that a recording needs, laid out as `--symfs` looks for them.
//!
//! Every address is resolved as fully as any view could ask, and what that opened goes into the archive.

mod bundle;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
pub use bundle::{Bundle, Packing};
use perfpipe_common::abi::CpuMode;
use perfpipe_common::text::{printable, printable_path};
use perfpipe_common::{FeatureId, Metadata};
use perfpipe_engine::model::{Binary, BinaryId, BinaryKind};
use perfpipe_engine::{
    AddressCache, CodeAddress, Detail, Engine, Naming, Needs, Outcome, Place, Visit, Visitor,
};
use perfpipe_symbols::{Bytes, Image};
use perfpipe_system::cache;

const CANNOT_WRITE: &str = "cannot write the archive";

#[derive(Default)]
struct Worker {
    seen: AddressCache,
    binaries: foldhash::HashSet<BinaryId>,
}

/// Fills `bundle`, and gives a sentence for each thing that it lacks.
pub fn gather(engine: Engine, bundle: &mut Bundle<'_>) -> Result<Vec<String>> {
    let Outcome { index, library, harvest } = engine.fold(Needs::naming(Naming::Some), &ResolveAll)?;
    let own = harvest.states;
    let binaries = index.model.binaries();
    let hit = own.iter().flat_map(|worker| &worker.binaries);
    let hit: BTreeMap<_, _> = hit.map(|&id| (id, &binaries[id.0 as usize])).collect();
    let (mut lacks, mut needs_kernel) = (Vec::new(), false);
    for (id, binary) in hit {
        let path = printable(&binary.path);
        if let Some(missing) = library.missing(id) {
            lacks.push(format!("{path} is not in the archive: {missing}"));
        } else if let Some(image) = library.image(id) {
            add_image(bundle, binary, image, &index.metadata).context(CANNOT_WRITE)?;
            lacks.extend(image.problems().iter().map(|problem| format!("{path} {problem}")));
        } else if binary.mode == CpuMode::GuestKernel {
            lacks.push("a guest's kernel symbols are not in the archive: copy them too".to_owned());
        } else {
            needs_kernel |= matches!(binary.kind, BinaryKind::Kernel { .. } | BinaryKind::Module { .. });
        }
    }
    // A jitdump that no sample hit still decides which addresses are left to the perf map.
    let dumps = (0..)
        .map(BinaryId)
        .zip(binaries)
        .filter(|(_, binary)| matches!(binary.kind, BinaryKind::JitDump { .. }));
    let with_dumps: BTreeSet<_> =
        own.iter().flat_map(|worker| &worker.binaries).copied().chain(dumps.map(|(id, _)| id)).collect();
    for (name, place) in with_dumps.into_iter().flat_map(|id| library.jit_files(&index.model, id)) {
        match read_jit_file(&place) {
            Ok(bytes) => bundle.add(&name, &bytes).context(CANNOT_WRITE)?,
            Err(error) => lacks.push(format!("{} is not in the archive: {error}", printable_path(&place))),
        }
    }
    if needs_kernel && let Some((id, list)) = library.kernel_list(&index.model) {
        match id {
            Some(id) => bundle.add_build(cache::KERNEL, id, &list),
            None => bundle.add(Path::new("/proc/kallsyms"), &list),
        }
        .context(CANNOT_WRITE)?;
    }
    lacks.sort();
    lacks.dedup();
    Ok(lacks)
}

struct ResolveAll;

impl Visitor for ResolveAll {
    type State = Worker;

    fn visit(&self, Worker { seen, binaries }: &mut Worker, mut visit: Visit<'_, '_>) {
        let scene = visit.scene;
        let mut look_up = |code: CodeAddress| {
            seen.get(code, &scene.index.model, |place: Place| {
                binaries.extend(place.binary);
                scene.frames_at(place, Detail { inlined: true, lines: true, exact: false });
                0
            });
        };
        visit.unfiltered_samples(|hit, resolver| {
            look_up(hit.leaf());
            resolver.walk(hit, usize::MAX, &mut look_up);
            let ends = hit.tail().branches.iter().flat_map(|branch| [branch.from, branch.to]);
            ends.for_each(|address| look_up(hit.anywhere(address)));
        });
    }
}

/// Unpacking makes a file the user's own, so only those that report has trusted come here.
fn read_jit_file(place: &Path) -> io::Result<Bytes> {
    if place.symlink_metadata()?.is_file() {
        Bytes::map(place)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

fn add_image(bundle: &mut Bundle<'_>, binary: &Binary, image: &Image, metadata: &Metadata) -> io::Result<()> {
    match binary.build_id {
        _ if matches!(binary.kind, BinaryKind::Kernel { .. }) => {
            let name =
                [b"/boot/vmlinux-", metadata.features.string(FeatureId::OSRELEASE).unwrap_or_default()]
                    .concat();
            bundle.add(Path::new(OsStr::from_bytes(&name)), image.bytes())?;
        }
        Some(id) => bundle.add_build(&binary.path, id, image.bytes())?,
        None => bundle.add(Path::new(OsStr::from_bytes(&binary.path)), image.bytes())?,
    }
    for (name, bytes) in image.debug_files_used() {
        bundle.add(&name, &bytes)?;
    }
    Ok(())
}

//! Carries out a plan.

use std::io;
use std::os::unix::fs::FileExt;

use perfpipe_common::Metadata;
use perfpipe_common::records::finished_round;
use perfpipe_system::Destination;

use crate::plan::Step;
use crate::spool::Spool;

/// Below this, a copy in the kernel costs more in system calls than it saves.
const MIN_COPY_BYTES: u64 = 32 << 10;
const BATCH_SIZE: usize = 256 << 10;

/// Writes the whole recording, in the form that suits `destination`.
pub fn write(
    steps: &[Step<'_>],
    spool: &Spool,
    mut metadata: Metadata,
    destination: &Destination,
    broke_off: bool,
) -> io::Result<()> {
    let mut writer = destination.writer(&metadata)?;
    let marker = finished_round(metadata.order());
    let (mut batch, mut aux_index) = (Vec::new(), Vec::new());
    for step in steps {
        let Step::Copy { file, bytes, aux_header } = step else {
            batch.extend_from_slice(&marker);
            continue;
        };
        if let Some((position, size)) = writer.position().zip(*aux_header) {
            aux_index.push((position + batch.len() as u64, size));
        }
        let source = spool.file_of(file)?;
        let length = bytes.end - bytes.start;
        if length >= MIN_COPY_BYTES || batch.len() >= BATCH_SIZE {
            writer.write(&batch)?;
            batch.clear();
        }
        if length >= MIN_COPY_BYTES {
            writer.copy_from(source, bytes.clone())?;
        } else {
            let start = batch.len();
            batch.resize(start + length as usize, 0);
            source.read_exact_at(&mut batch[start..], bytes.start)?;
        }
    }
    writer.write(&batch)?;

    if !aux_index.is_empty() {
        metadata.features.set_aux_index(&aux_index);
    }
    if broke_off { writer.break_off(&metadata) } else { writer.finish(&metadata) }
}

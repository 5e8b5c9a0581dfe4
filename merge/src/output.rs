//! Carries out a plan.

use std::io::{self, IoSlice};
use std::mem::take;

use perfpipe_common::Metadata;
use perfpipe_common::records::finished_round;
use perfpipe_system::Destination;

use crate::plan::Step;
use crate::spool::Spool;

/// Shorter runs are gathered from the mapped parts, which is quicker where no blocks can be shared.
const MIN_COPY_BYTES: u64 = 4 << 20;
/// Larger writes would take huge pages, which a virtual machine may first have to get back from its host.
const GATHERED_BYTES: u64 = 256 << 10;

/// Writes the whole recording, in the form that suits `destination`.
pub fn write(
    steps: &[Step<'_>],
    spool: &Spool,
    mut metadata: Metadata,
    destination: &Destination,
    broke_off: bool,
) -> io::Result<()> {
    let (mut writer, spooled) = (destination.writer(&metadata)?, spool.map()?);
    let marker = finished_round(metadata.order());
    let (mut gathered, mut aux_index, mut position) = (Vec::new(), Vec::new(), writer.position());
    let mut waiting = 0;
    for step in steps {
        let length = match step {
            Step::FinishedRound => {
                gathered.push(IoSlice::new(&marker));
                marker.len() as u64
            }
            Step::Copy { file, bytes, aux_header } => {
                aux_index.extend(position.zip(*aux_header));
                let source = file.section.as_ref().or(spooled.as_ref());
                let source = source.ok_or_else(|| io::Error::other("no records were set aside"))?;
                let (start, length) = ((bytes.start - source.offset().0) as usize, bytes.end - bytes.start);
                if length >= MIN_COPY_BYTES {
                    writer.write_gathered(&mut take(&mut gathered))?;
                    writer.copy_from(source.file(), bytes.clone())?;
                } else {
                    gathered.push(IoSlice::new(&source.bytes()[start..][..length as usize]));
                }
                length
            }
        };
        (position, waiting) = (position.map(|position| position + length), waiting + length);
        if waiting >= GATHERED_BYTES {
            writer.write_gathered(&mut take(&mut gathered))?;
            waiting = 0;
        }
    }
    writer.write_gathered(&mut gathered)?;

    if !aux_index.is_empty() {
        metadata.features.set_aux_index(&aux_index);
    }
    if broke_off { writer.break_off(&metadata) } else { writer.finish(&metadata) }
}

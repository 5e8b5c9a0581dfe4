//! Writes hardware trace as AUXTRACE records.

use perfpipe_common::Encoder;
use perfpipe_common::records::AuxTrace;

use crate::aux_ring::Stretch;
use crate::output::Sink;

/// Says where among the records it went. `label` names the ring.
pub fn write(label: AuxTrace, stretch: Stretch<'_>, sink: &mut Sink) -> Option<u64> {
    let (padded, mut header) = (stretch.len().next_multiple_of(8), Vec::with_capacity(AuxTrace::SIZE));
    // `perf report -D` tells the stretches apart by this alone.
    let reference = u64::from(label.ring).rotate_right(16) ^ stretch.offset;
    AuxTrace { size: padded as u64, offset: stretch.offset, reference, ..label }
        .encode(&mut Encoder::native(&mut header));
    let [front, back] = stretch.parts;
    sink.place(&[&header, front, back, &[0; 8][..padded - stretch.len()]])
}

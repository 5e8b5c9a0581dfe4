//! `.profile`. An input is the unpacked body, since no change to a whole file would get past its checksum.

use perfpipe_common::profile::{Fingerprint, Packed};
use perfpipe_tests::Scratch;

use super::report;

const PINNED: &[u8] = include_bytes!("../../../../common/tests/formats/version-1.profile");
const MAGIC_AND_VERSION: usize = 12;
const HEADER_SIZE: usize = 28;

pub fn seeds() -> Vec<Vec<u8>> {
    vec![zstd::decode_all(&PINNED[HEADER_SIZE..]).expect("the pinned profile is sound")]
}

pub fn feed(input: &[u8], scratch: &Scratch) -> bool {
    const COMMANDS: [&str; 6] = [
        "--stdio",
        "--format json -s host,sym",
        "--format folded",
        "--format html",
        "--format pprof",
        "--format profile",
    ];
    _ = Packed::read(&mut &[&PINNED[..MAGIC_AND_VERSION], input].concat()[..]);
    let body = zstd::bulk::compress(input, 1).expect("any bytes can be compressed");
    let (size, checksum) =
        ((body.len() as u64).to_le_bytes(), (Fingerprint::of(&body).0 as u64).to_le_bytes());
    let file = [&PINNED[..MAGIC_AND_VERSION], &size, &checksum, &body].concat();
    let is_sound = Packed::read(&mut &file[..]).ok().flatten().is_some_and(|packed| packed.unpack().is_ok());
    is_sound && report(&COMMANDS, &file, scratch.folder(), scratch)
}

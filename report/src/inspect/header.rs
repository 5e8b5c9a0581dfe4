//! The block of comments that tells where and how a recording was made.

use std::io::{self, Write};
use std::path::Path;

use perfpipe_common::text::printable;
use perfpipe_common::{FeatureId, Recording};

/// Writes the block. `full` adds the topology of the machine.
pub fn header(recording: &Recording, _path: &Path, _full: bool, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# ========")?;
    for (id, label) in [(FeatureId::HOSTNAME, "hostname"), (FeatureId::OSRELEASE, "os release")] {
        if let Some(text) = recording.metadata.features.string(id) {
            writeln!(out, "# {label} : {}", printable(text))?;
        }
    }
    writeln!(out, "# ========\n#")
}

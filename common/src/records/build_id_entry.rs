//! Which build of a binary a recording saw.

use super::{Record, RecordTooLong, encode_record};
use crate::abi::{CpuMode, Misc, RecordType};
use crate::build_id::MAX_LENGTH;
use crate::{BuildId, Encoder, Pid};

/// A row of the build-id table: in a pipe, a BUILD_ID record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildIdEntry {
    /// Whether the binary is a kernel's or a user's, of the host or of a guest.
    pub mode: CpuMode,
    /// [`Pid::NONE`] for the host, else the guest's process.
    pub machine: Pid,
    /// As in the binary's maps.
    pub path: Vec<u8>,
    /// The build that was mapped there.
    pub id: BuildId,
}

impl BuildIdEntry {
    /// Whether it is for the host's kernel, and names the file that perf found that in.
    pub fn is_of_kernel_file(&self) -> bool {
        let name = self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_module = name.split(|&byte| byte == b'.').skip(1).any(|ending| ending == b"ko");
        self.mode == CpuMode::Kernel
            && !is_module
            && !self.path.starts_with(b"[")
            && self.path.windows(7).any(|word| word == b"vmlinux")
    }

    /// `None` if the record is too short for its id.
    pub fn decode(record: &Record<'_>) -> Option<BuildIdEntry> {
        let mut fields = record.body();
        let (machine, bytes) = (Pid(fields.i32()?), fields.bytes(24)?);
        let length = if record.misc.has(Misc::BUILD_ID_SIZE) { bytes[MAX_LENGTH].into() } else { MAX_LENGTH };
        let id = BuildId::new(bytes.get(..length)?);
        Some(BuildIdEntry { mode: record.misc.cpu_mode(), machine, path: fields.c_string().to_vec(), id })
    }

    /// Appends the whole record, with the id's length.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(
            out,
            RecordType::BUILD_ID,
            Misc::new(self.mode).with(Misc::BUILD_ID_SIZE, true),
            |out| {
                out.i32(self.machine.0).bytes(self.id.padded()).u8(self.id.as_bytes().len() as u8).zeros(3);
                // The fields before the path leave the record four bytes short of a whole word.
                out.c_string(&self.path).zeros(4);
            },
        )
    }
}

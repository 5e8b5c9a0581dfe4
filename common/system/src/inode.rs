//! Tells whether a file is the one that a map's record means.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use perfpipe_common::records::FileIdentity;

/// Where a mapped file lay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    device: u64,
    /// Its number on its device.
    pub number: u64,
    /// Tells it from earlier files of that number. Zero if unknown.
    pub generation: u64,
}

impl Inode {
    /// `None` for a map that has no file, or has its build id instead.
    pub fn of(identity: FileIdentity) -> Option<Inode> {
        let FileIdentity::Inode { major, minor, inode: number @ 1.., generation } = identity else {
            return None;
        };
        Some(Inode { device: rustix::fs::makedev(major, minor), number, generation })
    }

    /// Whether it is this file. A linker's new output often gets the number of the old one, but not its generation.
    pub fn is(&self, file: &File) -> bool {
        let is_of_generation = |generation: u32| self.generation == 0 || self.generation == generation.into();
        file.metadata().is_ok_and(|file| file.ino() == self.number)
            && generation(file).is_none_or(is_of_generation)
    }

    /// Whether this file is certainly another. Overlays and btrfs show other numbers than the kernel records.
    pub fn is_other_than(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|file| file.dev() == self.device) && !self.is(file)
    }
}

/// Whether the number that `stat` gives for a file may not be the one in its maps.
pub fn is_on_overlay(file: &File) -> bool {
    const OVERLAYFS: rustix::fs::FsWord = 0x794c_7630;
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == OVERLAYFS)
}

fn generation(file: &File) -> Option<u32> {
    // The request is declared with a long, and file systems write an int.
    let mut answer = [0_u32; 2];
    // SAFETY: the request writes no more than a long through the pointer.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, answer.as_mut_ptr()) };
    (result == 0).then_some(answer[0])
}

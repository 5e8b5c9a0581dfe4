//! The kernel and its modules as ELF files, which unlike kallsyms can have debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use perfpipe_common::{BuildId, VirtAddr};

use crate::debug_files::{by_build_id, open, under};
use crate::elf::{ElfFile, FIRST_ADDRESS};
use crate::{Identity, Image, Missing, Search, Unfit};

impl Search {
    /// Loads the kernel from the file that the user named, or else from where distributions put it. The
    /// image takes run-time addresses. `anchor` is where the recording saw one of its symbols.
    pub fn kernel_image(
        &self,
        id: Option<BuildId>,
        anchor: Option<(&[u8], VirtAddr)>,
    ) -> Result<Image, Missing> {
        let (path, file) = match &self.vmlinux {
            Some(path) => {
                let file = open(path, |file| is_build(file, id));
                (path.clone(), file.map_err(|unfit| Missing::Vmlinux(path.clone(), unfit))?)
            }
            // Without both, a file that was merely found could give wrong names.
            None if id.is_none() || anchor.is_none() => return Err(Missing::OtherKernel),
            None => {
                let found = self.kernel_file(self.usual_kernel_paths(), id, |file| !file.is_relocatable);
                ("/vmlinux".into(), found.ok_or(Missing::OtherKernel)?)
            }
        };
        let places = self.debug_places(&path, &file);
        let image = Image::new(file, places);
        let distance = match anchor {
            Some((name, recorded)) => {
                image.symbols().address_of(name).map(|linked| linked.0.wrapping_sub(recorded.0))
            }
            None => Some(0).filter(|_| !image.symbols().is_empty()),
        };
        Ok(image.by_run_time_address(distance.ok_or(Missing::Vmlinux(path, Unfit::NoSymbols))?))
    }

    /// Loads a `.ko` file, whose code the kernel put at `start`. The image takes run-time addresses.
    pub fn module_image(&self, path: &[u8], id: Option<BuildId>, start: VirtAddr) -> Option<Image> {
        let path = Path::new(OsStr::from_bytes(path));
        let file = self.kernel_file(vec![path.to_owned()], id, |file| file.is_relocatable)?;
        // Debug files are named after the module as it was before it was compressed.
        let is_compressed = path.extension().is_some_and(|ending| ending != "ko");
        let places =
            self.debug_places(&if is_compressed { path.with_extension("") } else { path.into() }, &file);
        let identity = if id.is_some() { Identity::Vouched } else { Identity::Unchecked };
        Some(
            Image::new(file, places)
                .with_identity(identity)
                .by_run_time_address(FIRST_ADDRESS.wrapping_sub(start.0)),
        )
    }

    /// A debug file will do too, because only annotation reads code.
    fn kernel_file(
        &self,
        mut paths: Vec<PathBuf>,
        id: Option<BuildId>,
        is_of_kind: fn(&ElfFile) -> bool,
    ) -> Option<ElfFile> {
        paths.extend(id.map(by_build_id));
        let root = self.symfs.as_deref().unwrap_or(Path::new("/"));
        let served = self.debuginfod.iter().zip(id).filter_map(|(servers, id)| servers.debug_file(id));
        let mut places =
            paths.iter().map(|path| under(root, path)).chain(self.cached(id, "elf")).chain(served);
        places.find_map(|place| open(&place, |file| is_of_kind(file) && is_build(file, id)).ok())
    }

    fn usual_kernel_paths(&self) -> Vec<PathBuf> {
        let release = String::from_utf8_lossy(&self.kernel_release);
        let recorded = self.recorded_vmlinux.iter().map(|path| OsStr::from_bytes(path).into());
        let usual: [PathBuf; 4] = [
            format!("/usr/lib/debug/boot/vmlinux-{release}").into(),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux").into(),
            format!("/lib/modules/{release}/build/vmlinux").into(),
            format!("/boot/vmlinux-{release}").into(),
        ];
        recorded.chain(usual).collect()
    }
}

fn is_build(file: &ElfFile, id: Option<BuildId>) -> bool {
    id.is_none_or(|id| file.build_id.is_some_and(|found| found.matches(&id)))
}

//! Writes the tar. The same files give the same bytes: no times, owners or modes are taken over.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use flate2::write::GzEncoder;
use foldhash::HashSet;
use perfpipe_common::BuildId;
use perfpipe_system::cache;
use tar::{EntryType, Header};

/// How the tar is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Not at all.
    Plain,
    /// With gzip.
    Gzip,
    /// With zstd.
    Zstd,
}

impl Packing {
    /// By the name's ending. `None` for one that promises another compression.
    pub fn for_name(name: &Path) -> Option<Packing> {
        match name.extension().and_then(|ending| ending.to_str()) {
            Some("tar") => Some(Packing::Plain),
            Some("gz" | "tgz") => Some(Packing::Gzip),
            Some("bz2" | "tbz2" | "xz" | "txz" | "zip") => None,
            _ => Some(Packing::Zstd),
        }
    }
}

enum Packer<'a> {
    Plain(&'a File),
    Gzip(GzEncoder<&'a File>),
    Zstd(zstd::Encoder<'static, &'a File>),
}

impl Write for Packer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Packer::Plain(out) => out.write(bytes),
            Packer::Gzip(out) => out.write(bytes),
            Packer::Zstd(out) => out.write(bytes),
        }
    }

    /// Only the end of the stream needs to reach the file.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A tar file that is being written.
pub struct Bundle<'a> {
    tar: tar::Builder<BufWriter<Packer<'a>>>,
    names: HashSet<PathBuf>,
    /// How many have been added.
    pub files: usize,
    /// Before compression.
    pub bytes: u64,
}

impl<'a> Bundle<'a> {
    /// Starts one in `out`.
    pub fn new(out: &'a File, packing: Packing) -> io::Result<Bundle<'a>> {
        let packer = match packing {
            Packing::Plain => Packer::Plain(out),
            Packing::Gzip => Packer::Gzip(GzEncoder::new(out, flate2::Compression::fast())),
            Packing::Zstd => Packer::Zstd(zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        };
        let tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, packer));
        Ok(Bundle { tar, names: HashSet::default(), files: 0, bytes: 0 })
    }

    /// Adds a file so that `name`, taken from the archive's root, leads to it. The first of a name stays.
    pub fn add(&mut self, name: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut place = PathBuf::new();
        for part in name.components() {
            match part {
                Component::Normal(part) => place.push(part),
                // A path can only climb out of a folder that exists.
                Component::ParentDir if place.file_name().is_some() => {
                    if self.names.insert(place.clone()) {
                        self.tar.append_data(&mut header(EntryType::Directory, 0), &place, io::empty())?;
                    }
                    place.pop();
                }
                _ => {}
            }
        }
        if self.names.insert(place.clone()) {
            self.tar.append_data(&mut header(EntryType::Regular, bytes.len()), place, bytes)?;
            self.files += 1;
            self.bytes += bytes.len() as u64;
        }
        Ok(())
    }

    /// Adds a file to the archive's build-id cache.
    pub(crate) fn add_build(&mut self, path: &[u8], id: BuildId, bytes: &[u8]) -> io::Result<()> {
        let (root, entry) = (Path::new(cache::FOLDER_NAME), cache::entry(path, id));
        let link = root.join(cache::link(id));
        if !self.names.insert(link.clone()) {
            return Ok(());
        }
        self.add(&root.join(&entry).join(cache::file_name(path)), bytes)?;
        self.tar.append_link(&mut header(EntryType::Symlink, 0), link, cache::link_target(&entry))
    }

    /// Ends the tar file and its compression.
    pub fn finish(self) -> io::Result<()> {
        match self.tar.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)? {
            Packer::Plain(_) => Ok(()),
            Packer::Gzip(out) => out.finish().map(drop),
            Packer::Zstd(out) => out.finish().map(drop),
        }
    }
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(if kind == EntryType::Regular { 0o644 } else { 0o755 });
    header.set_uid(0);
    header.set_gid(0);
    // GNU tar warns of a time of zero.
    header.set_mtime(1_000_000_000);
    header
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;

    #[test]
    fn names_stay_beneath_the_root_and_still_lead_to_their_files() {
        let (mut file, folder) = (tempfile::tempfile().unwrap(), tempfile::tempdir().unwrap());
        let mut bundle = Bundle::new(&file, Packing::Plain).unwrap();
        let long = format!("build/{}/../a.dwo", "x".repeat(200));
        for (name, bytes) in [("/../../top", "1"), (&long, "2"), ("/top", "3")] {
            bundle.add(Path::new(name), bytes.as_bytes()).unwrap();
        }
        bundle.finish().unwrap();
        file.rewind().unwrap();
        tar::Archive::new(file).unpack(folder.path()).unwrap();
        assert_eq!(["top", &long].map(|name| std::fs::read(folder.path().join(name)).unwrap()), [b"1", b"2"]);
    }
}

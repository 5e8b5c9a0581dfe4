//! The header of the file form, and the tables that it points to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use std::ops::Range;

use super::Placement;
use crate::metadata::EVENT_TYPE_SIZE;
use crate::{
    ByteOrder, Cursor, Event, EventAttr, EventId, Fault, FeatureId, FileOffset, FormatError, Metadata,
    ReadError, Words,
};

/// "PERFILE2" when stored little-endian.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
/// The magic of perf before 3.4, which is these bytes in either byte order.
const OLD_MAGIC: &[u8] = b"PERFFILE";
/// The magic and the header's own size, which is all the header that a pipe has.
pub const PIPE_HEADER_SIZE: usize = 16;
pub const FILE_HEADER_SIZE: usize = 104;
/// The header before it gained the feature bitmap.
const FEATURELESS_HEADER_SIZE: usize = 72;
/// An attr is followed by the place of its ids.
const PLACE_SIZE: usize = 16;

/// Whether `path` is a regular file that begins as a recording does.
pub fn is_recording(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(8).read_to_end(&mut start)?;
    }
    Ok([&MAGIC.to_le_bytes(), &MAGIC.to_be_bytes(), OLD_MAGIC].contains(&start.as_slice()))
}

/// The two words that every form starts with.
pub struct Opening {
    pub order: ByteOrder,
    header_size: u64,
    old: bool,
}

impl Opening {
    pub fn decode(start: &[u8]) -> Result<Opening, ReadError> {
        if start.is_empty() {
            return Err(ReadError::Empty);
        }
        let magic = &start[..start.len().min(8)];
        let size_in = |order| Cursor::new(start.get(8..)?, order).u64();
        let old = OLD_MAGIC.starts_with(magic);
        let order = if MAGIC.to_le_bytes().starts_with(magic) {
            ByteOrder::Little
        } else if MAGIC.to_be_bytes().starts_with(magic) {
            ByteOrder::Big
        } else if old {
            if size_in(ByteOrder::Little) < size_in(ByteOrder::Big) {
                ByteOrder::Little
            } else {
                ByteOrder::Big
            }
        } else {
            return Err(ReadError::Foreign);
        };
        let header_size =
            size_in(order).ok_or(Fault::Truncated("header").at(FileOffset(start.len() as u64)))?;
        Ok(Opening { order, header_size, old })
    }

    pub fn is_pipe(&self) -> bool {
        self.header_size == PIPE_HEADER_SIZE as u64
    }
}

/// An offset and a size, as the header gives them.
#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    size: u64,
}

impl Place {
    fn decode(fields: &mut Cursor<'_>) -> Option<Place> {
        Some(Place { offset: fields.u64()?, size: fields.u64()? })
    }

    fn within<'a>(self, file: &'a [u8], what: &'static str) -> Result<&'a [u8], FormatError> {
        let slice =
            || file.get(usize::try_from(self.offset).ok()?..)?.get(..usize::try_from(self.size).ok()?);
        if self.size == 0 {
            Ok(&[])
        } else {
            slice().ok_or(Fault::Truncated(what).at(FileOffset(self.offset)))
        }
    }
}

pub struct FileHeader {
    pub metadata: Metadata,
    /// The records, as far as the file has them.
    pub data: Range<usize>,
    pub damage: Option<FormatError>,
    pub placement: Placement,
}

impl FileHeader {
    pub fn decode(file: &[u8]) -> Result<FileHeader, ReadError> {
        let Opening { order, header_size, old } = Opening::decode(file)?;
        let end_of_file = FileOffset(file.len() as u64);
        if header_size < FEATURELESS_HEADER_SIZE as u64 {
            return Err(Fault::Invalid("header size").at(FileOffset(8)).into());
        }
        let header = Place { offset: 0, size: header_size }.within(file, "header").ok();
        let mut fields = Cursor::new(header.map_or(&[], |header| &header[PIPE_HEADER_SIZE..]), order);
        let mut places = || Some((fields.u64()?, Place::decode(&mut fields)?, Place::decode(&mut fields)?));
        let (entry_size, attrs, data) = places().ok_or(Fault::Truncated("header").at(end_of_file))?;

        let mut metadata = Metadata::new(order);
        decode_events(file, attrs, entry_size, &mut metadata)?;
        let names = Place::decode(&mut fields).and_then(|place| place.within(file, "event names").ok());
        for entry in names.unwrap_or_default().chunks_exact(EVENT_TYPE_SIZE) {
            metadata.name_tracepoint(Cursor::new(entry, order));
        }

        let start = usize::try_from(data.offset).map_or(file.len(), |start| start.min(file.len()));
        let features = feature_ids(fields);
        let (end, damage) = match data.within(file, "data") {
            // perf fills the size in last.
            Ok([]) => (file.len(), Some(Fault::Unfinished.at(end_of_file))),
            Err(_) => (file.len(), Some(Fault::Truncated("file").at(end_of_file))),
            // perfpipe keeps the size current, and adds the features last.
            Ok(records) if features.is_empty() && !old => {
                (start + records.len(), Some(Fault::Unfinished.at(FileOffset(data.offset + data.size))))
            }
            Ok(records) => {
                let end = start + records.len();
                // Until it finishes a file, perfpipe keeps the features right after the header.
                let first = Place::decode(&mut Cursor::new(&file[end..], order));
                let is_standby =
                    first.is_some_and(|first| first.offset == header_size && first.offset < attrs.offset);
                let unfinished = is_standby.then(|| Fault::Unfinished.at(FileOffset(end as u64)));
                (end, decode_features(file, end, &features, &mut metadata).err().or(unfinished))
            }
        };
        metadata.translate_hiperf_names();
        let first_attr = attrs.within(file, "event table")?;
        let placement = Placement {
            is_old: old,
            attr_size: EventAttr::stated_size(first_attr, order).unwrap_or(0),
            data_offset: FileOffset(data.offset),
            data_size: data.size,
            prologue: Vec::new(),
        };
        Ok(FileHeader { metadata, data: start..end, damage, placement })
    }
}

fn decode_events(
    file: &[u8],
    attrs: Place,
    entry_size: u64,
    metadata: &mut Metadata,
) -> Result<(), FormatError> {
    let order = metadata.order();
    let invalid = Fault::Invalid("event table").at(FileOffset(attrs.offset));
    let table = attrs.within(file, "event table")?;
    let entry_size = usize::try_from(entry_size).map_err(|_| invalid)?;
    if entry_size < EventAttr::MIN_SIZE + PLACE_SIZE || table.len() < entry_size {
        return Err(invalid);
    }
    let mut id_bytes = 0;
    for entry in table.chunks_exact(entry_size) {
        let (attr, place) = entry.split_at(entry_size - PLACE_SIZE);
        let ids = Place::decode(&mut Cursor::new(place, order))
            .ok_or(invalid)?
            .within(file, "list of event ids")?;
        // Lists that overlap could claim far more memory than the file has bytes.
        id_bytes += ids.len();
        if id_bytes > file.len() {
            return Err(invalid);
        }
        let attr = EventAttr::decode(attr, order).ok_or(invalid)?;
        metadata.events.push(Event {
            attr,
            ids: Words::new(ids, order).iter().map(EventId).collect(),
            name: None,
        });
    }
    Ok(())
}

/// The bitmap is an array of C longs, whose width the file does not give. That matters on big-endian
/// machines only, where the host name's bit, which is always set, shows which width it was.
fn feature_ids(mut fields: Cursor<'_>) -> Vec<FeatureId> {
    let mut words: Vec<u64> = fields.words(4).unwrap_or_default().iter().collect();
    let has_host_name = |word: u64| word >> FeatureId::HOSTNAME.0 & 1 != 0;
    if fields.order() == ByteOrder::Big
        && words.first().is_some_and(|&word| !has_host_name(word) && has_host_name(word.rotate_left(32)))
    {
        words.iter_mut().for_each(|word| *word = word.rotate_left(32));
    }
    let is_set = |bit: &u8| words.get(usize::from(bit / 64)).is_some_and(|word| word >> (bit % 64) & 1 != 0);
    (0..=u8::MAX).filter(is_set).map(FeatureId).collect()
}

/// Keeps every section that is whole, and reports the first that is not.
fn decode_features(
    file: &[u8],
    table: usize,
    ids: &[FeatureId],
    metadata: &mut Metadata,
) -> Result<(), FormatError> {
    let mut places = Cursor::new(&file[table..], metadata.order());
    let (mut result, mut room) = (Ok(()), file.len());
    for &id in ids {
        let cut = Fault::Truncated("feature table").at(FileOffset(table as u64));
        match Place::decode(&mut places).ok_or(cut)?.within(file, "feature section") {
            Ok(bytes) => {
                room = room.checked_sub(bytes.len()).ok_or(Fault::Invalid("feature table").at(cut.offset))?;
                metadata.add_feature(id, bytes);
            }
            Err(error) => result = result.and(Err(error)),
        }
    }
    result
}

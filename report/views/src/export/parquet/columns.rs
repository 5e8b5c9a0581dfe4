//! The columns of the table, and how each is encoded. Columns may be added, never removed or changed, and
//! every file has all of them, so that the files of many hosts can be read as one.

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriter, get_column_writer, get_typed_column_writer_mut,
};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{ColumnDescPtr, ColumnPath, TypePtr};
use perfpipe_common::FeatureId;
use perfpipe_common::text::printable;
use perfpipe_engine::Catalog;
use perfpipe_engine::{Frame, Index};
use perfpipe_profile::folded::frame_name;

use super::{Group, Row};
use crate::export::{header_text, wall_clock};
use crate::script::mode_name;

/// So many values are handed to the encoder at a time.
const BATCH: usize = 1024;

/// What the numbers in a row stand for.
pub struct Names<'a> {
    pub index: &'a Index,
    pub catalog: &'a Catalog,
}

pub struct Column {
    /// In the language of Parquet's schemas.
    declaration: &'static str,
    fill: fn(&mut Cells<'_, '_>) -> Result<()>,
}

const fn column(declaration: &'static str, fill: fn(&mut Cells<'_, '_>) -> Result<()>) -> Column {
    Column { declaration, fill }
}

pub const COLUMNS: &[Column] = &[
    column("optional binary host (STRING);", |cells| {
        cells.texts(|_| (), |names, ()| header_text(&names.index.metadata, FeatureId::HOSTNAME))
    }),
    column("optional int64 time;", |cells| cells.wide(|row| Some(row.time?.0))),
    column("optional int64 wall_time (TIMESTAMP(MICROS,true));", |cells| {
        let metadata = &cells.names.index.metadata;
        cells.write::<Int64Type>(|row| Some(wall_clock(metadata, row.time?)? / 1000))
    }),
    column("optional binary event (STRING);", |cells| {
        cells.texts(
            |row| row.event,
            |names, event| Some(printable(&names.index.metadata.events[event].name()).into()),
        )
    }),
    column("optional int32 pid;", |cells| cells.write::<Int32Type>(|row| row.task.map(|(pid, _)| pid.0))),
    column("optional int32 tid;", |cells| cells.write::<Int32Type>(|row| row.task.map(|(_, tid)| tid.0))),
    column("optional binary comm (STRING);", |cells| {
        cells.texts(|row| row.name, |names, name| Some(names.index.model.name(name).into()))
    }),
    column("optional int32 cpu;", |cells| cells.write::<Int32Type>(|row| Some(row.cpu?.0 as i32))),
    column("optional int64 period (INTEGER(64,false));", |cells| cells.wide(|row| Some(row.period))),
    column("optional binary mode (STRING);", |cells| {
        cells.texts(|row| row.mode, |_, mode| Some(mode_name(mode).into()))
    }),
    column("optional int64 ip (INTEGER(64,false));", |cells| cells.wide(|row| Some(row.ip?.0))),
    column("optional binary dso (STRING);", |cells| {
        cells.of_leaf(|catalog, leaf| Some(catalog.module_name(leaf).into()))
    }),
    column("optional binary dso_path (STRING);", |cells| {
        cells.of_leaf(|catalog, leaf| Some(catalog.module(leaf)?.path.clone()))
    }),
    column("optional binary sym (STRING);", |cells| cells.of_leaf(|_, leaf| leaf.function.clone())),
    column("optional binary srcfile (STRING);", |cells| {
        cells.of_leaf(|_, leaf| Some(leaf.line.as_ref()?.path.clone()))
    }),
    column("optional int32 line;", |cells| {
        let catalog = cells.names.catalog;
        cells.write::<Int32Type>(|row| catalog.frame(row.leaf).line.as_ref()?.number.try_into().ok())
    }),
    column("optional int64 addr (INTEGER(64,false));", |cells| cells.wide(|row| Some(row.addr?.0))),
    column("optional int64 weight (INTEGER(64,false));", |cells| cells.wide(|row| row.weight)),
    column("optional binary cgroup (STRING);", |cells| {
        cells.texts(|row| row.cgroup, |names, id| Some(names.index.model.cgroup(id?)?.into()))
    }),
    column(
        "required group stack (LIST) { repeated group list { required binary element (STRING); } }",
        |cells| cells.stacks(),
    ),
];

pub fn schema() -> Result<TypePtr> {
    let columns: String = COLUMNS.iter().map(|column| column.declaration).collect();
    parse_message_type(&format!("message samples {{ {columns} }}")).map(Arc::new)
}

pub fn properties() -> Result<WriterPropertiesPtr> {
    /// Room for the long names of C++ and Rust, which would otherwise be spelled out in each stack.
    const DICTIONARY_SIZE: usize = 64 << 20;
    let stack = ColumnPath::new(["stack", "list", "element"].map(str::to_owned).into());
    let mut builder = WriterProperties::builder()
        .set_created_by(concat!("perfpipe version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_dictionary_page_size_limit(DICTIONARY_SIZE)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_statistics_enabled(stack, EnabledStatistics::None);
    for rising in ["time", "wall_time"] {
        builder = builder
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    Ok(Arc::new(builder.build()))
}

impl Column {
    pub(super) fn encode(
        &self,
        group: &Group,
        names: &Names<'_>,
        description: ColumnDescPtr,
        properties: WriterPropertiesPtr,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let mut bytes = TrackedWrite::new(Vec::new());
        let writer =
            get_column_writer(description, properties, Box::new(SerializedPageWriter::new(&mut bytes)));
        let summary = {
            let mut cells = Cells { group, names, writer };
            (self.fill)(&mut cells)?;
            cells.writer.close()?
        };
        Ok((bytes.into_inner()?.into(), summary))
    }
}

/// One column of one group.
struct Cells<'a, 'w> {
    group: &'a Group,
    names: &'a Names<'a>,
    writer: ColumnWriter<'w>,
}

impl Cells<'_, '_> {
    fn write<T: DataType>(&mut self, mut cell: impl FnMut(&Row) -> Option<T::T>) -> Result<()> {
        for rows in self.group.rows.chunks(BATCH) {
            let mut present = Vec::with_capacity(BATCH);
            let cells = rows.iter().map(&mut cell).inspect(|cell| present.push(cell.is_some().into()));
            let values: Vec<T::T> = cells.flatten().collect();
            get_typed_column_writer_mut::<T>(&mut self.writer).write_batch(&values, Some(&present), None)?;
        }
        Ok(())
    }

    /// Parquet stores an unsigned number as the signed one with the same bits.
    fn wide(&mut self, cell: impl Fn(&Row) -> Option<u64>) -> Result<()> {
        self.write::<Int64Type>(|row| cell(row).map(u64::cast_signed))
    }

    /// Each distinct key is spelled once.
    fn texts<K: Copy + Eq + Hash>(
        &mut self,
        key: impl Fn(&Row) -> K,
        spell: impl Fn(&Names<'_>, K) -> Option<String>,
    ) -> Result<()> {
        let (names, mut known) = (self.names, HashMap::default());
        self.write::<ByteArrayType>(|row| {
            known.entry(key(row)).or_insert_with_key(|&key| spell(names, key).map(text)).clone()
        })
    }

    fn of_leaf(&mut self, spell: impl Fn(&Catalog, &Frame) -> Option<String>) -> Result<()> {
        self.texts(|row| row.leaf, |names, leaf| spell(names.catalog, names.catalog.frame(leaf)))
    }

    fn stacks(&mut self) -> Result<()> {
        let (catalog, mut known) = (self.names.catalog, HashMap::default());
        let (mut values, mut continues, mut present) = (Vec::new(), Vec::new(), Vec::new());
        let mut stacks = self.group.iter().peekable();
        while let Some((_, stack)) = stacks.next() {
            for (depth, &frame) in stack.iter().enumerate() {
                let spell = || text(frame_name(catalog, catalog.frame(frame)));
                values.push(known.entry(frame).or_insert_with(spell).clone());
                continues.push(i16::from(depth > 0));
            }
            if values.len() >= BATCH || stacks.peek().is_none() {
                present.resize(values.len(), 1);
                let writer = get_typed_column_writer_mut::<ByteArrayType>(&mut self.writer);
                writer.write_batch(&values, Some(&present), Some(&continues))?;
                values.clear();
                continues.clear();
            }
        }
        Ok(())
    }
}

fn text(text: String) -> ByteArray {
    text.into_bytes().into()
}

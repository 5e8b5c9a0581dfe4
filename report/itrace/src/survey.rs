//! Finds the unbroken stretches of each CPU's trace.
//!
//! An AUX record says which part of a ring is one fragment, and AUXTRACE records hold copies of the rings.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perfpipe_common::abi::RecordType;
use perfpipe_common::coresight::{
    CONFIG_TIMESTAMP_LEVEL, CONFIG_TIMESTAMPS, HardwareId, Header, TraceId, Unit,
};
use perfpipe_common::records::{Aux, AuxTrace, HEADER_SIZE, SampleId, TimeConversion};
use perfpipe_common::{Cpu, Cursor, EventIndex, Record, Section, Tid};
use perfpipe_coresight::{Decoder, frames};
use perfpipe_engine::Index;
use perfpipe_engine::model::Moment;
use perfpipe_engine::workers::Workers;

use super::Itrace;
use super::copies::{self, RingCopy};
use super::memory::{Memory, Span};

/// A ring follows a CPU or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ring {
    Cpu(Cpu),
    Thread(Tid),
}

#[derive(Debug)]
pub struct Stretch {
    pub bytes: Vec<u8>,
    pub unit: Unit,
    pub span: Span,
    /// It was not in frames.
    pub is_raw: bool,
}

/// The stretches of a thread's ring, or of one unit in a CPU's, by their numbers.
/// Its count of instructions runs on across them.
pub type Lane = Vec<usize>;

#[derive(Debug, Default)]
pub struct Survey {
    /// The `cs_etm` event.
    pub event: EventIndex,
    pub stretches: Vec<Stretch>,
    pub lanes: Vec<Lane>,
    /// The records that are to be kept, in order, each with its section.
    pub side_band: Vec<(Moment, usize)>,
    pub conversion: TimeConversion,
    pub has_timestamps: bool,
    /// Samples take their times from the trace, and not from AUX records.
    pub has_own_times: bool,
    /// Raw trace with no hardware ids is from Linux 6.2 or older. Newer perfs may refuse it, so whatever reads its
    /// text expects that of perf 6.1.
    pub is_for_old_perf: bool,
    losses: Losses,
}

#[derive(Debug, Default)]
struct Losses {
    full_rings: u64,
    missing_fragments: u64,
    missing_bytes: u64,
    bytes_without_unit: u64,
    bytes_copied: u64,
    bytes_without_record: u64,
}

#[derive(Debug, Default)]
struct Findings<'a> {
    fragments: Vec<(Aux, SampleId, Moment)>,
    /// When tracing began on each CPU or thread.
    starts: Vec<(SampleId, Moment)>,
    /// By their offsets in the ring.
    copies: BTreeMap<Ring, Vec<RingCopy<'a>>>,
    /// The thread that the recorder followed with each ring.
    targets: BTreeMap<Ring, Tid>,
    ids: Vec<(HardwareId, Cpu)>,
}

impl Survey {
    pub fn take(
        sections: &[Section],
        header: &Header,
        index: &Index,
        options: &Itrace,
        workers: Workers,
    ) -> Result<Survey> {
        let mut events = index.metadata.events.iter();
        let (event, traced) = events
            .find(|(_, event)| event.attr.kind == header.pmu)
            .context("the recording describes CoreSight trace, but has no cs_etm event: record again")?;
        let has_timestamps = traced.attr.config & (CONFIG_TIMESTAMPS | CONFIG_TIMESTAMP_LEVEL) != 0
            && !options.ignores_timestamps;
        let is_kernel_time =
            options.trusts_timestamps || header.units.iter().all(|unit| unit.has_kernel_time);
        let mut survey = Survey {
            event,
            has_timestamps,
            has_own_times: has_timestamps && is_kernel_time,
            ..Survey::default()
        };
        for unit in &header.units {
            Decoder::<Memory<'_>>::new(&[], unit.registers, survey.conversion).with_context(|| {
                format!("cannot decode the trace of CPU {} (--no-itrace leaves it out)", unit.cpu)
            })?;
        }
        let mut findings = Findings::default();
        for (number, section) in sections.iter().enumerate() {
            let mut records = section.records(index.metadata.order());
            records
                .by_ref()
                .flatten()
                .for_each(|record| _ = survey.note(&record, number, index, &mut findings));
            let rest = &section.bytes()[(records.offset().0 - section.offset().0) as usize..];
            findings.note_cut_copy(Cursor::new(rest, index.metadata.order()));
        }
        survey.side_band.sort_unstable();
        survey.gather(findings, header, workers);
        // Where nothing was lost, such bytes are a sink's padding.
        if index.tally.losses.is_empty() || header.is_snapshot || survey.stretches.is_empty() {
            survey.losses.bytes_without_record = 0;
        }
        Ok(survey)
    }

    /// The index has counted what is malformed.
    fn note<'a>(
        &mut self,
        record: &Record<'a>,
        section: usize,
        index: &Index,
        findings: &mut Findings<'a>,
    ) -> Option<()> {
        let (events, moment) =
            (&index.metadata.events, |time| index.model.clock().moment(time, section, record.offset));
        match record.kind {
            RecordType::AUXTRACE => findings.add_copy(AuxTrace::decode(record.body())?, record.payload()),
            RecordType::TIME_CONV => self.conversion = TimeConversion::decode(record)?,
            RecordType::SAMPLE => {
                self.side_band.push((moment(events.sample(record).ok()?.1.origin.time), section))
            }
            kind if kind.is_from_kernel() && kind.name().is_some() => {
                let (mut fields, origin) = events.split(record).ok()?;
                match kind {
                    RecordType::AUX => {
                        findings.fragments.push((Aux::decode(fields)?, origin, moment(origin.time)))
                    }
                    RecordType::ITRACE_START => findings.starts.push((origin, moment(origin.time))),
                    RecordType::AUX_OUTPUT_HW_ID => {
                        findings.ids.push((HardwareId::decode(fields.u64()?)?, origin.cpu?))
                    }
                    _ => self.side_band.push((moment(origin.time), section)),
                }
            }
            _ => {}
        }
        Some(())
    }

    fn gather(&mut self, mut findings: Findings<'_>, header: &Header, workers: Workers) {
        findings.copies.values_mut().for_each(|copies| copies.sort_by_key(|copy| copy.0));
        findings.fragments.sort_by_key(|fragment| fragment.2);
        findings.starts.sort_by_key(|start| start.1);
        self.losses.bytes_copied = findings.copies.values().flatten().map(|copy| copy.1.len() as u64).sum();
        let (mut starts, mut began) = (findings.starts.iter().peekable(), BTreeMap::new());
        let mut fragments = Vec::new();
        for &(aux, origin, end) in &findings.fragments {
            while let Some((origin, moment)) = starts.next_if(|start| start.1 <= end) {
                began.entry(findings.ring(origin)).or_insert(*moment);
            }
            let (ring, tid) = (findings.ring(&origin), origin.task.map_or(Tid::NONE, |(_, tid)| tid));
            let span = Span { start: began.insert(ring, end).unwrap_or_default(), end, tid };
            let bytes = findings.bytes_of(aux, ring);
            self.losses.full_rings += u64::from(aux.has(Aux::TRUNCATED));
            // A snapshot is meant to keep only the end.
            if !aux.has(Aux::OVERWRITE) && (bytes.len() as u64) < aux.size {
                self.losses.missing_fragments += 1;
                self.losses.missing_bytes =
                    self.losses.missing_bytes.saturating_add(aux.size - bytes.len() as u64);
            }
            fragments.extend((!bytes.is_empty()).then_some((aux, ring, origin.cpu, span, bytes)));
        }
        let described: u64 =
            fragments.iter().map(|fragment| fragment.4.len().next_multiple_of(8) as u64).sum();
        self.losses.bytes_without_record = self.losses.bytes_copied.saturating_sub(described);
        if self.has_own_times {
            fragments.sort_by_key(|fragment| fragment.3.start);
        }
        let parts = workers.map(&fragments, |(aux, .., bytes)| match aux.has(Aux::RAW) {
            true => vec![(None, bytes.to_vec())],
            false => frames::split(bytes).into_iter().map(|(id, bytes)| (Some(id), bytes)).collect(),
        });
        let units = Units::new(header, &findings.ids);
        let mut lanes = BTreeMap::<_, Lane>::new();
        for (&(_, ring, cpu, span, _), parts) in fragments.iter().zip(parts) {
            for (id, bytes) in parts {
                let Some(unit) = units.find(id, cpu) else {
                    self.losses.bytes_without_unit += bytes.len() as u64;
                    continue;
                };
                // The record's thread ran on its own CPU, and says nothing of the others that share the sink.
                let is_own = matches!(ring, Ring::Thread(_)) || ring == Ring::Cpu(unit.cpu);
                let target = findings.targets.get(&ring).copied().unwrap_or(Tid(0));
                lanes
                    .entry((ring, matches!(ring, Ring::Cpu(_)).then_some(unit.cpu)))
                    .or_default()
                    .push(self.stretches.len());
                self.stretches.push(Stretch {
                    bytes,
                    unit,
                    is_raw: id.is_none(),
                    span: Span { tid: if is_own { span.tid } else { target }, ..span },
                });
            }
        }
        self.is_for_old_perf = findings.ids.is_empty() && self.stretches.iter().any(|stretch| stretch.is_raw);
        self.lanes = lanes.into_values().collect();
    }

    pub fn warnings(&self) -> Vec<String> {
        let Losses {
            full_rings,
            missing_fragments,
            missing_bytes,
            bytes_without_unit,
            bytes_copied,
            bytes_without_record,
        } = self.losses;
        let lines = [
            (
                full_rings > 0,
                format!(
                    "the trace has {} where its ring was full: record with a larger ring, as in -m ,64M, or narrow it with --filter",
                    super::gaps::count(full_rings)
                ),
            ),
            (
                missing_fragments > 0,
                format!(
                    "the trace has {} where AUX data is missing from the recording ({missing_bytes} bytes): the file was cut short, or written without it",
                    super::gaps::count(missing_fragments)
                ),
            ),
            (
                bytes_without_unit > 0,
                format!(
                    "{bytes_without_unit} bytes of trace were left out, because the recording describes no CPU with their trace id"
                ),
            ),
            (
                bytes_without_record > 0,
                format!(
                    "up to {bytes_without_record} bytes of trace were left out, because their AUX records were lost: record with a larger -m"
                ),
            ),
            (
                self.stretches.is_empty(),
                match bytes_copied {
                    0 => "the recording holds no AUX data, so there is no trace to decode".to_owned(),
                    _ => format!(
                        "no AUX record describes the recording's {bytes_copied} bytes of trace, so none is decoded: record with a larger -m"
                    ),
                },
            ),
        ];
        lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
    }
}

impl<'a> Findings<'a> {
    fn add_copy(&mut self, copy: AuxTrace, bytes: &'a [u8]) {
        let ring = copy.cpu.map_or(Ring::Thread(copy.tid), Ring::Cpu);
        self.copies.entry(ring).or_default().push((copy.offset, bytes));
        self.targets.extend((copy.tid != Tid::NONE).then_some((ring, copy.tid)));
    }

    /// A file that ends within a copy still has the start of it.
    fn note_cut_copy(&mut self, mut rest: Cursor<'a>) -> Option<()> {
        let mut header = Cursor::new(rest.bytes(AuxTrace::SIZE as u64)?, rest.order());
        let is_copy = RecordType(header.clone().u32()?) == RecordType::AUXTRACE;
        header.bytes(HEADER_SIZE as u64)?;
        self.add_copy(AuxTrace::decode(header).filter(|_| is_copy)?, rest.rest());
        Some(())
    }

    fn ring(&self, origin: &SampleId) -> Ring {
        let of_thread = Ring::Thread(origin.task.map_or(Tid::NONE, |(_, tid)| tid));
        origin.cpu.map(Ring::Cpu).filter(|ring| self.copies.contains_key(ring)).unwrap_or(of_thread)
    }

    fn bytes_of(&self, aux: Aux, ring: Ring) -> Cow<'a, [u8]> {
        self.copies.get(&ring).map_or(Cow::Borrowed(&[]), |copies| copies::fragment(copies, aux))
    }
}

/// Tells which unit wrote some bytes.
struct Units {
    by_cpu: BTreeMap<Cpu, Unit>,
    sinks: BTreeMap<Cpu, Option<u32>>,
    /// Each id is also listed without its sink, for a ring whose sink is not known.
    cpus: BTreeMap<(Option<u32>, TraceId), Cpu>,
}

impl Units {
    fn new(header: &Header, ids: &[(HardwareId, Cpu)]) -> Units {
        let stated = header.units.iter().filter(|_| ids.is_empty()).map(|unit| ((None, unit.id), unit.cpu));
        let given =
            ids.iter().flat_map(|&(HardwareId { id, sink }, cpu)| [((sink, id), cpu), ((None, id), cpu)]);
        Units {
            by_cpu: header.units.iter().map(|unit| (unit.cpu, *unit)).collect(),
            sinks: ids.iter().map(|&(id, cpu)| (cpu, id.sink)).collect(),
            cpus: stated.chain(given).collect(),
        }
    }

    /// Raw trace has no `id`. `cpu` is the one that wrote the AUX record, if that says.
    fn find(&self, id: Option<TraceId>, cpu: Option<Cpu>) -> Option<Unit> {
        let cpu = match id {
            Some(id) => *self.cpus.get(&(cpu.and_then(|cpu| *self.sinks.get(&cpu)?), id))?,
            None => cpu.filter(|cpu| cpu.0 != u32::MAX).or(self.by_cpu.keys().next().copied())?,
        };
        self.by_cpu.get(&cpu).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_keeps_the_whole_frames_of_a_fragment_whose_start_is_gone() {
        let (ring, bytes) = (Ring::Cpu(Cpu(0)), Vec::from_iter(0..72));
        let findings = Findings { copies: [(ring, vec![(1000, &bytes[..])])].into(), ..Findings::default() };
        let fragment = |offset, size, flags| findings.bytes_of(Aux { offset, size, flags }, ring);
        assert_eq!(fragment(1072, 32, Aux::OVERWRITE), &bytes[40..]);
        assert_eq!(fragment(1040, 512, Aux::OVERWRITE), &bytes[8..40]);
        assert_eq!(fragment(1040, 512, Aux::OVERWRITE | Aux::RAW), &bytes[..40]);
        assert!(fragment(528, 512, Aux::OVERWRITE).is_empty());
    }
}

//! Makes a long recording of a short one.

use std::io::Write;

use anyhow::{Context, Result, ensure};

const SAMPLE: u64 = 9;
/// Records from this type on are perf's own, and have no time.
const FIRST_OF_USER: u64 = 64;
const AUX: u64 = 11;
const AUXTRACE: u64 = 71;
const AUXTRACE_FEATURE: u64 = 1 << 18;
/// Where the file's header has the start of the events, that of the records, their size, and the list of features.
const ATTRS_OFFSET: usize = 24;
const DATA_OFFSET: usize = 40;
const DATA_SIZE: usize = 48;
const FEATURES: usize = 72;
const FEATURES_END: usize = 104;
/// Where an event has its `sample_type`, the bits of that which move the time, and what is expected of them.
const SAMPLE_TYPE: usize = 24;
const BEFORE_TIME_OR_AFTER: u64 = 0x1_02c7;
const IP_TID_TIME: u64 = 7;
const TIME_IN_SAMPLE: usize = 24;

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn set_word(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

/// A recording with one fragment, as if its program had run that many times.
pub fn repeated_hardware_trace(recording: &[u8], times: u32) -> Option<Vec<u8>> {
    let start = word(recording, DATA_OFFSET)? as usize;
    let (mut long, mut rest) =
        (recording[..start].to_vec(), &recording[start..][..word(recording, DATA_SIZE)? as usize]);
    let (mut aux, mut copy) = (None, None);
    while let Some(header) = word(rest, 0) {
        let kind = header & 0xffff_ffff;
        let record;
        (record, rest) =
            rest.split_at(((header >> 48) + if kind == AUXTRACE { word(rest, 8)? } else { 0 }) as usize);
        match kind {
            AUX => aux = Some(record.to_vec()),
            AUXTRACE => copy = Some(record.to_vec()),
            _ => long.extend_from_slice(record),
        }
    }
    let (mut aux, mut copy, mut index) = (aux?, copy?, vec![u64::from(times)]);
    let size = word(&copy, 8)?;
    for turn in 0..u64::from(times) {
        set_word(&mut aux, 8, turn * size);
        set_word(&mut copy, 16, turn * size);
        index.extend([(long.len() + aux.len()) as u64, copy.len() as u64 - size]);
        long.extend(aux.iter().chain(&copy));
    }
    let end = long.len() as u64;
    set_word(&mut long, DATA_SIZE, end - start as u64);
    set_word(&mut long, FEATURES, AUXTRACE_FEATURE);
    long.extend([end + 16, 8 * index.len() as u64].iter().chain(&index).flat_map(|word| word.to_le_bytes()));
    Some(long)
}

/// A recording of one event, as if its command had run that many times in a row with the same process ids.
pub fn write_repeated(recording: &[u8], times: u64, out: &mut impl Write) -> Result<()> {
    let field = |at| word(recording, at).map(|value| value as usize).context("the recording is cut");
    let sample_type = field(field(ATTRS_OFFSET)? + SAMPLE_TYPE)? as u64;
    ensure!(sample_type & BEFORE_TIME_OR_AFTER == IP_TID_TIME, "the samples have other fields than usual");
    let (start, size) = (field(DATA_OFFSET)?, field(DATA_SIZE)?);
    let (mut data, mut features) = (recording[start..][..size].to_vec(), recording[start + size..].to_vec());
    let (mut places, mut at) = (Vec::new(), 0);
    while let Some(header) = word(&data, at) {
        let end = at + (header >> 48) as usize;
        match header & 0xffff_ffff {
            SAMPLE => places.push(at + TIME_IN_SAMPLE),
            ..FIRST_OF_USER => places.push(end - 8),
            _ => {}
        }
        at = end;
    }
    let stamps: Vec<(usize, u64)> =
        places.into_iter().filter_map(|at| Some((at, word(&data, at)?))).collect();
    let times_of_records = || stamps.iter().map(|stamp| stamp.1).filter(|&time| time > 0);
    let before_first = times_of_records().min().unwrap_or(1) - 1;
    let duration = times_of_records().max().unwrap_or(0) - before_first + 1;

    let mut header = recording[..start].to_vec();
    set_word(&mut header, DATA_SIZE, times * size as u64);
    out.write_all(&header)?;
    for turn in 0..times {
        // What was there before the recording has no time, and in later turns must not move to the very start.
        let earliest = if turn == 0 { 0 } else { before_first };
        stamps.iter().for_each(|&(at, time)| set_word(&mut data, at, time.max(earliest) + turn * duration));
        out.write_all(&data)?;
    }
    let count: u32 = header[FEATURES..FEATURES_END].iter().map(|byte| byte.count_ones()).sum();
    for entry in (0..count as usize).map(|number| 16 * number) {
        let offset = word(&features, entry).context("the recording is cut")?;
        set_word(&mut features, entry, offset + (times - 1) * size as u64);
    }
    Ok(out.write_all(&features)?)
}

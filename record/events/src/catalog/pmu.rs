//! A PMU's folder in sysfs: its number, its CPUs, the fields of its configs, and its named events.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use perfpipe_common::abi::event_type;
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Cpu, coresight};

use super::{names_in, quoted};
use crate::spec::{Counter, Origin, Unit};

/// The files beside an alias that say how to show its counts.
const NOT_ALIASES: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];

/// A source of events that the kernel lists in sysfs.
#[derive(Debug)]
pub struct Pmu {
    /// That of its folder, such as `cpu` or `power`.
    pub name: String,
    /// The type of its events.
    pub(crate) kind: u32,
    /// Whether it is the counters of the processor's cores, or of one kind of them.
    pub is_core: bool,
    cpus: Option<Vec<Cpu>>,
    folder: PathBuf,
    aliases: OnceLock<Vec<String>>,
}

impl Pmu {
    pub(super) fn read(devices: &Path, name: String) -> Option<Pmu> {
        let folder = devices.join(&name);
        let text = |file| fs::read_to_string(folder.join(file)).ok();
        let kind = text("type")?.trim().parse().ok()?;
        let own_cores = text("cpus");
        let is_core = name == "cpu" || own_cores.is_some();
        let cpus = own_cores.or_else(|| text("cpumask")).and_then(|list| parse_cpu_list(&list).ok());
        // A kind of core whose CPUs are all offline has nothing to count on.
        let is_usable = cpus.as_ref().is_none_or(|cpus| !cpus.is_empty());
        is_usable.then_some(Pmu { name, kind, is_core, cpus, folder, aliases: OnceLock::new() })
    }

    /// Its event whose configs are all zero.
    pub(crate) fn counter(&self) -> Counter {
        let origin = match self.kind {
            _ if self.is_core => Origin::Core,
            _ if self.name == coresight::PMU => Origin::HardwareTrace,
            event_type::SOFTWARE => Origin::Software,
            _ => Origin::Device,
        };
        Counter { cpus: self.cpus.clone(), ..Counter::new(self.kind, 0, origin) }
    }

    /// Ties a generic event to this kind of core.
    pub(crate) fn adopt(&self, generic: &Counter) -> Counter {
        let mut counter = Counter { cpus: self.cpus.clone(), ..generic.clone() };
        if generic.kind == event_type::RAW {
            counter.kind = self.kind;
        } else {
            counter.configs[0] |= u64::from(self.kind) << 32;
        }
        counter
    }

    /// The names of its events, sorted.
    pub fn aliases(&self) -> Vec<String> {
        let mut names = names_in(&self.folder.join("events"));
        names.retain(|name| !NOT_ALIASES.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    /// The terms that a named event stands for.
    pub fn alias(&self, name: &str) -> Option<String> {
        self.beside_alias(name, "")
    }

    fn beside_alias(&self, name: &str, ending: &str) -> Option<String> {
        let aliases = self.aliases.get_or_init(|| self.aliases());
        self.text(&format!(
            "events/{}{ending}",
            aliases.iter().find(|alias| alias.eq_ignore_ascii_case(name))?
        ))
    }

    /// How to show the counts of a named event.
    pub(crate) fn unit(&self, alias: &str) -> Unit {
        let [scale, name, per_package, snapshot] = NOT_ALIASES.map(|ending| self.beside_alias(alias, ending));
        Unit {
            scale: scale.and_then(|scale| scale.parse().ok()),
            name: name.unwrap_or_default(),
            is_per_package: per_package.is_some(),
            is_snapshot: snapshot.is_some(),
        }
    }

    /// Whether `name` stands for it among others, as `uncore_imc` and `imc` do for `uncore_imc_0`, or is a pattern for it.
    pub fn is_one_of(&self, name: &str) -> bool {
        let is_number = |suffix: &str| {
            suffix.bytes().all(|digit| digit.is_ascii_hexdigit())
                && (suffix.len() > 2 || suffix.parse::<u8>().is_ok())
        };
        let stem = self
            .name
            .rsplit_once('_')
            .filter(|(_, suffix)| is_number(suffix))
            .map_or(&*self.name, |parts| parts.0);
        let pattern = glob::Pattern::new(name).ok();
        let names = [&*self.name, stem].into_iter().flat_map(|own| [own, own.trim_start_matches("uncore_")]);
        names.into_iter().any(|own| pattern.as_ref().is_some_and(|pattern| pattern.matches(own)))
    }

    /// Those that it counts on. None means all.
    pub fn cpus(&self) -> &[Cpu] {
        self.cpus.as_deref().unwrap_or_default()
    }

    /// The names of the terms that fill its configs, sorted.
    pub fn fields(&self) -> Vec<String> {
        names_in(&self.folder.join("format"))
    }

    pub(crate) fn has_field(&self, name: &str) -> bool {
        self.fields().iter().any(|field| field == name)
    }

    pub(crate) fn names_in(&self, folder: &str) -> Vec<String> {
        names_in(&self.folder.join(folder))
    }

    /// What one of its files says.
    pub fn text(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join(file)).ok()?.trim().to_owned())
    }

    /// The number in one of its files.
    pub fn hexadecimal(&self, file: &str) -> Option<u32> {
        u32::from_str_radix(self.text(file)?.trim_start_matches("0x"), 16).ok()
    }

    /// Whether it has the field, and `counter` gives that a value.
    pub(crate) fn is_set(&self, field: &str, counter: &Counter) -> bool {
        self.layout(field).is_some_and(|(config, mask)| counter.configs[config] & mask != 0)
    }

    fn layout(&self, field: &str) -> Option<(usize, u64)> {
        parse_layout(&fs::read_to_string(self.folder.join("format").join(field)).ok()?)
    }

    /// Spreads `value` over the bits that the field has, from the lowest up.
    pub(crate) fn set_field(&self, name: &str, value: u64, counter: &mut Counter) -> Result<()> {
        let (config, mask) = self.layout(name).with_context(|| {
            format!("sysfs does not say where {} of {} goes: use `config=`", quoted(name), quoted(&self.name))
        })?;
        let largest = u64::MAX >> mask.count_zeros();
        ensure!(value <= largest, "{value:#x} is too large for {}: the most is {largest:#x}", quoted(name));
        let places = (0..u64::BITS).filter(|place| mask >> place & 1 == 1);
        let bits = places.enumerate().fold(0, |bits, (index, place)| bits | (value >> index & 1) << place);
        counter.configs[config] = counter.configs[config] & !mask | bits;
        Ok(())
    }
}

/// Which of [`Counter::configs`] has this name.
pub fn config_index(name: &str) -> Option<usize> {
    ["config", "config1", "config2", "config3", "config4"].iter().position(|&config| config == name)
}

/// The config and the bits in a text such as `config:0-7,32-35`.
fn parse_layout(text: &str) -> Option<(usize, u64)> {
    let (config, ranges) = text.trim().split_once(':')?;
    let mut mask = 0;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse().ok()?..=last.parse().ok()? {
            mask |= 1_u64.checked_shl(bit)?;
        }
    }
    (mask != 0).then_some((config_index(config)?, mask))
}

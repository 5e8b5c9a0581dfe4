//! The events that `-e` names.

use anyhow::{Result, bail, ensure};
use perfpipe_common::abi::{AttrFlags, event_type};
use perfpipe_common::event_names::{HARDWARE, HARDWARE_CYCLES, SOFTWARE, SOFTWARE_CPU_CLOCK};
use perfpipe_common::text::printable;

const MAX_PRECISION: u8 = 3;
const LEVELS: [(char, AttrFlags); 3] =
    [('u', AttrFlags::EXCLUDE_USER), ('k', AttrFlags::EXCLUDE_KERNEL), ('h', AttrFlags::EXCLUDE_HV)];

/// One event to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    base_name: &'static str,
    /// The letters after the colon: the privilege levels to sample. Empty stands for all that are allowed.
    levels: String,
    pub kind: u32,
    pub config: u64,
    /// The most that is worth asking for. It is lowered until the kernel accepts it.
    pub precision: u8,
}

impl EventSpec {
    /// The event for a user who named none.
    pub fn best_available() -> EventSpec {
        EventSpec {
            base_name: HARDWARE[HARDWARE_CYCLES as usize][0],
            levels: String::new(),
            kind: event_type::HARDWARE,
            config: HARDWARE_CYCLES,
            precision: MAX_PRECISION,
        }
    }

    /// Parses the value of one `-e`.
    pub fn parse_list(list: &str) -> Result<Vec<EventSpec>> {
        ensure!(
            !list.contains(['{', '/']),
            "event groups and PMU terms, as in `{}`, are not supported: name events one by one, as in \
             `-e cycles:u,page-faults`",
            printable(list.as_bytes())
        );
        list.split(',').map(|text| EventSpec::parse(text.trim())).collect()
    }

    fn parse(text: &str) -> Result<EventSpec> {
        let (name, levels) = text.split_once(':').unwrap_or((text, ""));
        let shown = printable(text.as_bytes());
        let Some((base_name, kind, config)) = known_events().find(|known| known.0 == name) else {
            let first_names = HARDWARE.iter().chain(&SOFTWARE).map(|names| names[0]);
            bail!("unknown event `{shown}`: choose from {}", first_names.collect::<Vec<_>>().join(", "));
        };
        if let Some(letter) = levels.chars().find(|&letter| LEVELS.iter().all(|level| level.0 != letter)) {
            bail!(
                "the modifier `{}` in `{shown}` is not supported: use u (user space), k (kernel) or h (hypervisor)",
                letter.escape_default()
            );
        }
        Ok(EventSpec { base_name, levels: levels.to_owned(), kind, config, precision: 0 })
    }

    pub fn name(&self) -> String {
        if self.levels.is_empty() {
            self.base_name.to_owned()
        } else {
            format!("{}:{}", self.base_name, self.levels)
        }
    }

    pub fn excluded_levels(&self) -> AttrFlags {
        let is_excluded = |letter| !self.levels.is_empty() && !self.levels.contains(letter);
        LEVELS.into_iter().filter(|level| is_excluded(level.0)).map(|level| level.1).collect()
    }

    pub fn samples_kernel(&self) -> bool {
        !self.excluded_levels().contains(AttrFlags::EXCLUDE_KERNEL)
    }

    /// Leaves the kernel out, unless the user chose the levels. Says whether that changed anything.
    pub fn restrict_to_user_space(&mut self) -> bool {
        let is_open = self.levels.is_empty();
        if is_open {
            self.levels.push('u');
        }
        is_open
    }

    /// Turns cycles into the timer that stands in for them. Says whether this was cycles.
    pub fn replace_cycles_with_timer(&mut self) -> bool {
        let is_cycles = (self.kind, self.config) == (event_type::HARDWARE, HARDWARE_CYCLES);
        if is_cycles {
            self.base_name = SOFTWARE[SOFTWARE_CPU_CLOCK as usize][0];
            (self.kind, self.config, self.precision) = (event_type::SOFTWARE, SOFTWARE_CPU_CLOCK, 0);
        }
        is_cycles
    }
}

/// Every name and alias, with its type and config.
fn known_events() -> impl Iterator<Item = (&'static str, u32, u64)> {
    let of_kind = |kind, table: &'static [&'static [&'static str]]| {
        (0..).zip(table).flat_map(move |(config, names)| names.iter().map(move |&name| (name, kind, config)))
    };
    of_kind(event_type::HARDWARE, &HARDWARE).chain(of_kind(event_type::SOFTWARE, &SOFTWARE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_aliases_and_levels() {
        let specs = EventSpec::parse_list("branch-misses:u,cs:k,faults").unwrap();
        let seen: Vec<_> = specs.iter().map(|s| (s.name(), s.kind, s.config, s.excluded_levels())).collect();
        let expected = [
            ("branch-misses:u".to_owned(), 0, 5, AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV),
            ("cs:k".to_owned(), 1, 3, AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_HV),
            ("faults".to_owned(), 1, 2, AttrFlags::empty()),
        ];
        assert_eq!(seen, expected);
    }

    #[test]
    fn what_is_not_understood_is_named() {
        for (list, part) in [
            ("cylces", "unknown event `cylces`: choose from cycles,"),
            ("cycles,", "unknown event ``"),
            ("a\x1b", "`a\\x1b`"),
            ("cycles:S", "modifier `S`"),
            ("{cycles,instructions}", "groups"),
        ] {
            let message = EventSpec::parse_list(list).unwrap_err().to_string();
            assert!(message.contains(part), "{message}");
        }
    }
}

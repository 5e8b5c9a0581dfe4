//! A sysfs and a tracefs for tests.

use std::fs;

use perfpipe_events::catalog::Catalog;
use tempfile::TempDir;

pub struct Machine(TempDir);

impl Machine {
    pub fn with_one_kind_of_core() -> Machine {
        let machine = Machine::without_cores();
        machine.add_cores("cpu", 4);
        machine
    }

    pub fn hybrid() -> Machine {
        let machine = Machine::without_cores();
        for (name, kind, cpus) in [("cpu_core", 4, "0"), ("cpu_atom", 10, "1")] {
            machine.add_cores(name, kind);
            machine.write(&format!("devices/{name}/cpus"), cpus);
        }
        machine
    }

    /// Two ETMv4 units and two sinks.
    pub fn with_trace_units() -> Machine {
        let machine = Machine::without_cores();
        for (path, text) in [
            ("type", "8"),
            ("format/branch_broadcast", "config:8"),
            ("format/cycacc", "config:12"),
            ("format/contextid", "config:14"),
            ("format/contextid1", "config:14"),
            ("format/contextid2", "config:15"),
            ("format/timestamp", "config:28"),
            ("format/retstack", "config:29"),
            ("format/sinkid", "config2:0-31"),
            ("format/configid", "config2:32-63"),
            ("sinks/tmc_etf0", "0x1b5d77e4"),
            ("sinks/tmc_etr0", "0x9a3c0f21"),
        ] {
            machine.write(&format!("devices/cs_etm/{path}"), text);
        }
        for (path, text) in [
            ("trcidr/trcidr0", "0x28000ea1"),
            ("trcidr/trcidr1", "0x4100f422"),
            ("trcidr/trcidr2", "0x20001088"),
            ("trcidr/trcidr8", "0x0"),
            ("mgmt/trcauthstatus", "0xcc"),
            ("ts_source", "1"),
        ] {
            (0..2).for_each(|cpu| machine.write(&format!("devices/cs_etm/cpu{cpu}/{path}"), text));
        }
        machine
    }

    fn without_cores() -> Machine {
        let machine = Machine(TempDir::new().unwrap());
        for (path, text) in [
            ("devices/software/type", "1"),
            ("devices/tracepoint/type", "2"),
            ("devices/kprobe/type", "6"),
            ("devices/kprobe/format/retprobe", "config:0"),
            ("devices/uprobe/type", "7"),
            ("devices/uprobe/format/retprobe", "config:0"),
            ("devices/power/type", "9"),
            ("devices/power/cpumask", "1"),
            ("devices/power/format/event", "config:0-7"),
            ("devices/power/format/broken", "config:60-64"),
            ("devices/power/events/energy-pkg", "event=0x02"),
            ("devices/power/events/energy-pkg.unit", "Joules"),
            ("tracing/events/header_page", "the page"),
            ("tracing/events/header_event", "the event"),
            ("tracing/events/sched/enable", "0"),
        ] {
            machine.write(path, text);
        }
        let tracepoints =
            ["sched/sched_switch", "sched/sched_wakeup", "syscalls/sys_enter_write", "ftrace/function"];
        for (id, path) in (300..).zip(tracepoints) {
            machine.write(&format!("tracing/events/{path}/id"), &id.to_string());
            machine.write(&format!("tracing/events/{path}/format"), &format!("name: {path}\nID: {id}"));
        }
        machine
    }

    fn add_cores(&self, name: &str, kind: u32) {
        for (path, text) in [
            ("type", kind.to_string().as_str()),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/inv", "config:23"),
            ("format/ldlat", "config1:0-15"),
            ("events/loads", "event=0xd0,umask=0x81,period=1000"),
            ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("events/needy", "event=0x1,umask=?"),
        ] {
            self.write(&format!("devices/{name}/{path}"), text);
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    pub fn remove(&self, folder: &str) {
        fs::remove_dir_all(self.0.path().join(folder)).unwrap();
    }

    pub fn catalog(&self) -> Catalog {
        let places = ["elsewhere", "tracing"].map(|place| self.0.path().join(place));
        Catalog::new(&self.0.path().join("devices"), places.into())
    }
}

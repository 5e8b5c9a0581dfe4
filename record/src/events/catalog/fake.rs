//! A sysfs and a tracefs for tests.

use std::fs;

use tempfile::TempDir;

use super::Catalog;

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

    fn write(&self, path: &str, text: &str) {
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

//! What `-e` takes and, after a line break, `--filter`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use perfpipe_record::Cli;
use perfpipe_tests::Scratch;

pub fn seeds() -> Vec<Vec<u8>> {
    let specs = [
        "cycles:ppp,instructions:u,r1a8:kG",
        "name{cpu-clock,page-faults/period=7/}:Su",
        "cpu-clock/freq=99,call-graph=dwarf,stack-size=4096,name='a,b',max-stack=5/",
        "software/config=0x2,config1=3/u",
        "L1-dcache-load-misses,dTLB-stores",
        "mem:0x1000/8:rw",
        "task-clock,dummy:u",
        "uprobe:/bin/true:0x1000\npid > 1",
        "kprobe:schedule+4,sched:sched_*",
    ];
    specs.map(Vec::from).into()
}

pub fn feed(input: &[u8], _: &Scratch) -> bool {
    let values = input.splitn(2, |&byte| byte == b'\n');
    let flags =
        [&b"--event="[..], b"--filter="].into_iter().zip(values).map(|(flag, value)| [flag, value].concat());
    let words = [b"perfpipe-record".to_vec(), b"--dry-run".to_vec()].into_iter().chain(flags);
    Cli::from_args(words.map(OsString::from_vec)).is_ok_and(|cli| perfpipe_record::run(cli).is_ok())
}

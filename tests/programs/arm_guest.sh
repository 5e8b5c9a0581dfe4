#!/bin/sh
# Makes the recordings that tests/suite/aarch64.rs judges, in the guest of run-in-arm-vm.
set -eu

cp /bin/leaf /bin/calls .
# Any more than the program's own maps would take most of the time.
perf record -q -N -B --no-bpf-event --synth=no -e cpu-clock:u -g -o perf.data leaf
record() {
  perfpipe-record -N --synth=no "$@"
}
record -e cycles:u --call-graph fp -o fp.data leaf
# Building the unwind stage for the guest takes minutes, so this one falls back on frame pointers.
record -e cpu-clock:u -g -o default.data leaf
record -e cpu-clock:u --call-graph dwarf,2048 -o copies.data leaf
record -e uprobe:/bin/calls:bare,uprobe:/bin/calls:recursive --call-graph fp -o probes.data calls

# count NAME EVENTS
count() {
  perf stat -x, -o "perf-$1.counts" -e "$2" leaf
  perfpipe-record --as-stat -x, -o "perfpipe-$1.counts" -e "$2" leaf
}
count alone cycles:u,instructions:u
count group '{cycles,instructions}:u'
count turns "$(yes instructions:u | head -n 10 | xargs | tr ' ' ,)"
perf record -q -N -B --no-bpf-event --synth=no -e cycles:u -c 500000 -o perf-cycles.data leaf
record -e cycles:u -c 500000 -o perfpipe-cycles.data leaf

#!/bin/sh
# Runs in a guest. Keeps it busy under each of several recorders, and writes a line for each to `ticks`: the clock ticks
# of the recorder's processes, those of the whole machine, and the command.
set -eu
# /proc/stat misses ticks under emulation, so the busy machine's time is that of all its processes.
ticks_of() { cat /proc/[0-9]*/stat | awk -v name="$1" '$2 ~ name { sum += $14 + $15 } END { print sum }'; }
of_recorders() { ticks_of '^.(perf|samply)'; }
of_machine() { ticks_of .; }

measure() {
  rm -f /tmp/started /tmp/machine.data
  "$@" -o /tmp/machine.data -- sh /tmp/load &
  until [ -e /tmp/started ]; do sleep 1; done
  sleep 8
  own=$(of_recorders) all=$(of_machine)
  sleep 8
  echo "$(($(of_recorders) - own)) $(($(of_machine) - all)) $*" >>ticks
  xargs kill </tmp/pids
  wait $!
}

cat >/tmp/load <<'END'
for _ in $(seq $(($(nproc) / 2))); do
  deep 1000000 &
  echo $!
done >/tmp/pids
touch /tmp/started
wait
END
echo 1 >/proc/sys/kernel/perf_event_paranoid
measure perfpipe record -q -a -F 99 -g
measure perfpipe record -q -a -F 99 --call-graph fp
measure perf record -q -a -F 99 --call-graph dwarf -N -B --no-bpf-event
# It cannot record a whole machine, but nothing else runs here.
measure samply record -s -r 99

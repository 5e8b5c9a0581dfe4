#!/bin/sh
# Records a whole machine with each kernel tool of perf and of perfpipe, into PROFILER-TOOL.data.
# It is only for the guest of run-in-vm.
set -eu
if [ "$PWD" != /out ] || [ "$0" != /script ]; then
  echo "kernel_tools.sh is only for the guest of run-in-vm" >&2
  exit 2
fi

cat /proc/kallsyms >kallsyms
# Reading the disk gives interrupts, and refreshing the statistics gives the queues work.
WORK='busy_kernel 40; dd if=/dev/nvme0n1 of=/dev/null bs=4096 count=8 iflag=direct 2>/dev/null; echo 1 >/proc/sys/vm/stat_refresh'

# record PROFILER NAME TOOL FLAGS
record() {
  # shellcheck disable=SC2086 # The tool and the flags are lists of words.
  "$1" $3 record -N -B --no-bpf-event $4 -o "$1-$2.data" -- sh -c "$WORK" 2>"$1-$2.stderr" || cat "$1-$2.stderr"
}

for profiler in perf perfpipe; do
  record "$profiler" sched sched -g
  record "$profiler" lock lock ''
  record "$profiler" kmem 'kmem --slab --page' ''
  record "$profiler" kwork kwork -g
  record "$profiler" trace trace -g
done

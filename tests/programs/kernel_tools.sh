#!/bin/sh
# Records a whole machine with each kernel tool of perf and of perfpipe, into PROFILER-TOOL.data.
# It is only for the guest of run-in-vm.
set -eu
if [ "$PWD" != /out ] || [ "$0" != /script ]; then
  echo "kernel_tools.sh is only for the guest of run-in-vm" >&2
  exit 2
fi

# The kernel moves with each boot. With a name for each profiler, recordings of two boots can share a folder.
cat /proc/kallsyms >perf-kallsyms
ln perf-kallsyms perfpipe-kallsyms
# perf reads that list again for each recording, to find the kernel's extent, which is slow here.
grep -E ' _(text|stext|etext|edata)$' perf-kallsyms >/tmp/extent
mount --bind /tmp/extent /proc/kallsyms
# Reading the disk gives interrupts, and refreshing the statistics gives the queues work.
WORK='busy_kernel 40; dd if=/dev/nvme0n1 of=/dev/null bs=4096 count=8 iflag=direct 2>/dev/null; echo 1 >/proc/sys/vm/stat_refresh'

# record PROFILER NAME WORDS
record() {
  # shellcheck disable=SC2086 # These are several words.
  "$1" $3 -N -B --no-bpf-event -o "$1-$2.data" -- sh -c "$WORK" 2>"$1-$2.stderr" || cat "$1-$2.stderr"
}

record perf sched 'sched record -g'
record perf lock 'lock record'
record perf kmem 'kmem --slab --page record'
record perf kwork 'kwork record -g'
record perf trace 'trace record -g'

record perfpipe sched 'record --preset sched -g'
record perfpipe lock 'record --preset lock'
record perfpipe kmem 'record --preset slab,page'
record perfpipe kwork 'record --preset irq,softirq,workqueue -g'
record perfpipe trace 'record --preset trace -g'

# The emulator cannot keep up with the default frequency.
WORK='busy_kernel 8'
record perfpipe offcpu 'record --off-cpu -a -F 50'

mkdir -p /etc
echo guest:x:1000:1000::/:/bin/sh >/etc/passwd
echo guest:x:1000: >/etc/group
chmod 1777 /out /tmp
echo 2 >/proc/sys/kernel/perf_event_paranoid
su guest -c "perfpipe record -N -B -q --off-cpu -F 50 -o perfpipe-offcpu-user.data $WORK"

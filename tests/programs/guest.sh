#!/bin/sh
# Makes the recordings that tests/suite/guest.rs judges. It changes sysctls and turns a CPU off, so it is
# only for the guest of run-in-vm: root, busybox, and 8 CPUs in 2 nodes.
set -eu
if [ "$PWD" != /out ] || [ "$0" != /script ]; then
  echo "guest.sh is only for the guest of run-in-vm" >&2
  exit 2
fi

CALLS='-e syscalls:sys_enter_getppid'
CGROUPS=/sys/fs/cgroup
LEVEL=/proc/sys/kernel/perf_event_paranoid

# check NAME BEFORE ARGUMENTS: runs the shell command BEFORE and then record, as $user. It leaves NAME.data,
# NAME.stdout, NAME.stderr and NAME.status.
check() {
  status=0
  su "$user" -c "$2; exec perfpipe record -N -v -o $1.data $3" >"$1.stdout" 2>"$1.stderr" || status=$?
  echo "$status" >"$1.status"
}

# layout NAME BEFORE FLAGS CPU...: records 1,000 calls on each CPU, and prints where each reader may run.
layout() {
  name=$1 before=$2 flags=$3
  shift 3
  check "$name" "$before" "-a $CALLS -m 64 --control fifo:/tmp/ctl,/tmp/ack $flags -- sh /tmp/visit $*"
}

mkdir -p /etc
printf '%s\n' root:x:0:0::/:/bin/sh guest:x:1000:1000::/:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: guest:x:1000: >/etc/group
chmod 1777 /out /tmp
mkfifo /tmp/ctl /tmp/ack
cat >/tmp/visit <<'END'
# A reader that has answered has also moved to its CPUs.
echo ping >/tmp/ctl; read -r _ </tmp/ack
grep -h -e ^Name: -e ^Cpus_allowed_list: /proc/$PPID/task/*/status
sh /tmp/flood_on 500 "$@" >/dev/null
END
cat >/tmp/flood_in <<'END'
# Usage: flood_in CGROUP COUNT...
while [ $# -gt 0 ]; do echo $$ >"/sys/fs/cgroup/$1/cgroup.procs"; flood "$2"; shift 2; done
END
cat >/tmp/flood_on <<'END'
# Usage: flood_on COUNT CPU...
count=$1; shift
for cpu; do taskset -c "$cpu" flood "$count" & done; wait
END

user=root
layout usual : '' 0 1 2 3 4 5 6 7
for mode in cpu core package numa; do
  layout "$mode" : "--threads=$mode" 0 1 2 3 4 5 6 7
done
layout chosen : --threads=0,2-4/7:1,5-7/0-1 0 1 2 3 4 5 6 7

check everywhere : "-a $CALLS -- sh /tmp/flood_on 5000 0 1 2 3 4 5 6 7"
check kprobe : "-a -m 64 -e kprobe:__x64_sys_getppid flood 500"
check own-kprobe : "-m 64 -e kprobe:__x64_sys_getppid flood 500"
check no-such-kprobe : "-e kprobe:no_such_function flood 500"

bpf_loop &
until [ -e /tmp/loaded ]; do sleep 0.1; done
check bpf : "-F 200 -e cpu-clock -p $! -- sleep 1"
kill $!

# New cgroups get the perf_event controller only once some controller has been turned on.
echo +cpuset >$CGROUPS/cgroup.subtree_control
mkdir -p $CGROUPS/inside/below $CGROUPS/outside
check cgroup : "-a $CALLS -m 64 -G inside -- sh /tmp/flood_in outside 400 inside 200 inside/below 100"

# count NAME ARGUMENTS
count() {
  for tool in perf perfpipe; do sh -c "$tool stat -x, -o $tool-$1.counts $CALLS $2" >/dev/null; done
}
ON_THREE='taskset -c 3 sh /tmp/flood_on 500 0 1 6'
count all "-a $ON_THREE"
count cpus "-A -C 1,5-6 $ON_THREE"
for part in core socket node; do count $part "-a --per-$part $ON_THREE"; done
count cgroup "-a -G inside sh /tmp/flood_in outside 400 inside 200 inside/below 100"
count each "-a --for-each-cgroup inside,outside sh /tmp/flood_in outside 400 inside 200"

echo 2-5 >$CGROUPS/outside/cpuset.cpus
layout cpuset "echo 0 >$CGROUPS/outside/cgroup.procs" --threads=core 2 3 4 5

# The emulator cannot keep up with the default frequency.
user=guest
for level in -1 0 1 2 3; do
  echo "$level" >$LEVEL
  check "own$level" : "-F 500 -g app"
  check "all$level" : "-F 50 -a app"
done

echo 2 >$LEVEL
su guest -c 'perfpipe stat -x, true' 2>unprivileged.counts
check little-memory 'ulimit -l 64' "-F 500 app"
check large-rings 'ulimit -l 64' "-F 500 -m 1024 app"
echo 0 >/proc/sys/kernel/perf_event_mlock_kb
check tiny-memory 'ulimit -l 512' "-F 500 app"
check no-memory 'ulimit -l 0' "-F 500 app"

user=root
echo 0 >/sys/devices/system/cpu/cpu5/online
layout offline : --threads=core 0 1 2 3 4 6 7
check offline-chosen : "-C 4-5 true"

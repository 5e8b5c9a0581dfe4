#!/bin/sh
# Runs a command in a control group of its own that limits its memory. FILE is first dropped from the page cache,
# since pages that others have read would not count. It needs root.
# Usage: with_little_memory.sh LIMIT FILE COMMAND...
set -eu
if [ -d /sys/fs/cgroup/memory ]; then
  group=/sys/fs/cgroup/memory$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)/perfpipe-bench-$$
  setting=memory.limit_in_bytes
else
  group=/sys/fs/cgroup/perfpipe-bench-$$
  setting=memory.max
fi
mkdir "$group"
trap 'rmdir "$group"' EXIT
trap 'exit 1' HUP INT TERM
echo "$1" >"$group/$setting"
dd if="$2" iflag=nocache count=0 status=none
shift 2
sh -ec 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$group" "$@"

#!/bin/sh
# Runs a command where tracefs is mounted, and leaves the machine's own mounts alone. It needs root.
# Usage: with_tracefs.sh COMMAND...
exec unshare --mount sh -ec '
  [ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing
  exec "$@"' sh "$@"

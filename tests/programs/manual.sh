#!/bin/bash
# Runs one paragraph of the manual, and fails unless each command exits with 0, or as `fails_with` says.
# It needs a PID namespace of its own.
# Usage: manual.sh COMMANDS
set -eo pipefail

# These print the id of a process to profile. The second ends soon after a recorder has attached.
lasting_process() { ./app forever >/dev/null & echo $!; }
passing_process() { (await_recorder && sleep 0.5 && ./app) >/dev/null & echo $!; }

await_recorder() { until grep -qs perf_event /proc/[0-9]*/maps; do sleep 0.05; done; }

# Usage: fails_with STATUS MESSAGE COMMAND...
fails_with() {
  local status=0
  "${@:3}" 2>messages || status=$?
  cat messages >&2
  [ "$status" = "$1" ]
  grep -qF "$2" messages
}

go() { shift 2 && "$PERFPIPE_PPROF" "$@"; }
duckdb() { "$PERFPIPE_DUCKDB" "$@"; }
inferno-collapse-perf() { "$PERFPIPE_INFERNO" "$@"; }

# `set -e` overlooks a failure before `&&`.
set -x
eval "${1// && /; }"
for job in $(jobs -p); do
  kill "$job"
  wait "$job" || [ $? = 143 ]
done

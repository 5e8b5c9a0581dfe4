#!/bin/sh
# Stands in for perfpipe-report, beside a link `real-report`. It notes each input in `calls`, and brings
# trouble on the one that a file `stall`, `kill` or `touch` names.
bin=$(dirname "$0")
for argument; do
    case $argument in --input=*) input=${argument#--input=} ;; esac
done
[ -n "${input-}" ] || exec "$bin/real-report" "$@"
printf '%s\n' "$input" >>"$bin/calls"

is_named_in() { [ -e "$bin/$1" ] && [ "$(cat "$bin/$1")" = "$input" ]; }
if is_named_in stall || is_named_in kill; then
    "$bin/real-report" "$@" | head -c 40
    echo "perfpipe: warning: this is not why it ends" >&2
    if is_named_in kill; then kill -KILL $$; fi
    # The process of the job, for the test to kill.
    echo "$PPID" >"$bin/job" && mv "$bin/job" "$bin/stalled"
    exec sleep 600
fi
if is_named_in touch; then touch -d 2001-01-01 "$input"; fi
exec "$bin/real-report" "$@"

#!/bin/sh
# Writes a file of each form. It is only for the guest of run-in-vm, so that they hold nothing of a real machine.
set -eu
if [ "$PWD" != /out ] || [ "$0" != /script ]; then
  echo "record.sh is only for the guest of run-in-vm" >&2
  exit 2
fi
hostname guest
cat /proc/kallsyms >kallsyms
# Each recording reads that list for the kernel's extent, which is slow here.
grep -E ' _(text|stext|etext|edata)$' kallsyms >/tmp/extent
mount --bind /tmp/extent /proc/kallsyms
mkfifo /tmp/control /tmp/answer
exec 3<>/tmp/control 4<>/tmp/answer

CLOCK='-N -q -e cpu-clock:u -F 100'
CHAINS="$CLOCK --call-graph fp"

# record FLAGS FILE [COMMAND]
# shellcheck disable=SC2086 # These are several words.
record() { perfpipe record $1 -o "$2" ${3:-tiny 3}; }

# in_background FLAGS FILE [COMMAND]: starts a recorder that takes orders from `tell`, and sets $recorder.
in_background() {
  # shellcheck disable=SC2086
  perfpipe record $1 -o "$2" --control fifo:/tmp/control,/tmp/answer ${3:-} &
  recorder=$!
}
tell() {
  echo "$1" >&3
  read -r _ <&4
}

record "$CLOCK" file.data
record "$CHAINS" - >pipe.data
record "$CHAINS -z" compressed.data
record "$CHAINS -z" - >compressed-pipe.data
record "$CHAINS --threads" threads.data
record "$CHAINS --threads=numa --directory" directory.data
record "$CLOCK -g" g.data
record "$CLOCK --call-graph fp,3" shallow.data
record "$CLOCK --call-graph dwarf,256" copied-stacks.data 'tiny 2 bare'
perfpipe unwind -i copied-stacks.data -o unwound.data
record '-N -q -e syscalls:sys_enter_getppid,syscalls:sys_enter_nanosleep --call-graph fp' tracepoints.data
record '-N -q -F 100 --off-cpu --call-graph fp' off-cpu.data
record '-N -q -e cpu-clock:u -F 500 --call-graph fp --overwrite -m 1' flight-recorder.data

in_background "$CHAINS --switch-output" /tmp/rotated 'tiny 9'
tell ping
sleep 0.2
tell snapshot
wait "$recorder"
number=1
for file in /tmp/rotated.*; do
  mv "$file" "rotated-$number.data"
  number=$((number + 1))
done

in_background "$CHAINS" killed.data 'tiny 9'
tell ping
sleep 0.2
tell ping
kill -KILL "$recorder"
wait "$recorder" || true

# The stages one by one, on a process that is there before them.
tiny 9 &
program=$!
until [ "$(cat /proc/$program/comm)" = tiny ]; do :; done
kill -STOP "$program"
perfpipe synth -q -p "$program" -o synth.data
in_background "$CHAINS --synth=no -p $program" /tmp/raw.data
tell ping
kill -CONT "$program"
wait "$recorder"
perfpipe merge -q -o merged.data synth.data /tmp/raw.data

perfpipe report -q -i g.data --label run=one -o one.profile
perfpipe report -q -i off-cpu.data --kallsyms kallsyms --label run=two -o /tmp/two.profile
perfpipe merge -q -o sum.profile one.profile /tmp/two.profile

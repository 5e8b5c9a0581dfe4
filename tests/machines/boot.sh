# shellcheck shell=bash
# What the guests have in common. It is for `source`, by a script whose arguments are SCRIPT OUT [PROGRAM...].
# That one puts its programs into $root/bin, and then calls `boot`.

if (($# < 2)); then
  echo "Usage: ${0##*/} SCRIPT OUT [PROGRAM...]" >&2
  exit 2
fi
machines=$(dirname "$0") out=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,proc,sys,dev,tmp,out} "$out"
cp "$1" "$root/script"
install -m 755 "$machines/init.sh" "$root/init"

# boot ARCHITECTURE KERNEL_OPTIONS QEMU_OPTION...: runs the guest, and exits with its script's status.
boot() {
  local guest status
  guest=$("$machines/get-guest" "$1")
  {
    if [[ -e $guest/initrd ]]; then cat "$guest/initrd"; fi
    (cd "$root" && find . | cpio --quiet -o -H newc)
  } >"$work/initrd"
  truncate -s 2G "$work/disk"
  "qemu-system-$1" "${@:3}" -drive "file=$work/disk,format=raw,if=none,id=out" -device nvme,drive=out,serial=out \
    -nic none -display none -monitor none -serial stdio -no-reboot \
    -kernel "$guest/vmlinuz" -initrd "$work/initrd" -append "$2 quiet panic=-1" </dev/null | tr -d '\r'
  tar xf "$work/disk" -C "$out"
  if [[ ! -e $out/.status ]]; then
    echo "${0##*/}: the guest stopped before the script ended" >&2
    exit 125
  fi
  status=$(<"$out/.status")
  rm "$out/.status"
  exit "$status"
}

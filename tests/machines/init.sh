#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a guest. It runs the script, and hands its files and its status back on the disk.
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t tracefs none /sys/kernel/tracing
mount -t cgroup2 none /sys/fs/cgroup
cd /out || exit
sh /script
echo $? >.status
until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
tar cf /dev/nvme0n1 .
sync
poweroff -f

#!/bin/sh
# Runs three nodes of Slurm, or an sshd, until it is killed: `cluster.sh PACKAGES slurm|ssh`.
# It must be the first process of new network, UTS, PID and mount namespaces, which end with it.
set -eu
[ $$ = 1 ] || { echo "this must run in namespaces of its own" >&2; exit 1; }
daemons=$1/usr/sbin

mount -t tmpfs -o mode=755 tmpfs /run
replace() { cat >"/run/$1" && mount --bind "/run/$1" "/etc/$1"; }
echo "127.0.0.1 localhost head node1 node2 node3 machine1 machine2 machine3" | replace hosts
printf '%s: files\n' passwd group hosts | replace nsswitch.conf
printf '%s\n' "root:*:0:0::$PWD:/bin/sh" "sshd:*:100:65534::/run/sshd:/bin/false" | replace passwd
hostname head
ip link set lo up
# Slurm's look-ups fail on a machine whose only address is the loopback's. Both ends stay in here.
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
ip link set far up

await() { until "$@"; do sleep 0.05; done; }
nodes_are_idle() { [ "$(sinfo --noheader --states=idle --responding --format=%D)" = 3 ]; }

start_slurm() {
    # Some releases leave the plain names to update-alternatives.
    if [ -e "$daemons/slurmd" ]; then ending=""; else ending=-wlm; fi
    mkdir /run/munge /run/slurm
    (umask 077 && head -c 128 /dev/urandom >/run/munge/key)
    "$daemons/munged" --key-file=/run/munge/key --socket=/run/munge/socket --pid-file=/run/munge/pid \
        --log-file=/run/munge/log --seed-file=/run/munge/seed
    cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm
SlurmctldPidFile=/run/slurm/head.pid
SlurmdPidFile=/run/slurm/%n.pid
SlurmdSpoolDir=/run/slurm/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
MaxArraySize=3
NodeName=node1 NodeHostname=machine1 NodeAddr=127.0.0.1 Port=7001 CPUs=2
NodeName=node2 NodeHostname=machine2 NodeAddr=127.0.0.1 Port=7002 CPUs=2
NodeName=node3 NodeHostname=machine3 NodeAddr=127.0.0.1 Port=7003 CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
    "$daemons/slurmctld$ending" -D >slurmctld.log 2>&1 &
    await listens 6817
    for number in 1 2 3; do
        unshare --uts sh -c "hostname machine$number && exec \"\$@\"" sh \
            "$daemons/slurmd$ending" -D -N "node$number" -d "$daemons/slurmstepd$ending" \
            >"node$number.log" 2>&1 &
    done
    await nodes_are_idle
}

start_ssh() {
    mkdir /run/sshd .ssh
    ssh-keygen -q -t ed25519 -N '' -f /run/host_key
    ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
    cp .ssh/id_ed25519.pub .ssh/authorized_keys
    echo "* $(cat /run/host_key.pub)" >.ssh/known_hosts
    "$daemons/sshd" -D -e -f /dev/null -h /run/host_key -o ListenAddress=127.0.0.1 -o StrictModes=no \
        -o PidFile=none -o "SetEnv=PATH=$PATH" 2>sshd.log &
    await listens 22
}

listens() { [ -n "$(ss --no-header --listening --tcp "sport = $1")" ]; }

"start_$2"
echo "all is up" >&2
wait

#!/usr/bin/env bash
# Runs a command beside a real Slurm of its own, on loopback. Needs root, and Debian's slurm-wlm and munge.
#   tools/local_slurm.sh tools/test.sh -m slurm
# It has one node with two cores. Jobs in the partition `urgent` pre-empt those in `main`.
set -euo pipefail
for program in munged slurmctld slurmd; do
  command -v $program >/dev/null || { echo "$program is missing: apt-get install slurm-wlm munge" >&2; exit 2; }
done
# The daemons listen on the address of this machine's name.
getent ahostsv4 "$(hostname)" | grep -q '^127\.' || { echo "$(hostname) must resolve to loopback." >&2; exit 2; }
home=$(mktemp -d)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
port=${SLURM_FIRST_PORT:-16817}
cat > "$SLURM_CONF" <<END
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2
END

daemons=()
stop() {
  timeout 5 scancel --user="$(id -un)" 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

(umask 077; head -c 128 /dev/urandom > "$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munged.pid" --seed-file="$home/munge.seed" > "$home/munged.log" 2>&1 &
daemons+=($!)
sleep 1
slurmctld -D > "$home/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D > "$home/slurmd.log" 2>&1 &
daemons+=($!)
for _ in $(seq 10); do
  [ "$(timeout 2 sinfo --noheader --partition=main --states=idle --format=%D 2>/dev/null)" = 1 ] && ready=yes && break
  sleep 1
done
[ "${ready:-}" ] || { tail -n 20 "$home"/*.log >&2; echo "Slurm did not start." >&2; exit 1; }
"$@"

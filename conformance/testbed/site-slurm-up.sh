#!/bin/bash
# site-slurm-up.sh STATE: Slurm as sites configure it, on a head and two nodes of two CPUs.
# apt: slurmctld slurmd slurm-client munge iproute2; with DOCKER=1 also docker.io busybox-static
# Needs cgroup v1's freezer. hosts.sh says what a host is, and what SHARE and DOCKER do.
# EPILOG=FILE names an epilog, and SLURM_EXTRA holds further lines for slurm.conf.
# As at a site, the configuration is at its default path, and only jobs have SLURM_CONF set.
# JOB_SUBMIT is the text of a job_submit.lua. A job in the partition `urgent` preempts and requeues others.
set -eu
C=$(realpath -m "$1/${BED:-site-slurm}"); mkdir -p "$C"; N=2
. "$(dirname "$0")/hosts.sh"; hosts_down; hosts_prepare "$N"
rm -rf "$C/state" "$C/spool" "$C"/*.log; mkdir -p "$C/state" "$C/spool"
[ -f "$C/munge.key" ] || (umask 077; head -c 128 /dev/urandom >"$C/munge.key")
echo "unset SLURM_CONF" >"$C/env"; E=$C/etc/slurm; mkdir -p "$E"
echo CgroupPlugin=cgroup/v1 >"$E/cgroup.conf"
echo "${JOB_SUBMIT:-}" >"$E/job_submit.lua"
cat >"$E/slurm.conf" <<X
ClusterName=bed
SlurmctldHost=head(10.77.0.254)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.sock
StateSaveLocation=$C/state
SlurmdSpoolDir=$C/spool/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=$C/ctld.log
SlurmdLogFile=$C/%n.log
ProctrackType=proctrack/${PROCTRACK:-cgroup}
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
PropagateResourceLimits=NONE
MailProg=/bin/true
ReturnToService=2
SlurmdTimeout=${SLURMD_TIMEOUT:-300}
KillWait=${KILLWAIT:-30}
${EPILOG:+Epilog=$EPILOG}
${JOB_SUBMIT:+JobSubmitPlugins=lua}
FirstJobId=70001
${SLURM_EXTRA:-}
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES LLN=YES MaxTime=INFINITE PriorityTier=1
PartitionName=urgent Nodes=ALL MaxTime=INFINITE PriorityTier=2 PreemptMode=OFF
X
for i in $(seq "$N"); do echo "NodeName=n$i NodeAddr=10.77.0.$i CPUs=2 RealMemory=16000"; done >>"$E/slurm.conf"
# Each host has its own munged, because Slurm takes a job's submit host from that daemon's credential.
munge="munged -f --socket /run/munge.sock --key-file $C/munge.key --pid-file /run/munge.pid --log-file /run/munge.log --seed-file /run/munge.seed"
host head "$munge; slurmctld -D"
for i in $(seq "$N"); do host "n$i" "$munge; $ENGINE && slurmd -D -N n$i"; done
touch "$C/go"
for _ in $(seq 480); do
  sleep 0.25; [ "$("$C/on" head sinfo -h -N -p main -o %t 2>/dev/null | grep -cx idle)" = "$N" ] && exit 0
done
tail "$C"/*.out >&2; exit 1

#!/bin/sh
# debian13-up.sh STATE: a Debian 13 root with Slurm 24.11, HTCondor 23.9 and Podman 5.4.
# apt: debootstrap
# Nothing runs in that root. debian13-enter.sh lays its programs over the machine's.
set -eu
D=$1/debian13; [ ! -e "$D/ready" ] || exit 0
mkdir -p "$D"; rm -rf --one-file-system "$D/root"
# In a mount namespace, so that a debootstrap that is cut short leaves no /proc or /dev mounted.
# HTCondor needs python3-cffi-backend by a virtual name, which debootstrap does not resolve.
unshare --mount debootstrap --variant=minbase \
  --include=slurmctld,slurmd,slurm-client,munge,condor,podman,runc,uidmap,iproute2,procps,python3-cffi-backend \
  trixie "$D/root"
touch "$D/ready"

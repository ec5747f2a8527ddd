#!/bin/sh
# slurm-24.11-up.sh STATE: the cluster of site-slurm-up.sh, with Debian 13's Slurm.
BED=slurm-24.11 DEBIAN13=1 exec "$(dirname "$0")/site-slurm-up.sh" "$@"

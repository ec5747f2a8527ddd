#!/bin/sh
# debian13-enter.sh STATE: in a mount namespace of your own, use Debian 13's programs from now on.
# What that root lacks still comes from the machine, such as Docker, node and the Python of a venv.
set -eu
R=$1/debian13/root; plugins=$(cd "$R" && echo usr/lib/*/slurm-wlm)
mount -t overlay -o "lowerdir=$R/usr:/usr" usr /usr
mount --bind "$R/$plugins" "/$plugins" # Slurm would also load the plugins that only the older one has.

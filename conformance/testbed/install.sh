#!/bin/sh
# install.sh: as root on Debian, install those of the engines' packages that are missing.
# Apptainer, Compose 2, Kubernetes and the Windows Python come through micromamba, which must be on
# PATH already. They and the clusters' Python environments are fetched when a bed first starts.
set -eu
packages="tmux screen strace systemd-standalone-tmpfiles util-linux
  debootstrap busybox-static docker.io docker-compose podman runc uidmap proot python3-venv
  openmpi-bin libopenmpi-dev gcc slurmctld slurmd slurm-client munge iproute2 procps wine wine64
  gridengine-master gridengine-exec gridengine-client containerd containernetworking-plugins
  openssl bindfs parallel r-base-core gnupg openssh-client openssh-server"
command -v node >/dev/null || packages="tmux screen strace systemd-standalone-tmpfiles util-linux
  $packages nodejs"
missing=
for p in $packages; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$p" 2>/dev/null)" = installed ] || missing="$missing $p"
done
command -v micromamba >/dev/null || echo "no micromamba: Apptainer, Compose 2, Kubernetes and Wine will be unavailable" >&2
[ -n "$missing" ] || exit 0
# The bed makes its own Grid Engine cell, so the package must not set one up for the machine.
echo gridengine-master shared/gridengineconfig boolean false | debconf-set-selections
apt-get -o DPkg::Lock::Timeout=300 update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends $missing

#!/bin/bash
# htcondor-up.sh STATE: Debian 13's HTCondor on a head and two nodes of two slots.
# hosts.sh says what a host is, and what SHARE and DOCKER do. The hosts trust each other's word for
# who a user is. A job runs as its owner, with the host's own /tmp.
set -eu
mkdir -p "$1/htcondor"; C=$(realpath "$1")/htcondor; N=2; DEBIAN13=1
. "$(dirname "$0")/hosts.sh"; hosts_down; hosts_prepare "$N"
rm -rf "$C/local"; mkdir -p "$C/etc/condor"; : >"$C/env"
echo "condor:x:4243:4243::/nonexistent:/usr/sbin/nologin" >>"$C/etc/passwd"; echo condor:x:4243: >>"$C/etc/group"
for h in head $(seq -f n%g "$N"); do install -d -o 4243 -g 4243 "$C/local/$h"/{,log,spool,execute,lock}; done
cat >"$C/etc/condor/condor_config" <<X
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = $C/local/\$(HOSTNAME)
LOCK = \$(LOCAL_DIR)/lock
CONDOR_HOST = head
NETWORK_INTERFACE = 10.77.0.*
ENABLE_IPV6 = false
USE_SHARED_PORT = false
UID_DOMAIN = bed
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = bed
SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE
SEC_DEFAULT_ENCRYPTION = OPTIONAL
SEC_DEFAULT_INTEGRITY = OPTIONAL
$(printf 'ALLOW_%s = *\n' READ WRITE DAEMON ADMINISTRATOR NEGOTIATOR)
NUM_CPUS = 2
MEMORY = 16000
NUM_SLOTS = 2
START = true
RUNBENCHMARKS = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
SINGULARITY =
DOCKER =
MAIL = /bin/true
UPDATE_INTERVAL = 5
$(printf '%s = 1\n' NEGOTIATOR_INTERVAL NEGOTIATOR_CYCLE_DELAY NEGOTIATOR_MIN_INTERVAL SCHEDD_MIN_INTERVAL)
SCHEDD_INTERVAL = 5
X
host head "_CONDOR_DAEMON_LIST='MASTER COLLECTOR NEGOTIATOR SCHEDD' condor_master -f"
for i in $(seq "$N"); do host "n$i" "$ENGINE && _CONDOR_DAEMON_LIST='MASTER STARTD' condor_master -f"; done
touch "$C/go"
for _ in $(seq 240); do
  sleep 0.5; [ "$("$C/on" head condor_status -af State 2>/dev/null | grep -cx Unclaimed)" = $((2 * N)) ] &&
    "$C/on" head condor_q >/dev/null 2>&1 && exit 0
done
tail "$C"/*.out "$C"/local/*/log/*Log >&2; exit 1

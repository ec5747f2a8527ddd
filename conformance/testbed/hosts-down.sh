#!/bin/bash
# hosts-down.sh STATE/BED: end each host's PID 1, and so all that ran there; remove the bed's cgroups.
set -eu
C=$(realpath -m "$1"); . "$(dirname "$0")/hosts.sh"; hosts_down

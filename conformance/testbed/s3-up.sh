#!/bin/bash
# s3-up.sh STATE: one host with an S3 server, for "--jobStore aws:us-east-1:NAME".
# SHARE names an environment with moto[s3], flask and flask-cors. hosts.sh says what a host is.
set -eu
mkdir -p "$1/s3"; C=$(realpath "$1")/s3
. "$(dirname "$0")/hosts.sh"; . "$HERE/object-store.sh"; hosts_down; hosts_prepare 0
: >"$C/env"; head_with_store; touch "$C/go"; await_store

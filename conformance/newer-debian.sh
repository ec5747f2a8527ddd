#!/bin/bash
# newer-debian.sh [slurm-24.11|htcondor|podman [OPTION...]]: the endings on Debian 13's builds.
# With no argument it runs all three. The options go to `python -m conformance.clusters`, or for
# podman to `python -m conformance.cancellation`. Needs root, CWL_TESTBED and testbed/install.sh.
# It fetches a Debian 13 root and a Python environment once. What it then runs has no route out.
set -eu
cd "$(dirname "$(realpath "$0")")/.."
S=$(realpath -m "${CWL_TESTBED:?set it to a short path where the engines may keep state}")
E=$S/envs/toil-htcondor

podman_cells() { # In namespaces that end with it, and so end Podman's pause process too.
  ip link set lo up; conformance/testbed/debian13-enter.sh "$S"
  export PATH=$E/bin:$PATH CWL_TESTBED=$S/podman-5
  rm -rf "$CWL_TESTBED/podman/run" # It holds pids of the last such namespace.
  podman --version; status=0
  for runner in cwltool 'toil-cwl-runner --retryCount=0'; do
    echo "$runner"
    # shellcheck disable=SC2086
    python -m conformance.cancellation --suite podman --suite node-podman --patience 45 "$@" \
      -- cwl-cleanup run $runner || status=1
  done
  return $status
}

case ${1:-all} in
  all) status=0; for bed in slurm-24.11 htcondor podman; do conformance/newer-debian.sh $bed || status=1; done; exit $status ;;
  slurm-24.11 | htcondor) exec python -m conformance.clusters --bed "$@" ;;
  podman)
    conformance/testbed/debian13-up.sh "$S"; conformance/testbed/environment.sh "$E" 'toil[cwl,htcondor]'
    export S E; export -f podman_cells
    # The outer shell stays as PID 1, to reap orphans.
    exec unshare --mount --net --pid --fork --kill-child --mount-proc bash -ec 'podman_cells "$@" & wait $!' - "${@:2}" ;;
  *) sed -n '2,5s/^# //p' conformance/newer-debian.sh >&2; exit 2 ;;
esac

#!/bin/bash
# environment.sh DIRECTORY REQUIREMENT...: a Python environment with those requirements and the
# package of this checkout. apt: python3-venv
# The package is copied in, not linked, since the beds' hosts and pods cannot see the checkout.
# Run this again after a change: it installs only what differs, and is quick if nothing does.
set -eu -o pipefail
umask 022; unset PYTHONPATH CWL_CLEANUP
E=$(realpath -m "$1"); shift; cd "$(dirname "$(realpath "$0")")/../.."
install() { "$E/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

if [ "$(cat "$E/requirements" 2>/dev/null)" != "$*" ]; then
  # Not cleared first: a running bed has this very directory mounted.
  # By its versioned name, because python3 is another version on a host with Debian 13's programs.
  "$(realpath /usr/bin/python3)" -m venv "$E"
  install --upgrade pip # Debian 12's spends many minutes resolving Toil's aws extra.
  install hatchling "$@"; echo "$*" >"$E/requirements"
fi
digest=$(find pyproject.toml hook cwl_cleanup -type f -not -path '*/__pycache__/*' -print0 |
  sort -z | xargs -0 sha256sum | sha256sum)
if [ "$(cat "$E/digest" 2>/dev/null)" != "$digest" ]; then
  rm -f "$E/digest"; install --no-build-isolation .; echo "$digest" >"$E/digest"
fi

#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest. docs/internals/testing.md lists the tiers.
# With --quick first, it runs a subset that needs no engine and takes under a minute.
set -euo pipefail
cd "$(dirname "$0")"
. examples/venv.sh dev,toil
if [ "${1:-}" = --quick ]; then
  shift
  set -- -m "not slow" tests/{core,client,warden} tests/system/test_{channel,send_signal}.py \
    tests/test_api.py tests/resources/test_contract.py "$@"
fi
exec python -m pytest -n 4 --dist loadgroup "$@"

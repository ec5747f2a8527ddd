#!/usr/bin/env bash
# Runs tests/system/any_platform on Windows CPython under Wine. Needs wine and micromamba; see testbed/.
set -euo pipefail
cd "$(dirname "$0")/.."
state=${CWL_TESTBED:-${TMPDIR:-/tmp}/cwl-testbed}/wine
[ -x "$state/python" ] || conformance/testbed/wine-python.sh "$state"
# Through pipes: Wine's Python cannot start on every kind of standard stream.
: | "$state/python" -m pytest -p no:cacheprovider -o addopts=-ra tests/system/any_platform "$@" 2>&1 | cat

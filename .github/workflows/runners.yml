# Tells us when a runner's main branch has moved something, before that is released.
name: runners

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  main-branches:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        row: [main-cwltool, main-toil]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install uv .
      - run: python -m conformance.versions -j2 --branches --rows "$ROW/*"
        env:
          ROW: ${{ matrix.row }}

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |  # the last is the default. The first is for scripts/check_wheel.sh
            3.14
            3.11
          cache: pip
          cache-dependency-path: constraints.txt
      - run: bash .ci/run

  # The user's path from an install to an export. The tests themselves need Linux's signals and limits.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: pip install --constraint constraints.txt .
      - run: onetake demo --minutes 1
      - run: onetake demo --minutes 1.5  # resumes
      - run: onetake evaluate onetake-demo/run --count 32
      - run: onetake export onetake-demo/run --out model
      - run: onetake sample model --out samples --count 4 --with ef=55

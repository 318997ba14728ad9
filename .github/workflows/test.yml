name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RANKPUMP_BUILD: rust

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.10", "3.x", "3.14t"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: cargo test --locked --lib
      # In a virtual environment, as users run it: on Windows its python.exe starts a second process.
      - shell: bash
        run: |
          python -m venv .venv
          PATH=$PWD/.venv/bin:$PWD/.venv/Scripts:$PATH
          python -m pip install . -r requirements/test.txt
          python -m pytest -q -n 4

  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make lint docs test-threads test-installs bench-smoke

name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  simulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { stack: current, python: "3.12" }
          - { stack: pinned, python: "3.11" }
    steps:
      - uses: actions/checkout@v4
      - name: Allow the user namespaces that confine Mooncake and Ray
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: ./
        with:
          stack: ${{ matrix.stack }}
          python-version: ${{ matrix.python }}

  own-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - name: Allow the user namespaces that confine Mooncake and Ray
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/packages --tests
      - run: make lint test test-slow test-long
      - run: make faults ARGS=--sample=1

  vendor-python:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Allow the user namespaces that confine Mooncake and Ray
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/packages
      - run: make sim STACK=image ARGS="-m a5"
      - run: .venv-image/bin/pytest tests/megatron tests/rollout

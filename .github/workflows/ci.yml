name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: .ci/run

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: cpu }
          - { target: gpu, cuda: 12 }
          - { target: gpu, cuda: 13 }
    env:
      TARGET: ${{ matrix.target }}
      CUDA: ${{ matrix.cuda }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Lint
        run: docker build --file docker/Dockerfile --target "$TARGET" --check .
      - name: Build
        run: docker build --file docker/Dockerfile --target "$TARGET" --build-arg CUDA --tag gpuboost .
      - name: Smoke test
        run: docker/smoke-test "$TARGET" gpuboost

name: wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  guest:
    name: the guest, which every hud-transport wheel carries for both architectures
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl
      - run: cargo check --locked --package hud-transport --features python
      - run: |
          mkdir guests
          cp target/debug/build/hud-transport-*/out/hud-guest-* guests
          test -s guests/hud-guest-x86_64 && test -s guests/hud-guest-aarch64
      - uses: actions/upload-artifact@v4
        with:
          name: guests
          path: guests
          if-no-files-found: error

  transport:
    name: hud-transport (${{ matrix.target }})
    needs: guest
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, policy: "2014" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, policy: "2014" }
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, policy: musllinux_1_2 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, policy: musllinux_1_2 }
          - { runner: macos-15, target: aarch64-apple-darwin, policy: "off" }
          - { runner: macos-15, target: x86_64-apple-darwin, policy: "off" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: guests
          path: guests
      - uses: PyO3/maturin-action@v1
        env:
          HUD_GUEST_DIR: ${{ github.workspace }}/guests
        with:
          docker-options: -e HUD_GUEST_DIR
          working-directory: crates/hud-transport
          target: ${{ matrix.target }}
          manylinux: ${{ matrix.policy }}
          args: --release --locked --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.target }}
          path: crates/hud-transport/dist/*.whl
          if-no-files-found: error

  python:
    name: hud-env, hud-client and hud-eval, and the four source distributions
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: for package in hud-env hud-client hud-eval; do uv build --package "$package" --out-dir dist; done
      - run: uv build --package hud-transport --sdist --out-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-python
          path: dist/*
          if-no-files-found: error

  example:
    name: run the example from the wheels (${{ matrix.target }})
    needs: [transport, python]
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: wheels-{python,${{ matrix.target }}}
          merge-multiple: true
          path: dist
      - run: pip install dist/*.whl
      - run: hud eval examples/vault/env.py examples/vault/agent.py:Bisect

name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # These runners are not root on Debian, so some tests can't run on them. Each is skipped, with its reason.
  CI: "false"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # A test installs an earlier release from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2 # For actionlint, and a gym's test that needs Python 3.8.
      - run: rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl
      - name: Let sandboxes make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the programs and the base image that the tests need
        # The runner has a browser and Docker already.
        run: |
          sudo scripts/debian-packages bubblewrap buildah debian-archive-keyring docker-registry fonts-dejavu-core \
            openbox openssh-server passt python3-tk slirp4netns tigervnc-standalone-server uidmap x11-apps \
            x11-xserver-utils xterm at-spi2-core dbus-daemon gir1.2-atspi-2.0 gir1.2-gtk-3.0 gnumeric python3-gi xclip
          sudo scripts/base-image
      - run: make lint lint-workflows docs
      - run: make test
        if: github.event_name == 'push' || github.event_name == 'pull_request'
      - run: make test-full test-pythons
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make demo test-portable

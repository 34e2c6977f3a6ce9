name: full tests

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-full:
    name: every test, with the slow ones and those on Ray clusters
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2 # A gym's test needs Python 3.8.
      - run: rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl
      - name: Let bubblewrap make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the programs and the base image that the tests need
        # The runner has a browser and Docker already.
        run: |
          sudo scripts/debian-packages bubblewrap debian-archive-keyring docker-registry fonts-dejavu-core openbox \
            openssh-server python3-tk tigervnc-standalone-server x11-apps x11-xserver-utils xterm \
            at-spi2-core dbus-daemon gir1.2-atspi-2.0 gir1.2-gtk-3.0 gnumeric python3-gi xclip
          sudo scripts/base-image
      - run: make test-full
      - run: make test-pythons

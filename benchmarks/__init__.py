"""Our speed and memory beside peers, in one run. `make bench` runs them; see docs/performance.md."""

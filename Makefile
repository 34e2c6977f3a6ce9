# Each target installs what it needs into .tools and .venv, given Python 3.11+ and a Rust toolchain.

PYTHON ?= python3
FUZZ_SECONDS ?= 600
UV := $(or $(shell command -v uv 2>/dev/null),$(CURDIR)/.tools/uv/bin/uv)
ACTIONLINT := $(or $(shell command -v actionlint 2>/dev/null),$(CURDIR)/.tools/actionlint/bin/actionlint)
LLAMA_SERVER := $(or $(shell command -v llama-server 2>/dev/null),$(CURDIR)/.tools/llama/bin/llama-server)
OLLAMA := $(or $(shell command -v ollama 2>/dev/null),$(CURDIR)/.tools/ollama/bin/ollama)
QUICK := not (docker or browser or desktop or ray or long or slow)
BUILDX := $(CURDIR)/.tools/buildx/bin/docker-buildx
RUN := $(UV) run --no-sync
WITH_TRL := UV_PROJECT_ENVIRONMENT=.tools/train $(UV) run --locked --quiet --group train
fuzzing = cd crates/hud-transport && PATH="$(CURDIR)/.tools/fuzz/bin:$$PATH" cargo fuzz run --sanitizer none \
	--debug-assertions $(1) -- -max_len=600 -max_total_time=$(FUZZ_SECONDS)
on_python = UV_PROJECT_ENVIRONMENT=.tools/python$(1) $(UV) run --locked --quiet --python $(1) pytest -n 4

# Tests and benchmarks start Python hundreds of times, and an installed package has its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test-quick test-portable test test-full test-pythons test-model test-train train bench fuzz lint lint-workflows format docs wheels dist install programs toolchain clean

demo: install ## Evaluate an agent, and an idle one, on the example
	$(RUN) hud eval examples/vault/env.py examples/vault/agent.py:Bisect --group 2
	$(RUN) hud eval examples/vault/env.py null

test-quick: install ## Run the short Python tests that need no Docker, browser, desktop or Ray
	$(RUN) pytest -n 4 -m "$(QUICK)"

test-portable: install ## Run those of them that need no Linux, and the transport's Rust tests
	cargo test --locked --package hud-transport
	$(RUN) pytest -n 4 -m "$(QUICK)" $(addprefix tests/,client environment eval graders jobs providers training wire)

test: install programs ## Run the tests
	cargo test --locked
	$(RUN) pytest -n 4 -m "not slow"

test-full: install programs ## Run the tests, the slowest too
	cargo test --locked
	$(RUN) pytest -n 4
	$(MAKE) test-train

test-train: toolchain $(UV) ## Run the tests of TRL's trainer. Downloads PyTorch, and 270 MB of weights.
	$(WITH_TRL) pytest tests/real_model/grpo.py

train: toolchain $(UV) ## Train SmolLM2-135M on the CPU with TRL, and plot its reward in docs/grpo.png
	$(WITH_TRL) python examples/grpo/train.py docs/grpo.png

test-pythons: toolchain $(UV) ## Run the quick tests on Python 3.14, and a smoke test on 3.12 and 3.13
	$(call on_python,3.12) tests/test_examples.py tests/environment tests/sandbox -m "not (docker or browser or slow)"
	$(call on_python,3.13) tests/test_examples.py tests/environment tests/sandbox -m "not (docker or browser or slow)"
	$(call on_python,3.14) -m "$(QUICK)"

test-model: install $(LLAMA_SERVER) $(OLLAMA) ## Run SmolLM2-135M behind llama.cpp and Ollama, and print its rewards. Downloads 270 MB of weights.
	LLAMA_SERVER="$(LLAMA_SERVER)" OLLAMA="$(OLLAMA)" $(RUN) pytest -s tests/real_model/smollm.py tests/real_model/ollama.py

bench: install programs $(CURDIR)/.tools/bubblewrap/bin/bwrap ## Measure beside the peers, and update docs/performance.md. Run nothing else meanwhile.
	@scripts/debian-packages haproxy
	$(RUN) python -m benchmarks $(SUITES)

fuzz: toolchain ## Fuzz the connection grammar, and the first bytes of a port with TLS, for ten minutes each
	test -x .tools/fuzz/bin/cargo-fuzz || cargo install --quiet --locked --root .tools/fuzz cargo-fuzz
	$(call fuzzing,grammar) -dict=fuzz/grammar.dict
	$(call fuzzing,tls)

lint: install ## Check formatting, lints and types
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	cargo fmt --all --check
	cargo fmt --manifest-path crates/hud-transport/fuzz/Cargo.toml --check
	cargo clippy --locked --all-targets --all-features -- -D warnings

lint-workflows: $(ACTIONLINT) ## Check the GitHub workflows
	$(ACTIONLINT) .github/workflows/*.yml

format: install ## Fix formatting, and the lints that can be fixed
	$(RUN) ruff check --fix-only
	$(RUN) ruff format
	cargo fmt --all

docs: install ## Build the manual into site/, and fail on a broken link
	$(RUN) python -m sphinx --quiet --fail-on-warning --fresh-env --doctree-dir .tools/doctrees docs site
	@echo "Open file://$(CURDIR)/site/index.html"

wheels: toolchain $(UV) ## Build the four wheels into dist/
	rm -f dist/hud_*
	$(UV) build --all-packages --wheel --out-dir dist

dist: wheels ## Build the source distributions beside them
	$(UV) build --all-packages --sdist --out-dir dist

install: toolchain $(UV)
	$(UV) sync --locked --quiet

programs:
	@scripts/debian-packages bubblewrap buildah chromium fonts-dejavu-core git openbox openssh-client openssl passt \
		python3-tk slirp4netns uidmap tigervnc-standalone-server x11-apps x11-xserver-utils xterm \
		at-spi2-core dbus-daemon gir1.2-atspi-2.0 gir1.2-gtk-3.0 gnumeric python3-gi xclip chromium-headless-shell
	@# Installing these starts servers, which is not for a test run to do on someone's own machine.
	@[ "$$CI" != true ] || scripts/debian-packages docker-registry openssh-server
	@! docker version >/dev/null 2>&1 || scripts/base-image || true
	@docker buildx version >/dev/null 2>&1 || ! command -v micromamba >/dev/null || test -x $(BUILDX) || \
		micromamba create --yes --quiet --prefix $(CURDIR)/.tools/buildx --channel conda-forge docker-buildx=0.34.1

toolchain:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
		{ echo "Python 3.11 or later is needed. Install it, or name it: make PYTHON=python3.12"; exit 1; }
	@cargo --version >/dev/null 2>&1 || \
		{ echo "A Rust toolchain (1.87 or later) is needed, and cargo was not found. See https://rustup.rs"; exit 1; }
	@command -v cc >/dev/null || \
		{ echo "Rust needs a linker, and cc was not found. On Debian: apt-get install build-essential"; exit 1; }

$(CURDIR)/.tools/uv/bin/uv: | toolchain
	@$(PYTHON) -m venv .tools/uv || \
		{ echo "Python's venv module is needed. On Debian: apt-get install python3-venv"; exit 1; }
	.tools/uv/bin/pip install --quiet "uv>=0.8"

$(CURDIR)/.tools/actionlint/bin/actionlint:
	@command -v micromamba >/dev/null || { echo "actionlint is needed, or micromamba to install it"; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/actionlint --channel conda-forge actionlint

$(CURDIR)/.tools/bubblewrap/bin/bwrap:
	@command -v micromamba >/dev/null || { echo "micromamba is needed, to install a bubblewrap that has overlays"; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/bubblewrap --channel conda-forge 'bubblewrap>=0.11'

$(CURDIR)/.tools/llama/bin/llama-server:
	@command -v micromamba >/dev/null || { echo "llama.cpp's llama-server is needed, or micromamba to install it"; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/llama --channel conda-forge 'llama.cpp=9222=cpu*'

$(CURDIR)/.tools/ollama/bin/ollama:
	@command -v micromamba >/dev/null || { echo "Ollama is needed, or micromamba to install it"; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/ollama --channel conda-forge 'ollama=0.24.0=cpu*'

clean:
	rm -rf .tools .venv dist site target

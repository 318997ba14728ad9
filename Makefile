# Every target sets up what it needs. docs/development.md says what each is for.

PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rankpump
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q
FRAMEWORKS := $(CACHE)/frameworks
HAS_CARGO := $(shell command -v cargo)
# Never "auto", which would hide a compile error.
export RANKPUMP_BUILD := $(if $(HAS_CARGO)$(CI),rust,python)
export RANKPUMP_CACHE := $(CACHE)

.PHONY: demo test test-long build lint lint-targets test-threads test-windows test-cluster test-slurm test-embedded test-peers test-pythons \
	cluster-packages windows-packages frameworks test-frameworks test-verdicts blame test-dist test-installs test-exit-codes test-starts soak fuzz bench bench-ssh bench-slurm bench-smoke dist picture docs

demo: build
	$(BIN)/rankpump run -n 4 --fold $(BIN)/python examples/train.py

test: build
	$(if $(HAS_CARGO),cargo test --quiet --locked --lib)
	$(PYTEST) -n 7 -m 'not long'

test-long: build
	$(PYTEST) -n 4 -m long

build: .venv/test.stamp
	$(if $(HAS_CARGO)$(CI),,@echo "There is no cargo here, so this uses the Python engine alone.")
	$(PIP) --editable .
	@$(BIN)/python -m compileall -q python  # as an installation does, even under PYTHONDONTWRITEBYTECODE
	@$(BIN)/rankpump --version

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/%.stamp
.venv/%.stamp: requirements/%.txt | $(BIN)/python
	$(PIP) -r $<
	@touch $@

lint: build .venv/tools.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	for platform in linux darwin win32; do $(BIN)/mypy --platform $$platform || exit; done
	$(BIN)/python -m mypy.stubtest rankpump._rust
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --quiet --locked --all-targets --all-features -- -D warnings
	cargo clippy --quiet --locked --manifest-path fuzz/Cargo.toml -- -D warnings

lint-targets:
	scripts/lint-targets

test-threads: build
	_RANKPUMP_THREAD_READER=1 $(PYTEST) -n 4 tests/engine tests/pump tests/sinks tests/compat

windows-packages:
	scripts/apt-install wine wine64 gcc-mingw-w64-x86-64-win32

test-windows: .venv/test.stamp windows-packages
	@# At random addresses, a process's heap now and then lands where Wine needs to map, and it fails to start.
	setarch -R scripts/test-windows

cluster-packages:
	scripts/apt-install openssh-server openssh-client slurmctld slurmd slurm-client munge openmpi-bin

test-cluster: build cluster-packages
	scripts/with-sshd scripts/with-slurm $(PYTEST) tests/cluster

test-slurm: build cluster-packages $(FRAMEWORKS)/stamp
	TEST_FRAMEWORKS=$(FRAMEWORKS) TEST_PY_SPY=$(FRAMEWORKS)/spy/bin NODES=8 scripts/with-slurm $(PYTEST) -n 4 tests/slurm

test-embedded: build .venv/embedded.stamp
	$(PYTEST) -n 2 tests/embedded

# py-spy has a folder of its own, so that a test can run with it or without it.
$(FRAMEWORKS)/stamp: requirements/frameworks.txt
	scripts/conda-env frameworks python=3.13 'pytorch-cpu>=2.14' pip
	$(FRAMEWORKS)/bin/python -m pip install --quiet --root-user-action ignore -r $<
	$(FRAMEWORKS)/bin/python -m pip install --quiet --root-user-action ignore --upgrade --target $(FRAMEWORKS)/spy py-spy
	@touch $@

frameworks: $(FRAMEWORKS)/stamp

test-frameworks: build cluster-packages $(FRAMEWORKS)/stamp
	TEST_FRAMEWORKS=$(FRAMEWORKS) TEST_PY_SPY=$(FRAMEWORKS)/spy/bin \
		scripts/with-sshd scripts/with-slurm $(PYTEST) -n 4 tests/frameworks

# Each fault of tests/frameworks/gloo_training.py, ten times on each engine.
test-verdicts: build cluster-packages $(FRAMEWORKS)/stamp
	TEST_FRAMEWORKS=$(FRAMEWORKS) TEST_PY_SPY=$(FRAMEWORKS)/spy/bin TEST_VERDICT_RUNS=10 \
		$(PYTEST) -n 4 tests/frameworks/test_real_verdicts.py -k gloo
	TEST_FRAMEWORKS=$(FRAMEWORKS) TEST_VERDICT_RUNS=1 scripts/with-slurm $(PYTEST) -n 2 tests/frameworks/test_real_logs.py

blame: build $(FRAMEWORKS)/stamp
	PYTHONPATH=$(CURDIR)/python $(FRAMEWORKS)/bin/python benches/blame.py 20

$(CACHE)/peers/stamp: requirements/peers.txt
	$(PYTHON) -m venv $(CACHE)/peers
	@# Only Horovod's launcher is used, so its C++ is not built.
	HOROVOD_SKIP_COMPILE=1 $(CACHE)/peers/bin/python -m pip install --quiet -r requirements/peers.txt -r requirements/test.txt
	@touch $@

test-peers: $(CACHE)/peers/stamp cluster-packages
	$(CACHE)/peers/bin/python -m pip install --quiet --force-reinstall .
	scripts/with-sshd scripts/with-slurm $(CACHE)/peers/bin/python -m pytest -q tests/peers

PYTHONS ?= 3.10 3.14t
test-pythons: build
	scripts/test-pythons $(PYTHONS)

test-dist: dist
	FROM_DIST=1 scripts/test-pythons 3.10 3.15 3.14t

test-installs: .venv/tools.stamp
	scripts/test-installs

# Five minutes on each engine, with a busy loop for each core.
soak: build
	SOAK_SECONDS=300 scripts/with-load $(PYTEST) tests/test_soak.py

test-exit-codes: build
	TEST_WORKER_RUNS=500 $(PYTEST) -n 3 --timeout 900 tests/pump/test_workers.py -k exit_code

test-starts: build
	TEST_START_RUNS=50 $(PYTEST) -n 2 tests/job/test_launchers_death.py -k any_instant

FUZZ_SECONDS ?= 300
fuzz:
	cargo install --quiet --root $(CACHE)/cargo cargo-fuzz
	PATH=$(CACHE)/cargo/bin:$$PATH cargo fuzz run --sanitizer none framer -- -max_total_time=$(FUZZ_SECONDS)

bench: build .venv/tools.stamp .venv/bench.stamp
	$(BIN)/python $(if $(BESIDE),benches/beside.py $(BESIDE) $(BENCH),benches/run.py $(or $(BENCH),--plot docs/scaling.svg))

bench-ssh: build cluster-packages
	scripts/with-sshd $(BIN)/python benches/ssh_start.py 5

bench-slurm: build cluster-packages
	NODES=8 scripts/with-slurm $(BIN)/python benches/slurm.py

bench-smoke: build .venv/tools.stamp
	$(BIN)/python benches/run.py --tiny
	$(BIN)/python benches/beside.py $(BIN) --tiny
	BENCH_TINY=1 $(PYTEST) benches --benchmark-disable

# ruff lays out the signatures.
docs: build .venv/docs.stamp .venv/tools.stamp
	$(BIN)/python scripts/flags_page.py >docs/flags.md
	PATH=$(BIN):$$PATH $(BIN)/mkdocs build

dist: .venv/release.stamp
	scripts/dist

picture: build
	$(BIN)/python scripts/picture.py docs/console.svg
	scripts/report-picture docs/report.png

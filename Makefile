CARGO ?= cargo
PREFIX ?= /usr/local
PROFILE ?= release
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)
FTRMA := $(BUILT)/ftrma

.PHONY: install dist header build benchmarks demo test lint soak packages

build: packages
	$(CARGO) build --profile $(PROFILE) --locked

# Also the programs that bench-scripts runs.
benchmarks: packages
	$(CARGO) build --profile $(PROFILE) --locked --workspace --exclude ftrma-fuzz

install: build
	scripts/install '$(BUILT)' '$(PREFIX)'

# An archive that builds with no network.
dist:
	@scripts/dist

header: packages
	FTCORE_WRITE_HEADER=1 $(CARGO) test --locked -p ftcore-c --test bindings

demo: build
	$(FTRMA) fft3d --class A -n 4 --interval 2 --kill 2@3

test:
	@scripts/install-packages $(if $(shell command -v gfortran),,gfortran) $(if $(shell command -v g++),,g++) $(if $(shell command -v jq),,jq)
	CARGO='$(CARGO)' scripts/run-tests --workspace --features ftcore/ndarray --locked

lint: packages
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	$(CARGO) clippy -p ftcore --no-default-features --locked -- -D warnings
	scripts/check-proto
	scripts/check-imports.py
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --no-deps --locked
	git grep -lE '^#!.*\<(ba)?sh$$|^# shellcheck shell=' -- ':!*.md' | xargs shellcheck -x

# A million simulated jobs with random kills, and 100,000 more with free loops and tagged messages.
soak: packages
	FTCORE_SEEDS=0..1000000 $(CARGO) test --release --locked -p ftcore --test model
	FTCORE_SEEDS=0..25000 $(CARGO) test --release --locked -p ftcore --test free_loops

packages:
	@scripts/install-packages

CARGO ?= cargo
FTRMA := target/release/ftrma

.PHONY: build demo test lint soak packages

build: packages
	$(CARGO) build --release --locked

demo: build
	$(FTRMA) fft3d --class A -n 4 --interval 2 --kill 2@3

test: packages
	$(CARGO) test --workspace --features ftcore/ndarray --locked

lint: packages
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	$(CARGO) clippy -p ftcore --no-default-features --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --no-deps --locked
	git grep -lE '^#!.*\<(ba)?sh$$' | xargs shellcheck -x

# A million simulated jobs with random kills.
soak: packages
	FTCORE_SEEDS=0..1000000 $(CARGO) test --release --locked -p ftcore --test model

packages:
	@scripts/install-packages

# Runs cargo with a RocksDB that is compiled once per machine.
CARGO := scripts/cargo.sh

.PHONY: run test lint build bench interop interop-quick

# Starts a node and gives a tour of it. EXIT=1 stops the node afterwards.
run: build
	@EXIT='$(EXIT)' scripts/tour.sh

test:
	@$(CARGO) test --workspace --locked $(ARGS)

lint:
	cargo fmt --all --check
	@$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	@scripts/ruff.sh

build:
	@$(CARGO) build --release --locked -p basalt

bench:
	@$(CARGO) build --release --locked -p basalt -p basalt-bench
	"$${CARGO_TARGET_DIR:-target}/release/basalt-bench" $(ARGS)

# Other people's clients against real clusters. ARGS go to pytest.
interop:
	@scripts/interop.sh full $(ARGS)

interop-quick:
	@scripts/interop.sh quick $(ARGS)

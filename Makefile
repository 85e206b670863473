# Runs cargo with a RocksDB that is compiled once per machine.
CARGO := scripts/cargo.sh
# The commit that `make upgrade` starts from.
LAST_RELEASE := 099b1d5

.PHONY: run test lint build bench example engines faults faults-quick mount-locks upgrade fuzz interop interop-quick

# Starts a node and gives a tour of it. EXIT=1 stops the node afterwards.
run: build
	@EXIT='$(EXIT)' scripts/tour.sh

# Everything; or CRATE=namenode for one crate's tests, or CASE=undo for the cluster tests so named.
test:
	@scripts/install-packages.sh faketime mount strace
	@CRATE='$(CRATE)' CASE='$(CASE)' scripts/test.sh $(ARGS)

lint:
	cargo fmt --all --check
	@$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	@scripts/ruff.sh

build:
	@$(CARGO) build --release --locked -p basalt

bench:
	@$(CARGO) build --release --locked -p basalt -p basalt-bench
	"$${CARGO_TARGET_DIR:-target}/release/basalt-bench" $(ARGS)

# Kafka, Spark and MapReduce on three nodes. The build is not optimised, to be ready sooner.
example:
	@scripts/install-packages.sh java
	@$(CARGO) build --locked -p basalt -p top-pages
	@PATH="$$(realpath "$${CARGO_TARGET_DIR:-target}")/debug:$$PATH" examples/lambda/run.sh

# Clusters under faults. With no ARGS, 18 rounds of mixed ones with the Java clients.
faults:
	@scripts/install-packages.sh faults
	@$(CARGO) build --profile checked --locked -p basalt -p basalt-faults
	"$${CARGO_TARGET_DIR:-target}/checked/basalt-faults" $(or $(ARGS),mixed --java)

# A short round of each kind, on the build that the tests use.
faults-quick:
	@scripts/install-packages.sh faults
	@$(CARGO) build --workspace --all-targets --locked
	"$${CARGO_TARGET_DIR:-target}/debug/basalt-faults" mixed --rounds 1 --faults 5
	"$${CARGO_TARGET_DIR:-target}/debug/basalt-faults" power --rounds 1 --faults 3

# Two mounts count under flock and commit to SQLite, 1,000 times each, while a node is lost.
mount-locks:
	@scripts/install-packages.sh mount
	@$(CARGO) build --workspace --bin basalt --locked
	@$(CARGO) test --workspace --locked --test cluster -- --ignored --nocapture mount::locks

# A rolling upgrade from the last release, under load from its SDK and from the Java clients.
upgrade:
	@$(CARGO) build --workspace --all-targets --locked
	release=$$(scripts/build-release.sh $(LAST_RELEASE)) && \
		"$${CARGO_TARGET_DIR:-target}/debug/basalt-faults" upgrade "$$release"

# ARGS are the seconds for each target, and then any targets.
fuzz:
	@scripts/install-packages.sh faults
	@scripts/fuzz.sh $(or $(ARGS),300)

# Other people's clients against real clusters. ARGS go to pytest.
interop:
	@scripts/interop.sh full $(ARGS)

interop-quick:
	@scripts/interop.sh quick $(ARGS)

# A short job on each compute engine, and moving in from HDFS and HBase.
engines:
	@scripts/interop.sh engines $(ARGS)

#!/bin/bash
# Format, lints and types, and the build with each feature alone and with none.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup-tools.sh lint
python=target/tools/lint/bin

cargo fmt --all --check
cargo fmt --check --manifest-path tests/rocm/hip-sys/Cargo.toml
$python/ruff format --check .
$python/ruff check .
$python/mypy --strict --ignore-missing-imports --cache-dir target/mypy bench python
RUSTDOCFLAGS=-Dwarnings cargo doc --locked --no-deps -p gputrace
cargo clippy --locked --workspace --all-targets -- -D warnings
# hip-sys's build script only looks for a header.
scripts/setup-tools.sh hip
HIP_PATH=$PWD/target/tools/hip/6.2 cargo clippy --locked --manifest-path tests/rocm/hip-sys/Cargo.toml \
  --examples --target-dir target -- -D warnings
# Optimising what each feature rebuilds would take most of the time.
export CARGO_PROFILE_AGENT_OPT_LEVEL=0 CARGO_PROFILE_AGENT_LTO=off CARGO_PROFILE_AGENT_CODEGEN_UNITS=16
quick=(--config profile.dev.package.gputrace.opt-level=0 --config profile.dev.package.gputrace-agent.opt-level=0)
for features in '' cuda rocm; do
  only=(--locked -p gputrace --no-default-features --features "$features")
  cargo clippy "${only[@]}" -- -D warnings
  cargo run "${quick[@]}" "${only[@]}" -- demo -o target/features.pftrace >/dev/null
done

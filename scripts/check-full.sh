#!/bin/bash
# What is too long for CI and needs no GPU: the full counts, the installs, and the benchmarks.
set -euo pipefail
cd "$(dirname "$0")/.."
export GPUTRACE_TEST_DATA=${GPUTRACE_TEST_DATA:-$PWD/../shared/data}
scripts/setup-tools.sh rocm64 rocm7 pytorch_older
for part in rocm64 rocm7 pytorch_older; do
  [[ -e target/tools/$part/.ready ]] || { echo "the full check cannot do without $part" >&2 && exit 1; }
done
CI=1 GPUTRACE_TEST_SEEDS=20 PROPTEST_CASES=5000 scripts/test.sh
CI=1 GPUTRACE_TEST_SEEDS=20 scripts/test-rocm.sh 6.4

scripts/check-installs.sh

cargo build --release --locked
cargo run --locked --profile agent -p gputrace-bench --example record
cargo run --locked --release -p gputrace-bench --example att -- "$GPUTRACE_TEST_DATA"/att/*_gemm
cargo build --release --locked -p gputrace-bench --example ranks
python3 -B bench/ranks.py "$PWD/target/release/gputrace" target/release/examples/ranks
bench/simulate.sh "$PWD/target/release/gputrace"
python3 -B bench/watch_flat.py "$PWD/target/release/gputrace"
for release in 6.3 7.2; do bench/rocm.sh "$PWD/target/release/gputrace" 9 $release; done
python3 -B bench/nsight.py "$PWD/target/release/gputrace" "$GPUTRACE_TEST_DATA/traces/nsys-two-gpus/before.sqlite"
python3 bench/report.py "$PWD/target/release/gputrace" target/tools/consumers/bin/python \
  "$GPUTRACE_TEST_DATA/traces/two-rank/rank-0.json.gz"

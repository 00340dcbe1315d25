#!/bin/bash
# Builds target/wheels/gputrace-*.whl for glibc 2.17, the oldest that Rust supports. Zig supplies that C library.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(realpath -m target/tools/zig) target=$(uname -m)-unknown-linux-gnu
[[ -x $tools/bin/cargo-zigbuild ]] || { python3 -m venv "$tools" && "$tools/bin/pip" -q install cargo-zigbuild==0.20.1 ziglang==0.14.1; }
export PATH=$tools/bin:$PATH GPUTRACE_AGENT_TARGET_DIR=$PWD/target/agent-zig
# Zig's compiler refuses libdeflate's AVX-512 checksums; its AVX2 ones remain.
export CFLAGS="-DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_AVX512VNNI -DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_VPCLMULQDQ"
cargo zigbuild --release --locked --bin gputrace --target "$target.2.17"
rm -rf target/wheels
GPUTRACE_BINARY=$PWD/target/$target/release/gputrace pip -q wheel --no-deps -w target/wheels ./python
ls target/wheels/*.whl

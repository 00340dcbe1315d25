#!/bin/bash
# Everything that needs an NVIDIA GPU; about an hour. usage: check.sh FOLDER [STEP...]
#   build   needs cargo; skip it and set BIN to a folder that holds gputrace and examples/cudarc
#   record  needs the GPU, nvcc, PyTorch, JAX, CuPy and Triton; leaves traces in FOLDER
#   trouble needs the GPU, nvcc and PyTorch; deaths, hangs, faults and windows
#   unusual needs the GPU, nvcc 13, PyTorch and JAX; work that CUPTI reports wrongly or not at all
#   always-on needs the GPU and PyTorch; the dumps, windows and metrics of a watched job
#   ranks   needs the GPU and PyTorch; NCCL jobs with a late rank
#   host    needs the GPU, PyTorch and torchvision; the lines behind idle time, under `record` and `watch`
#   watch   needs the GPU, nvcc, PyTorch, transformers, torchvision, JAX, CuPy, Triton and nsys; counts, harm, ranks,
#           accuracy and cost under `watch`, which take half of that hour
#   race    needs the GPU, nvcc, PyTorch and nsys; adds a race to FOLDER/races.jsonl and pools them all
#   judge   needs Node.js; reads FOLDER, so it can run on another machine
set -euo pipefail
results=$(realpath -m "${1:?give a folder for the results}")
bin=$(realpath -m "${BIN:-$(dirname "$0")/../../target/release}")
cd "$(dirname "$0")/../.."
mkdir -p "$results"
shift

for step in ${@:-build record trouble unusual always-on ranks host watch race judge}; do
  case $step in
    build) cargo build --release --locked --bin gputrace --example cudarc ;;
    record) python3 tests/gpu/record.py "$bin/gputrace" "$bin/examples/cudarc" "$results" ;;
    trouble) python3 tests/gpu/trouble.py "$bin/gputrace" "$results" ;;
    unusual) python3 tests/gpu/unusual_work.py "$bin/gputrace" "$results" ;;
    always-on) python3 tests/gpu/always_on.py "$bin/gputrace" "$results" ;;
    ranks) python3 tests/gpu/ranks.py "$bin/gputrace" "$results" ;;
    host) for command in record watch; do COMMAND=$command python3 tests/gpu/host.py "$bin/gputrace" "$results"; done ;;
    watch)
      CUDARC=$bin/examples/cudarc python3 tests/gpu/watch.py "$bin/gputrace" "$results"
      COMMAND=watch python3 tests/gpu/ranks.py "$bin/gputrace" "$results"
      python3 tests/gpu/watch_accuracy.py "$bin/gputrace" "$results"
      bench/yardstick/watch.sh "$bin/gputrace"
      ;;
    race)
      RACE_LOG=$results/races.jsonl bench/yardstick/run.sh "$bin/gputrace"
      python3 bench/yardstick/pool.py "$results/races.jsonl"
      ;;
    judge)
      scripts/setup-tools.sh perfetto lint
      GPU_RESULTS=$results target/tools/lint/bin/pytest -q -rP --tb=short -p no:cacheprovider tests/gpu/test_traces.py
      ;;
    *) echo "unknown step $step: use build, record, trouble, unusual, always-on, ranks, host, watch, race or judge" >&2 && exit 2 ;;
  esac
done

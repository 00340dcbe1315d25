#!/bin/bash
# Races `--stacks` against torch.profiler, with and without its stacks, on train; about two minutes on an NVIDIA GPU.
# usage: stacks.sh GPUTRACE     RACE_LOG=FILE keeps the times for pool.py.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
"$here/build.sh" "$build"
record="${1:?give the path of gputrace} record -o $build/%p.pftrace"
train="$here/train.py 5"

nvidia-smi -L
RACE_NAME=train-stacks timeout 200 python3 "$here/race.py" 80 "untraced=python3 $train" \
  "floor=CUDA_INJECTION64_PATH=$build/floor.so FLOOR=gpu,launch-cb,flush python3 $train" \
  "gputrace=$record -- python3 $train" "stacks=$record --stacks all -- python3 $train" \
  "kineto=python3 $train kineto" "with_stack=python3 $here/profiled.py $train"

#!/bin/bash
# Races `--stacks all --shapes` against torch.profiler with stacks and shapes, and `record` against one that leaves
# PyTorch alone.     usage: pytorch.sh GPUTRACE [LENGTH [WORKLOAD...]]     RACE_LOG=FILE keeps the times for pool.py.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
traces=$(mktemp -d)
trap 'rm -rf "$traces"' EXIT
record="${1:?give the path of gputrace} record -o $traces/%p.pftrace"
length=${2:-60s}
workloads=${*:3}

nvidia-smi -L
for workload in ${workloads:-train decode}; do
  program=$([[ $workload == train ]] && echo "$here/train.py 3" || echo "$here/workloads.py $workload 1")
  RACE_NAME=$workload-pytorch python3 "$here/race.py" "$length" "untraced=python3 $program" \
    "without=$record --trace -range --kinds -memory -- python3 $program" "gputrace=$record -- python3 $program" \
    "both=$record --stacks all --shapes -- python3 $program" "profiler=SHAPES=1 python3 $here/profiled.py $program"
done

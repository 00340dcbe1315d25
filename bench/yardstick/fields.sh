#!/bin/bash
# Races CUPTI's records with chosen fields against its ordinary ones, on an NVIDIA GPU with nvcc, PyTorch and transformers.
# usage: fields.sh CUPTI [LENGTH]     CUPTI is a folder with the include/ and lib/ of release 13.2 or later.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cupti=$(cd "${1:?give the folder of a CUPTI}" && pwd)
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cuda=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
nvcc -O2 -arch=native "$here/storm.cu" -o "$build/storm"
g++ -O2 -std=gnu++17 -shared -fPIC "$here/fields_floor.cpp" -I"$cupti/include" -I"$cuda/include" -o "$build/floor.so"
# Preloaded, or PyTorch would bring its own.
floor="LD_PRELOAD=$cupti/lib/libcupti.so.13 CUDA_INJECTION64_PATH=$build/floor.so"

nvidia-smi -L
for program in "$build/storm launch 2000" "python3 $here/workloads.py decode 1"; do
  echo "== $program"
  RACE_COPIES=4 python3 "$here/race.py" "${2:-40s}" "untraced=$program" "floor=$floor FIELDS=all $program" \
    "needed=$floor FIELDS=needed $program" "least=$floor FIELDS=least $program"
done

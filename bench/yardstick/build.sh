#!/bin/bash
# usage: build.sh DIR. Builds the floors and storm into DIR, with nvcc and the CUPTI that PyTorch loads.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cuda=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
wheel=$(python3 -c 'import nvidia; print(nvidia.__path__[0])')/cu13/lib
nvcc -O2 -arch=native "$here/storm.cu" -o "$1/storm" &
storm=$!
compile() {
  g++ -O2 -std=gnu++17 -shared -fPIC "$here/$2.cpp" -I"$cuda/include" -L"$wheel" -l:libcupti.so.13 \
    -Wl,-rpath,"$wheel" -o "$1/$2.so"
}
compile "$1" duty_floor &
compile "$1" floor
wait $! && wait $storm

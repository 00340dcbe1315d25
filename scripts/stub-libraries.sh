#!/bin/bash
# Lets a wheel that was built for CUDA run on the CPU. For each library that those in FOLDER need and lack, it adds one
# whose every function says that there is no GPU.     usage: stub-libraries.sh FOLDER
set -euo pipefail
cd "$1"
own=(lib*.so)
unresolved() { { LD_LIBRARY_PATH=. ldd "$@" libtorch_python.so libtorch_global_deps.so || true; } 2>&1; }
stub() { # LIBRARY; its source is on stdin
  readelf -V "${own[@]}" |
    awk -v library="$1" '/File:/ { wanted = $5 == library } wanted && $2 == "Name:" { print $3 " {};" }' | sort -u >versions
  [[ -s versions ]] || echo "NONE {};" >versions
  cc -w -shared -fPIC -x c - -o "$1" -Wl,-soname,"$1" -Wl,--version-script=versions
  rm versions
}

missing=($(unresolved | awk '/=> not found/ { print $1 }' | sort -u))
for library in "${missing[@]}"; do stub "$library" </dev/null; done
# Everything needs the runtime, so that one holds all the functions.
unresolved -r | awk '$1 == "undefined" && $3 !~ /^_?Py/ { sub(",", "", $3); print "int " $3 "() { return 100; }" }' |
  sort -u >functions.c
stub "$(printf '%s\n' "${missing[@]}" | grep '^libcudart')" <functions.c
rm functions.c

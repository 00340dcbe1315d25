// Another library in LD_PRELOAD that stands in front of the driver's launches, and says how many it saw.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

static int launches;

// The C library's own, whichever other comes first.
static void* real_dlsym(void* library, const char* name) {
  static auto call = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return decltype(&real_dlsym)(call)(library, name);
}

static CUresult launch(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by, unsigned bz,
                       unsigned shared, CUstream stream, void** args, void** extra) {
  static auto real = decltype(&launch)(real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
  launches++;
  return real(f, x, y, z, bx, by, bz, shared, stream, args, extra);
}

CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** args, void** extra) {
  return launch(f, x, y, z, bx, by, bz, shared, stream, args, extra);
}

extern "C" void* dlsym(void* library, const char* name) {
  return strcmp(name, "cuLaunchKernel") ? real_dlsym(library, name) : reinterpret_cast<void*>(launch);
}

__attribute__((destructor)) static void finish() {
  if (launches) fprintf(stderr, "the other library saw %d launches\n", launches);
}

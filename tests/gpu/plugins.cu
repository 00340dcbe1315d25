// `plugins LIBRARY...` loads each library, launches its kernel twice and unloads it; every third time it also resets
// the device. Built with -DKERNEL=NAME, this is such a library.
#ifdef KERNEL

extern "C" __global__ void KERNEL() {}

extern "C" int run() {
  KERNEL<<<1, 1>>>();
  KERNEL<<<1, 1>>>();
  return cudaDeviceSynchronize();
}

#else
#include <dlfcn.h>

int main(int count, char** paths) {
  for (int i = 1; i < count; i++) {
    void* library = dlopen(paths[i], RTLD_NOW);
    if (!library || reinterpret_cast<int (*)()>(dlsym(library, "run"))() || dlclose(library)) return 1;
    if (i % 3 == 0 && cudaDeviceReset()) return 2;
  }
}
#endif

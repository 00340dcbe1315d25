// Records itself through gputrace.h, once CUDA has started: `inside TRACE`. The trace holds 200 of its 300 kernels.
#include <gputrace.h>

#include <cstdio>

__global__ void probe_kernel() {}

static void launch(int count) {
  while (count--) probe_kernel<<<1, 1>>>();
}

int main(int, char** arguments) {
  launch(50);
  if (gputrace_start(arguments[1])) return puts(gputrace_error()), 1;
  gputrace_range_push("increment", nullptr);
  launch(200);
  gputrace_range_pop();
  int status = gputrace_stop();
  launch(50);
  return status || cudaDeviceSynchronize();
}

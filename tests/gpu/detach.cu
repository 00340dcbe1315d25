// Eight threads launch kernels and graphs, and wait for them, during 20 steps of 50 ms.
// It fails if the kernels' sum is wrong, or if CUPTI has not been detached meanwhile.
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

__device__ unsigned long long sum;
__global__ void adding_kernel() { atomicAdd(&sum, 1); }

static std::atomic<bool> enough;
static std::atomic<int> started;
static std::atomic<unsigned long long> expected;

static void work() {
  auto launch = [] { adding_kernel<<<1, 1, 0, cudaStreamPerThread>>>(); };
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal);
  for (int i = 0; i < 10; i++) launch();
  cudaStreamEndCapture(cudaStreamPerThread, &graph);
  cudaGraphInstantiate(&replay, graph);
  for (started++; !enough; expected += 20) {
    for (int i = 0; i < 10; i++) launch();
    cudaGraphLaunch(replay, cudaStreamPerThread);
    cudaStreamSynchronize(cudaStreamPerThread);
  }
}

// CUPTI serves one subscriber at a time.
static bool is_detached() {
  using Subscribe = int(void**, void (*)(), void*);
  void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD), *subscriber;
  return cupti && !reinterpret_cast<Subscribe*>(dlsym(cupti, "cuptiSubscribe"))(&subscriber, [] {}, nullptr);
}

int main() {
  cudaFree(nullptr);
  std::vector<std::thread> threads(8);
  for (auto& thread : threads) thread = std::thread(work);
  while (started < 8) usleep(1000);
  for (int step = 0; step < 20; step++) nvtxMarkA("step"), usleep(50000), cudaDeviceSynchronize();
  enough = true;
  for (auto& thread : threads) thread.join();
  unsigned long long found = 0;
  if (cudaError_t error = cudaMemcpyFromSymbol(&found, sum, sizeof found))
    return fprintf(stderr, "detach: %s\n", cudaGetErrorString(error)), 1;
  if (found != expected) return fprintf(stderr, "detach: the sum is %llu, not %llu\n", found, expected.load()), 1;
  return is_detached() ? 0 : 2;
}

// One kernel after each kind of work that may leave its stream on a copy engine: `watch_shared alone|shared`.
// The kernels are all alike, and each is named for what it follows. With `shared`, a second process keeps the GPU busy.
#include <cuda_runtime.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#define CHECK(call) \
  if (int error = (call)) printf("error %d at line %d\n", error, __LINE__), exit(3)

constexpr size_t MIB = 1 << 20, LARGE = 64 * MIB;
constexpr int ROUNDS = 40;

__device__ void spin(long cycles) {
  for (long start = clock64(); clock64() - start < cycles;) {}
}

extern "C" __global__ void other(long cycles) { spin(cycles); }

#define KERNELS(each)                                                                                                   \
  each(kernel) each(download) each(pageable_download) each(upload) each(small_upload) each(pageable_upload)             \
  each(small_pageable_upload) each(device_copy) each(large_device_copy) each(pitched_copy) each(large_memset)           \
  each(pitched_memset) each(pinned_memset) each(download_and_device_copy) each(download_and_memset)                     \
  each(download_and_small_upload) each(download_and_event) each(download_and_allocation) each(graph_with_download)      \
  each(graph_with_upload) each(download_and_graph) each(prefetch) each(managed_copy) each(host_function) each(other_streams_upload)
#define DEFINE(name) extern "C" __global__ void after_##name() { spin(4000); }
KERNELS(DEFINE)

static char *device, *pinned, *managed, pageable[MIB];
static cudaStream_t stream, second;

static void copy(void* to, const void* from, size_t bytes) { CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)); }
static void launch() { other<<<1, 1, 0, stream>>>(1000); }
static void download() { copy(pinned, device, 8); }

static cudaGraphExec_t capture(std::function<void()> work) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  return executable;
}

// It says when it has begun, and ends with its parent.
static void start_rival() {
  int began[2], alive[2];
  CHECK(pipe(began) || pipe(alive));
  if (fork() == 0) {
    close(alive[1]), other<<<1, 1>>>(0), close(began[1]);
    for (pollfd parent{alive[0], POLLIN}; poll(&parent, 1, 0) == 0; cudaDeviceSynchronize()) other<<<1, 1>>>(400'000);
    exit(0);
  }
  close(began[1]);
  CHECK(read(began[0], pageable, 1));
}

int main(int, char** arguments) {
  if (std::string(arguments[1]) == "shared") start_rival();
  cudaEvent_t event;
  CHECK(cudaMalloc(&device, 2 * LARGE));
  CHECK(cudaMallocHost(&pinned, MIB));
  CHECK(cudaMallocManaged(&managed, MIB));
  CHECK(cudaEventCreate(&event));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  cudaGraphExec_t downloads = capture([] { launch(), download(); }), computes = capture([] { launch(), launch(); }),
                  uploads = capture([] { launch(), copy(device, pinned, MIB); });
  int round = 0;
  std::vector<std::pair<void (*)(), std::function<void()>>> cases = {
      {after_kernel, [] {}},
      {after_download, [] { download(), cudaStreamSynchronize(stream); }},
      {after_pageable_download, [] { copy(pageable, device, 8); }},
      {after_upload, [] { copy(device, pinned, MIB); }},
      {after_small_upload, [] { copy(device, pinned, 8); }},
      {after_pageable_upload, [] { copy(device, pageable, MIB); }},
      {after_small_pageable_upload, [] { copy(device, pageable, 64 << 10); }},
      {after_device_copy, [] { copy(device, device + LARGE, 8); }},
      {after_large_device_copy, [] { copy(device, device + LARGE, LARGE); }},
      {after_pitched_copy, [] { cudaMemcpy2DAsync(device, 512, device + LARGE, 1024, 256, 256, cudaMemcpyDefault, stream); }},
      {after_large_memset, [] { cudaMemsetAsync(device, 0, LARGE, stream); }},
      {after_pitched_memset, [] { cudaMemset2DAsync(device, 512, 0, 256, 256, stream); }},
      {after_pinned_memset, [] { cudaMemsetAsync(pinned, 0, 256, stream); }},
      {after_download_and_device_copy, [] { download(), copy(device, device + LARGE, 8); }},
      {after_download_and_memset, [] { download(), cudaMemsetAsync(device, 0, 4, stream); }},
      {after_download_and_small_upload, [] { download(), copy(device, pageable, 8); }},
      {after_download_and_event, [&] { download(), cudaEventRecord(event, stream); }},
      {after_download_and_allocation, [] { void* block; download(), cudaMallocAsync(&block, 8, stream), cudaFreeAsync(block, stream); }},
      {after_graph_with_download, [&] { cudaGraphLaunch(downloads, stream); }},
      {after_graph_with_upload, [&] { cudaGraphLaunch(uploads, stream); }},
      {after_download_and_graph, [&] { download(), cudaGraphLaunch(computes, stream); }},
      {after_prefetch, [&] { cudaMemPrefetchAsync(managed, MIB, {round % 2 ? cudaMemLocationTypeDevice : cudaMemLocationTypeHost}, 0, stream); }},
      {after_managed_copy, [] { copy(device, managed, 4096); }},
      {after_host_function, [] { cudaLaunchHostFunc(stream, [](void*) {}, nullptr); }},
      {after_other_streams_upload, [&] {
         cudaMemcpyAsync(device, pinned, MIB, cudaMemcpyDefault, second), cudaEventRecord(event, second);
         cudaStreamWaitEvent(stream, event);
       }},
  };
  for (; round < ROUNDS; round++) {
    if (round == ROUNDS / 2) stream = nullptr;
    for (auto& [kernel, work] : cases) {
      launch(), work();
      CHECK(cudaLaunchKernel((void*)kernel, 1, 1, nullptr, 0, stream));
      CHECK(cudaDeviceSynchronize());
      CHECK(cudaGetLastError());
    }
  }
  printf("kernels=%zu\n", cases.size());
}

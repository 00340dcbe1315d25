// Does cuptiFinalize become safe if other threads are held outside CUDA? `finalize CYCLES none|wrapped|all [idle]`.
// Four threads launch, copy, replay and use events, while the main thread starts CUPTI and finalizes it again and again.
//   wrapped  holds them out of the calls that `watch` stands in front of      all  out of every call
//   idle     also waits for the device first
#include <cuda_runtime.h>
#include <cupti.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

static std::atomic<bool> is_closed, is_done;
static std::atomic<int> inside, cycle;
static std::atomic<long> launches, records;

__global__ void add(unsigned long long* sum) { atomicAdd(sum, 1); }

static void check(int error) {
  if (error) printf("error %d in cycle %d\n", error, cycle.load()), fflush(stdout), _exit(1);
}

template <class Call> static void gated(bool is_held, Call call) {
  if (!is_held) return check(call());
  for (inside++; is_closed; inside++)
    for (inside--; is_closed;) usleep(50);
  check(call());
  inside--;
}

static void work(bool holds_wrapped, bool holds_all, unsigned long long* sum, cudaStream_t stream, cudaGraphExec_t graph) {
  cudaEvent_t event;
  void* arguments[] = {&sum};
  gated(true, [&] { return cudaEventCreate(&event); });
  for (int turn = 0; !is_done; turn++, launches += 2) {
    gated(holds_wrapped, [&] { return cudaLaunchKernel(reinterpret_cast<void*>(add), 1, 1, arguments, 0, stream); });
    gated(holds_all, [&] { return cudaEventRecord(event, stream); });
    gated(holds_wrapped, [&] { return cudaMemsetAsync(sum + 1, 0, 8, stream); });
    gated(holds_all, [&] { return cudaEventQuery(event), cudaStreamWaitEvent(stream, event); });
    gated(holds_wrapped, [&] { return cudaGraphLaunch(graph, stream); });
    if (turn % 16 == 0) gated(holds_wrapped, [&] { return cudaStreamSynchronize(stream); });
  }
}

static void lend(uint8_t** buffer, size_t* size, size_t* most) { *buffer = static_cast<uint8_t*>(malloc(*size = 1 << 20)), *most = 0; }
static void take_back(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) { records += used > 0, free(buffer); }
static void ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

int main(int count, char** arguments) {
  std::string held = arguments[2];
  unsigned long long *sum, found;
  check(cudaMalloc(&sum, 16)), check(cudaMemset(sum, 0, 16));
  std::vector<std::thread> threads;
  is_closed = true;
  for (int i = 0; i < 4; i++) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    check(cudaStreamCreate(&stream)), check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    add<<<1, 1, 0, stream>>>(sum);
    check(cudaStreamEndCapture(stream, &graph)), check(cudaGraphInstantiate(&replay, graph));
    threads.emplace_back(work, held != "none", held == "all", sum, stream, replay);
  }
  for (is_closed = false; cycle < atoi(arguments[1]); cycle++, is_closed = false) {
    CUpti_SubscriberHandle subscriber;
    check(cuptiSubscribe(&subscriber, ignore, nullptr));
    check(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    check(cuptiActivityRegisterCallbacks(lend, take_back));
    check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)), check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET));
    usleep(5000);
    for (is_closed = true; inside;) usleep(20);
    if (count > 3) check(cudaDeviceSynchronize());
    check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)), check(cuptiFinalize());
    if (cycle % 50 == 0) printf("%d ", cycle.load()), fflush(stdout);
  }
  is_done = true;
  for (auto& thread : threads) thread.join();
  check(cudaMemcpy(&found, sum, 8, cudaMemcpyDeviceToHost));
  printf("%s after %d cycles, with %ld buffers\n", found == launches ? "clean" : "WRONG SUM", cycle.load(), records.load());
}

// Programs that a hold or an event could harm: `watch_unharmed SCENARIO`. Each prints what it found, which must be the
// same with and without `watch`. No kernel spins for more than a few seconds.
#include <cuda.h>
#include <cuda_runtime.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) \
  if (int error = (call)) printf("error %d at line %d\n", error, __LINE__), exit(3)

__device__ unsigned runs, timeouts;
__device__ volatile unsigned arrived[2];

__device__ uint64_t now_ns() {
  uint64_t ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

extern "C" __global__ void count() { atomicAdd(&runs, 1); }
template <int> __global__ void lazy() { atomicAdd(&runs, 1); }
extern "C" __global__ void trap() { __trap(); }

extern "C" __global__ void spin(uint64_t ns) {
  for (uint64_t start = now_ns(); now_ns() - start < ns;) {}
}

extern "C" __global__ void meet(int side, unsigned round) {
  arrived[side] = round;
  for (uint64_t start = now_ns(); arrived[!side] < round;)
    if (now_ns() - start > 20'000'000) return void(atomicAdd(&timeouts, 1));
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void launch(int launches, cudaStream_t stream = 0) {
  while (launches--) count<<<1, 1, 0, stream>>>();
}

static void print_counts() {
  unsigned found[2];
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpyFromSymbol(&found[0], runs, 4));
  CHECK(cudaMemcpyFromSymbol(&found[1], timeouts, 4));
  printf("runs=%u timeouts=%u\n", found[0], found[1]);
}

// One thread captures in the global mode all the time, from before the other's first launch.
static void captures() {
  cudaStream_t captured = new_stream(), other = new_stream();
  std::atomic<bool> has_begun = false, is_done = false;
  std::thread launcher([&] {
    while (!has_begun) {}
    for (int i = 0; i < 100; i++) launch(200, other), usleep(5000);
    is_done = true;
  });
  while (!is_done) {
    cudaGraph_t graph;
    size_t nodes;
    CHECK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    launch(50, captured);
    has_begun = true;
    usleep(150'000);
    CHECK(cudaStreamEndCapture(captured, &graph));
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CHECK(nodes != 50);
  }
  launcher.join();
}

template <int N> static void load_lazily(cudaStream_t stream) {
  for (int i = 0; i < 20; i++) lazy<N><<<1, 1, 0, stream>>>();
  if constexpr (N > 0) load_lazily<N - 1>(stream);
}

// With every launch held, most stops fall inside a hold.
static void stops() {
  pid_t program = getpid(), stopper = fork();
  if (stopper == 0) {
    for (int i = 0; i < 12; i++) usleep(100'000), kill(program, SIGSTOP), usleep(30'000), kill(program, SIGCONT);
    _exit(0);
  }
  unsigned launches = 0, found;
  for (; waitpid(stopper, nullptr, WNOHANG) == 0; launches += 100) launch(100), cudaDeviceSynchronize();
  CHECK(cudaMemcpyFromSymbol(&found, runs, 4));
  printf("missing=%u\n", launches - found), exit(0);
}

static void meetings() {
  std::vector<cudaStream_t> streams(12);
  for (auto& stream : streams) stream = new_stream();
  for (unsigned round = 1; round <= 110; round++) {
    meet<<<1, 1, 0, streams[0]>>>(0, round);
    meet<<<1, 1, 0, streams[1 + round % 11]>>>(1, round);
    CHECK(cudaDeviceSynchronize());
  }
}

// The second stream's sample must not wait behind the first's, which waits for the meeting.
static void meetings_after_copies() {
  std::vector<cudaStream_t> streams(7);
  for (auto& stream : streams) stream = new_stream();
  char *device, *pinned;
  CHECK(cudaMalloc(&device, 8) || cudaMallocHost(&pinned, 8));
  launch(1);
  for (unsigned round = 1; round <= 120; round++) {
    cudaStream_t first = streams[0], second = streams[1 + round % 6];
    if (round % 12 < 6) CHECK(cudaMemcpyAsync(pinned, device, 8, cudaMemcpyDefault, second));
    meet<<<1, 1, 0, first>>>(0, round);
    CHECK(cudaMemcpyAsync(pinned, device, 8, cudaMemcpyDefault, first));
    launch(1, first);
    meet<<<1, 1, 0, second>>>(1, round);
    CHECK(cudaDeviceSynchronize());
  }
}

static void contexts() {
  for (int i = 0; i < 2; i++) {
    launch(500), spin<<<1, 1>>>(0), spin<<<1, 1>>>(20'000'000);
    CHECK(cudaDeviceReset());
    CUcontext context;
    CHECK(cuCtxCreate(&context, nullptr, 0, 0));
    launch(500, new_stream());
    CHECK(cuCtxDestroy(context));
  }
  for (int i = 0; i < 300; i++) {
    cudaStream_t stream = new_stream();
    launch(5, stream);
    CHECK(cudaStreamDestroy(stream));
  }
}

// One kernel on the default streams of two contexts: 1,000 times in the first, and then 500 in each in turn.
static void switches() {
  cudaFuncAttributes loaded;
  CHECK(cudaFuncGetAttributes(&loaded, count));
  CUcontext own;
  CHECK(cuCtxCreate(&own, nullptr, 0, 0));
  launch(1000);
  CHECK(cudaSetDevice(0));
  launch(500);
  CHECK(cuCtxPushCurrent(own));
  launch(500);
  CHECK(cuCtxPopCurrent(&own));
  launch(500);
}

// Other threads wait for the device, and so for a hold, inside calls that take the driver's locks.
static void threads() {
  std::vector<std::thread> all;
  for (int index = 0; index < 6; index++)
    all.emplace_back([index] {
      if (index < 5) return launch(5000, index < 2 ? new_stream() : index < 4 ? cudaStreamPerThread : cudaStreamLegacy);
      for (int i = 0; i < 50; i++) {
        void* memory;
        cudaMalloc(&memory, 4 << 20), cudaFree(memory);
      }
    });
  for (auto& thread : all) thread.join();
}

static void errors() {
  std::map<int, int> seen;
  for (int i = 0; i < 3000; i++) {
    count<<<1, i % 3 ? 1 : 4096>>>();
    if (i % 2) launch(1);
    seen[cudaGetLastError()]++;
    CHECK(cudaGetLastError());
    if (i % 100 == 0) cudaDeviceSynchronize(), seen[1000 + cudaStreamQuery(0)]++;
  }
  for (auto [error, times] : seen) printf("%d x %d\n", times, error);
  trap<<<1, 1>>>();
  usleep(300'000);
  for (int i = 0; i < 3; i++) printf("%d\n", i == 1 ? cudaDeviceSynchronize() : cudaGetLastError());
  exit(0);
}

// The queue fills behind a kernel that outlasts the limit for a stall.
static void stall() {
  spin<<<1, 1>>>(0), launch(1000), spin<<<1, 1>>>(4'000'000'000), launch(3000);
}

// It says when it has begun, and goes on until its input ends.
static void until_told() {
  launch(100), puts("running"), fflush(stdout);
  for (pollfd input{0, POLLIN}; poll(&input, 1, 1) == 0;) launch(10);
}

int main(int, char** arguments) {
  std::map<std::string, void (*)()> scenarios = {
      {"plain", [] { launch(5000); }},
      {"lazy", [] { spin<<<1, 1, 0, new_stream()>>>(50'000'000), load_lazily<40>(new_stream()); }},
      {"killed", [] { launch(5000), cudaDeviceSynchronize(), usleep(500'000), raise(SIGKILL); }},
      {"captures", captures}, {"stops", stops},   {"meetings", meetings}, {"contexts", contexts},
      {"threads", threads},   {"errors", errors}, {"stall", stall},       {"until-told", until_told},
      {"meetings-after-copies", meetings_after_copies}, {"switches", switches},
  };
  scenarios.at(arguments[1])();
  print_counts();
}

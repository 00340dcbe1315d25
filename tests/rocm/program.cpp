// A HIP program: program SCENARIO [NUMBER...], with KERNELS naming what compile.cpp made. It prints "done" at the end.
#include <hip/hip_runtime_api.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "kernel.h"

// Their headers need HIP's compiler, or are not to be had.
extern "C" {
hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, size_t,
                                    hipStream_t, void**, void**, hipEvent_t, hipEvent_t, uint32_t flags = 0);
int roctxRangePushA(const char*);
int roctxRangePop();
uint64_t roctxRangeStartA(const char*);
void roctxRangeStop(uint64_t);
void roctxMarkA(const char*);
void** __hipRegisterFatBinary(const void*);
void __hipRegisterFunction(void**, const void*, char*, const char*, unsigned, void*, void*, void*, void*, int*);
}

#define CHECK(call)                                                \
  do {                                                             \
    if (hipError_t error = (call)) {                               \
      fprintf(stderr, "%s: %s\n", #call, hipGetErrorName(error)); \
      _exit(1);                                                    \
    }                                                              \
  } while (0)

namespace {

constexpr uint64_t kMicrosecond = 1000, kMillisecond = 1000 * kMicrosecond, kSecond = 1000 * kMillisecond;
std::vector<long> numbers;
hipModule_t module;
hipFunction_t plain, other, roomy;

void load() {
  CHECK(hipModuleLoad(&module, getenv("KERNELS")));
  CHECK(hipModuleGetFunction(&plain, module, "plain"));
  CHECK(hipModuleGetFunction(&other, module, "_Z5other4Task"));
  CHECK(hipModuleGetFunction(&roomy, module, "roomy"));
}

Task lasting(uint64_t ns) { return {Task::kMagic, ns}; }

hipStream_t new_stream() {
  hipStream_t stream;
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  return stream;
}

hipEvent_t new_event() {
  hipEvent_t event;
  CHECK(hipEventCreate(&event));
  return event;
}

void launch(hipFunction_t kernel, hipStream_t stream, Task task = {}, unsigned blocks = 4) {
  void* arguments[] = {&task};
  CHECK(hipModuleLaunchKernel(kernel, blocks, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr));
}

// HIP gives such a kernel a signal of its own.
void launch_between(hipEvent_t start, hipEvent_t stop, hipStream_t stream, Task task) {
  void* arguments[] = {&task};
  CHECK(hipExtModuleLaunchKernel(other, 64, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr, start, stop));
}

long elapsed_ns(hipEvent_t start, hipEvent_t stop) {
  float ms;
  CHECK(hipEventSynchronize(stop));
  CHECK(hipEventElapsedTime(&ms, start, stop));
  return ms * 1e6;
}

hipGraphExec_t capture(hipStream_t stream, const std::function<void()>& work) {
  hipGraph_t graph;
  hipGraphExec_t replay;
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  work();
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  return replay;
}

// What hipcc's code does for a kernel that is compiled into the program. Returns the kernel's stub.
const void* register_built_in_kernel() {
  std::ifstream file(getenv("KERNELS"), std::ios::binary);
  std::string code(std::istreambuf_iterator<char>(file), {}), bundle = "__CLANG_OFFLOAD_BUNDLE__";
  hipDeviceProp_t device;
  CHECK(hipGetDeviceProperties(&device, 0));
  std::string chip = device.gcnArchName, target = "hipv4-amdgcn-amd-amdhsa--" + chip.substr(0, chip.find(':'));
  for (uint64_t word : {1ul, 4096ul, code.size(), target.size()}) bundle.append(reinterpret_cast<char*>(&word), 8);
  bundle += target;
  bundle.resize(4096);
  static std::string image = bundle + code;
  static struct {
    uint32_t magic = 0x48495046, version = 1;
    const void *image, *unused;
  } wrapper{.image = image.data()};
  static char stub, name[] = "plain";
  __hipRegisterFunction(__hipRegisterFatBinary(&wrapper), &stub, name, name, -1, 0, 0, 0, 0, 0);
  return &stub;
}

void calls() {
  const void* stub = register_built_in_kernel();
  hipStream_t stream = new_stream();
  std::vector<char> pageable(8 << 20);
  void *device, *pinned;
  CHECK(hipMalloc(&device, 16 << 20));
  CHECK(hipHostMalloc(&pinned, 1 << 20));
  Task task;
  void* arguments[] = {&task};
  uint64_t span = roctxRangeStartA("span");
  roctxRangePushA("launches");
  CHECK(hipModuleLaunchKernel(roomy, 5, 3, 2, 64, 2, 1, 512, stream, arguments, nullptr));
  CHECK(hipLaunchKernel(stub, 1, 1, arguments, 0, nullptr));
  roctxRangePop();
  roctxMarkA("mark");
  if (!hipModuleLaunchKernel(plain, 1, 1, 1, 4096, 1, 1, 0, stream, arguments, nullptr)) abort();
  if (!hipGetLastError() || hipGetLastError()) abort();
  std::thread(roctxRangeStop, span).join();
  CHECK(hipMemcpy(device, pageable.data(), pageable.size(), hipMemcpyHostToDevice));
  CHECK(hipMemcpyAsync(pinned, device, 1 << 20, hipMemcpyDeviceToHost, stream));
  CHECK(hipMemcpyDtoDAsync(static_cast<char*>(device) + 4096, device, 1000, stream));
  CHECK(hipMemcpyAsync(device, pinned, 0, hipMemcpyHostToDevice, stream));
  CHECK(hipMemsetD32Async(device, 0x1234567, 25, stream));
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipStreamDestroy(stream));
  launch(other, new_stream());
  launch(other, hipStreamPerThread);
  CHECK(hipDeviceSynchronize());
  CHECK(hipFree(device));
}

// Captures three kernels, and if the first number is 1, a copy and a branch of two more. Replays them twice.
void graph() {
  hipStream_t stream = new_stream(), branch = new_stream();
  hipEvent_t fork = new_event(), join = new_event();
  void *device, *pinned;
  CHECK(hipMalloc(&device, 1 << 20));
  CHECK(hipHostMalloc(&pinned, 1 << 20));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  roctxRangePushA("first");
  launch(plain, stream);
  roctxRangePop();
  if (numbers[0]) {
    CHECK(hipMemcpyAsync(device, pinned, 1 << 20, hipMemcpyHostToDevice, stream));
    CHECK(hipEventRecord(fork, stream));
    CHECK(hipStreamWaitEvent(branch, fork, 0));
    for (int i = 0; i < 2; i++) launch(plain, branch);
    CHECK(hipEventRecord(join, branch));
  }
  roctxRangePushA("second");
  for (int i = 0; i < 2; i++) launch(other, stream);
  roctxRangePop();
  if (numbers[0]) CHECK(hipStreamWaitEvent(stream, join, 0));
  hipGraph_t graph;
  hipGraphExec_t replay;
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  for (int i = 0; i < 2; i++) CHECK(hipGraphLaunch(replay, stream));
  CHECK(hipStreamSynchronize(stream));
}

// NODES REPLAYS, which take the host a whole ring ahead of the GPU.
void long_graph() {
  hipStream_t stream = new_stream();
  hipGraphExec_t replay = capture(stream, [&] {
    for (long i = 0; i < numbers[0]; i++) launch(other, stream, lasting(kMicrosecond));
  });
  for (long i = 0; i < numbers[1]; i++) CHECK(hipGraphLaunch(replay, stream));
  CHECK(hipStreamSynchronize(stream));
}

void cooperative() {
  hipStream_t stream = new_stream();
  Task task = lasting(100 * kMicrosecond);
  void* arguments[] = {&task};
  for (int i = 0; i < 3; i++) CHECK(hipModuleLaunchCooperativeKernel(plain, 1, 1, 1, 64, 1, 1, 0, stream, arguments));
  CHECK(hipStreamSynchronize(stream));
}

// Ten kernels and ten copies, as a loop with PyTorch's `.item()` makes them.
void blocking_copies() {
  void* device;
  int host;
  CHECK(hipMalloc(&device, sizeof host));
  for (int i = 0; i < 10; i++) {
    launch(plain, nullptr);
    CHECK(hipMemcpyWithStream(&host, device, sizeof host, hipMemcpyDeviceToHost, nullptr));
  }
}

// ROUNDS of a copy, a memset and a kernel. With WAITS it then waits for an event, and otherwise for nothing.
// With IN_GRAPH they are replayed from a graph.
void async_copies() {
  constexpr size_t kBytes = 1 << 20;
  hipStream_t stream = new_stream();
  void *device, *pinned;
  CHECK(hipMalloc(&device, kBytes));
  CHECK(hipHostMalloc(&pinned, kBytes));
  auto round = [&] {
    CHECK(hipMemcpyAsync(device, pinned, kBytes, hipMemcpyHostToDevice, stream));
    CHECK(hipMemsetAsync(device, 7, 1024, stream));
    launch(plain, stream);
  };
  hipGraphExec_t replay = numbers[2] ? capture(stream, round) : nullptr;
  for (long i = 0; i < numbers[0]; i++) {
    if (!replay) round();
    else CHECK(hipGraphLaunch(replay, stream));
  }
  if (!numbers[1]) return;
  hipEvent_t done;
  CHECK(hipEventCreateWithFlags(&done, hipEventDisableTiming));
  CHECK(hipEventRecord(done, stream));
  CHECK(hipEventSynchronize(done));
}

// Copies that leave their direction to HIP: to pageable and to registered memory, from pinned, and within the GPU.
void default_copies() {
  constexpr size_t kBytes = 1 << 16;
  alignas(4096) static char registered[kBytes], pageable[kBytes];
  hipStream_t stream = new_stream();
  char *device, *pinned;
  CHECK(hipMalloc(reinterpret_cast<void**>(&device), 2 * kBytes));
  CHECK(hipHostMalloc(reinterpret_cast<void**>(&pinned), kBytes));
  CHECK(hipHostRegister(registered, kBytes, 0));
  CHECK(hipMemcpyAsync(pageable, device, kBytes, hipMemcpyDefault, stream));
  CHECK(hipMemcpyAsync(registered, device, kBytes, hipMemcpyDefault, stream));
  CHECK(hipMemcpyAsync(device, pinned, kBytes, hipMemcpyDefault, stream));
  CHECK(hipMemcpyAsync(device + kBytes, device, kBytes, hipMemcpyDefault, stream));
}

// KERNELS THREADS MICROSECONDS. Each thread has two streams, and its kernels have as many blocks as its number.
void storm() {
  std::vector<std::thread> threads;
  for (unsigned thread = 1; thread <= numbers[1]; thread++) {
    threads.emplace_back([thread] {
      hipStream_t streams[] = {new_stream(), new_stream()};
      roctxRangePushA("storm");
      for (long i = 0; i < numbers[0] / numbers[1]; i++) {
        launch(i % 2 ? other : plain, streams[i % 2], lasting(numbers[2] * kMicrosecond), thread);
      }
      roctxRangePop();
    });
  }
  for (auto& thread : threads) thread.join();
  CHECK(hipDeviceSynchronize());
}

// Prints what HIP measures for three kernels by their own signals, and for a fourth between two events.
void events() {
  hipStream_t stream = new_stream();
  hipEvent_t start = new_event(), stop = new_event();
  for (uint64_t ns : {200 * kMicrosecond, 2 * kMillisecond, 20 * kMillisecond}) {
    launch_between(start, stop, stream, lasting(ns));
    printf("%ld\n", elapsed_ns(start, stop));
  }
  CHECK(hipEventRecord(start, stream));
  launch(other, stream, lasting(200 * kMillisecond));
  CHECK(hipEventRecord(stop, stream));
  printf("%ld\n", elapsed_ns(start, stop));
}

// Keeps signals of its own in flight from the time it makes the file "started" until there is a file "enough".
void steady() {
  hipStream_t stream = new_stream();
  std::vector<hipEvent_t> marks(16);
  for (auto& mark : marks) mark = new_event();
  long rounds_left = 20;
  while (rounds_left > 0) {
    for (size_t i = 0; i < marks.size(); i += 2) launch_between(marks[i], marks[i + 1], stream, lasting(kMillisecond));
    for (size_t i = marks.size(); i; i -= 2) {
      long ns = elapsed_ns(marks[i - 2], marks[i - 1]);
      if (ns < 990'000) {
        fprintf(stderr, "a kernel of 1 ms took %ld ns\n", ns);
        _exit(1);
      }
    }
    std::ofstream("started");
    if (access("enough", F_OK) == 0) rounds_left--;
  }
}

// The program's callback holds the runtime's handler thread until a kernel with a signal of its own is done.
void blocked_handler() {
  static std::atomic<int> stage;
  hipStream_t blocked = new_stream(), stream = new_stream();
  hipEvent_t start = new_event(), stop = new_event();
  auto block = [](void*) {
    stage = 1;
    while (stage == 1) usleep(100);
  };
  CHECK(hipLaunchHostFunc(blocked, block, nullptr));
  while (stage == 0) usleep(100);
  launch_between(start, stop, stream, lasting(kMillisecond));
  while (hipEventQuery(stop) == hipErrorNotReady) usleep(100);
  stage = 2;
  CHECK(hipDeviceSynchronize());
}

// It exits while the runtime's thread is in a handler, as it may still be in HIP's own after a synchronise.
std::atomic<int> handler_stage;
void slow_handler() {
  CHECK(hipLaunchHostFunc(new_stream(), [](void*) { handler_stage = 1, usleep(100'000), handler_stage = 2; }, nullptr));
  while (handler_stage == 0) usleep(100);
}

// One kernel with enough blocks to reach every compute unit.
void busy() {
  launch(roomy, nullptr, lasting(5 * kMicrosecond), 8192);
  CHECK(hipDeviceSynchronize());
}

// Two kernels that must run at once.
void partners() {
  volatile int* flags;
  CHECK(hipHostMalloc(reinterpret_cast<void**>(const_cast<int**>(&flags)), 8));
  flags[0] = flags[1] = 0;
  launch(plain, new_stream(), {Task::kMagic, 0, flags, flags + 1});
  launch(other, new_stream(), {Task::kMagic, 0, flags + 1, flags});
  CHECK(hipDeviceSynchronize());
}

// QUICK MILLISECONDS: some quick kernels, a long one and two behind it. It waits for none of the last three.
void pending() {
  hipStream_t stream = new_stream();
  for (long i = 0; i < numbers[0]; i++) launch(plain, stream);
  CHECK(hipStreamSynchronize(stream));
  roctxRangePushA("last");
  launch(other, stream, lasting(numbers[1] * kMillisecond));
  for (int i = 0; i < 2; i++) launch(plain, stream);
}

// QUICK MILLISECONDS: the same, and then it waits for them.
void hang() {
  pending();
  CHECK(hipDeviceSynchronize());
  pause();
}

void two_gpus() {
  for (int device : {1, 0, 1}) {
    CHECK(hipSetDevice(device));
    load();
    launch(plain, nullptr, {}, device + 1);
    CHECK(hipDeviceSynchronize());
    CHECK(hipModuleUnload(module));
  }
}

// Prints the launching thread's own time for a launch, in nanoseconds: the median over bursts of 1,000.
void cost() {
  auto now = [] {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * kSecond + time.tv_nsec;
  };
  hipStream_t stream = new_stream();
  std::vector<uint64_t> bursts(200);
  for (uint64_t& burst : bursts) {
    uint64_t start = now();
    for (int i = 0; i < 1000; i++) launch(plain, stream);
    burst = (now() - start) / 1000;
    CHECK(hipStreamSynchronize(stream));
    // The fake GPU's threads and the writer may have only one core between them.
    usleep(3000);
  }
  std::sort(bursts.begin(), bursts.end());
  printf("%lu\n", bursts[bursts.size() / 2]);
}

// The scenarios of backend-mock/src/scenarios.rs, each with a COUNT.

void step(const std::string& name, long kernels, long pause_us) {
  static hipStream_t stream = new_stream();
  roctxRangePushA(name.c_str());
  for (long i = 0; i < kernels; i++) launch(plain, stream);
  if (pause_us) usleep(pause_us);
  roctxRangePop();
}

void print(long number) {
  printf("%ld\n", number);
  fflush(stdout);
}

void steps() {
  for (long number = 1; number <= numbers[0]; number++) {
    step("step " + std::to_string(number), 10, number % 200 ? 1000 : 400'000);
    print(number * 10);
  }
}

void flood() {
  step("flood", numbers[0], 0);
  print(numbers[0]);
}

void threads() {
  for (long i = 0; i < numbers[0]; i++) std::thread(step, "brief", 1, 100).join();
}

void names() {
  for (long number = 1; number <= numbers[0]; number++) {
    step("request " + std::to_string(number) + " of a server that names each one", number == 1, number % 500 ? 0 : 1000);
    if (number == numbers[0] / 4 || number == numbers[0]) {
      rusage usage;
      getrusage(RUSAGE_SELF, &usage);
      print(usage.ru_maxrss);
    }
  }
}

// HIP's own exit handlers do not survive a fork.
void forks() {
  for (long i = 0; i < numbers[0]; i++) {
    step("parent", 10, 0);
    pid_t child = fork();
    if (child == 0) {
      step("child", 0, 0);
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (status) abort();
  }
}

// Two windows of 3 kernels, among 15. HIP itself refuses these calls.
void profiler() {
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  for (int i = 0; i < 5; i++) {
    (void)(i % 2 ? hipProfilerStart() : hipProfilerStop());
    step("part " + std::to_string(i), 3, 200'000);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string, std::function<void()>> scenarios = {
      {"calls", calls},     {"graph", graph},       {"storm", storm},     {"events", events},
      {"steady", steady},   {"partners", partners}, {"pending", pending}, {"hang", hang},
      {"two-gpus", two_gpus}, {"cost", cost},       {"blocked-handler", blocked_handler},
      {"steps", steps},     {"flood", flood},       {"threads", threads}, {"names", names},
      {"forks", forks},     {"profiler", profiler}, {"long-graph", long_graph}, {"cooperative", cooperative},
      {"blocking-copies", blocking_copies}, {"async-copies", async_copies}, {"default-copies", default_copies},
      {"busy", busy}, {"slow-handler", slow_handler}};
  for (int i = 2; i < count; i++) numbers.push_back(atol(arguments[i]));
  numbers.resize(3);
  // Traced or not, HIP 6.3's teardown can crash if copies are still under way. The tracer's handler runs before this one.
  std::string scenario = arguments[1];
  if (scenario == "default-copies" || (scenario == "async-copies" && !numbers[1])) atexit([] { fflush(stdout), _exit(0); });
  if (scenario == "slow-handler") atexit([] { if (handler_stage != 2) puts("the handler is still running"); });
  load();
  scenarios.at(scenario)();
  puts("done");
}

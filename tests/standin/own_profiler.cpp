// A CUDA program with a profiler of its own: `own_profiler STYLE STEP...`. Each `stop` prints what the profiler saw.
// Built by nvcc it runs on a GPU, and otherwise on the stand-ins.
//
// STYLE says whose way of driving CUPTI it follows:
//   kineto  no subscription, a clock of its own, and no flush unless one of its buffers is out
//   xla     callbacks with correlation data; it leaves kernel records on, and finalizes
//   proton  callbacks, NVTX's too; records are on before it has buffers; it finalizes
// STEP is one of those in `run_steps`, or a number of kernels to launch and wait for.
// With BY_DLSYM it opens the CUPTI that PROFILER_CUPTI names. Otherwise it is linked with one.
#include <cupti.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), abort()

#ifdef BY_DLSYM
static void* find(const char* name) {
  static void* library = dlopen(getenv("PROFILER_CUPTI"), RTLD_LAZY);
  REQUIRE(library);
  return dlsym(library, name);
}
#define FUNCTION(name) [] { static auto known = reinterpret_cast<decltype(&name)>(find(#name)); return known; }()
#else
#define FUNCTION(name) name
#endif
#define CUPTI(name, ...) REQUIRE(FUNCTION(name)(__VA_ARGS__) == CUPTI_SUCCESS)

constexpr uint64_t kQuickNs = 20000, kSlowNs = 400000000;

#ifdef __CUDACC__
__global__ void spin(uint64_t ns) {
  uint64_t start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}
static void start_cuda() { REQUIRE(cudaFree(nullptr) == cudaSuccess); }
static void launch(uint64_t ns) { spin<<<1, 1>>>(ns); }
static void wait_for_gpu() { REQUIRE(cudaDeviceSynchronize() == cudaSuccess); }
static void allocate() { void* memory; cudaMalloc(&memory, 4096); }
#else
#include "standin.h"
static void start_cuda() { REQUIRE(cuInit(0) == CUDA_SUCCESS); }
static void launch(uint64_t ns) {
  // The slow one runs until the program waits for it.
  static CUfunc_st quick = {"quick", kQuickNs}, slow = {"slow", 10000 * kSlowNs, false, true};
  cuLaunchKernel(ns == kQuickNs ? &quick : &slow, 1, 1, 1, 256, 1, 1, 0, nullptr, nullptr, nullptr);
}
static void wait_for_gpu() { cuCtxSynchronize(); }
static void allocate() { CUdeviceptr memory; cuMemAlloc(&memory, 4096); }
#endif

// The stand-in CUPTI, if it is given this clock itself, takes its ticks for nanoseconds.
static const uint64_t kTicksPerNs = getenv("PROFILER_NS_CLOCK") ? 1 : 3;
constexpr size_t kBufferBytes = 16 << 10;

static std::string style;
static CUpti_SubscriberHandle subscriber;
static std::mutex mutex;
static std::set<uint8_t*> lent;
static uint64_t began;
static struct Seen { uint64_t kernels, untimed, others, duration, launches, ranges, dropped; } seen;

static uint64_t ticks() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000000000ull + now.tv_nsec) * kTicksPerNs;
}

static uint64_t now() {
  uint64_t time = ticks();
  if (style != "kineto") CUPTI(cuptiGetTimestamp, &time);
  return time;
}

static void lend(uint8_t** buffer, size_t* size, size_t* max_records) {
  std::lock_guard lock(mutex);
  *buffer = static_cast<uint8_t*>(calloc(*size = kBufferBytes, 1));
  *max_records = 0;
  lent.insert(*buffer);
}

static void count(const CUpti_Activity* record) {
  if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
#if CUPTI_API_VERSION >= 130000
    auto* overhead = reinterpret_cast<const CUpti_ActivityOverhead3*>(record);
    if (record->kind == CUPTI_ACTIVITY_KIND_OVERHEAD) return free(overhead->overheadData);
#endif
    seen.others++;
    return;
  }
  auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
  REQUIRE(strlen(kernel->name) > 0);
  if (!kernel->end) {
    seen.untimed++;
    return;
  }
  constexpr uint64_t kSkew = 3000000;
  REQUIRE(began - kSkew <= kernel->start && kernel->start < kernel->end && kernel->end <= now() + kSkew);
  seen.kernels++;
  seen.duration += kernel->end - kernel->start;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t* buffer, size_t, size_t used) {
  size_t dropped;
  CUPTI(cuptiActivityGetNumDroppedRecords, context, stream, &dropped);
  std::lock_guard lock(mutex);
  REQUIRE(lent.erase(buffer));
  seen.dropped += dropped;
  for (CUpti_Activity* record = nullptr; FUNCTION(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS;) count(record);
  free(buffer);
}

static void callback(void* user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  REQUIRE(user == &seen);
  if (domain == CUPTI_CB_DOMAIN_NVTX) {
    static thread_local int depth;
    if (id == CUPTI_CBID_NVTX_nvtxRangePop) {
      REQUIRE(depth-- > 0);
    } else {
      depth++;
      seen.ranges += !strcmp(*static_cast<const char* const*>(static_cast<const CUpti_NvtxData*>(data)->functionParams), "range");
    }
    return;
  }
  REQUIRE(domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  auto* call = static_cast<const CUpti_CallbackData*>(data);
  if (call->callbackSite == CUPTI_API_ENTER) {
    *call->correlationData = call->correlationId + 7ull;
  } else {
    REQUIRE(*call->correlationData == call->correlationId + 7ull);
    std::lock_guard lock(mutex);
    seen.launches++;
  }
}

static void switch_callbacks(bool on) {
  CUPTI(cuptiEnableCallback, on, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  if (style != "proton") return;
  CUPTI(cuptiEnableCallback, on, subscriber, CUPTI_CB_DOMAIN_NVTX, CUPTI_CBID_NVTX_nvtxRangePushA);
  CUPTI(cuptiEnableCallback, on, subscriber, CUPTI_CB_DOMAIN_NVTX, CUPTI_CBID_NVTX_nvtxRangePop);
}

constexpr CUpti_ActivityKind kKinetoKinds[] = {CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                                               CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_OVERHEAD};

static void start() {
  seen = {};
  if (style == "kineto") {
    began = now();
    CUPTI(cuptiActivityRegisterTimestampCallback, ticks);
    CUPTI(cuptiActivityRegisterCallbacks, lend, take_back);
    for (CUpti_ActivityKind kind : kKinetoKinds) CUPTI(cuptiActivityEnable, kind);
    return;
  }
  CUPTI(cuptiSubscribe, &subscriber, callback, &seen);
  began = now();
  if (style == "proton") CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  CUPTI(cuptiActivityRegisterCallbacks, lend, take_back);
  if (style == "xla") CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  switch_callbacks(true);
}

static void disable() {
  for (CUpti_ActivityKind kind : kKinetoKinds) CUPTI(cuptiActivityDisable, kind);
}

static void stop() {
  if (style == "kineto") {
    disable();
    if (std::unique_lock lock(mutex); !lent.empty()) {
      lock.unlock();
      CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    }
  } else {
    if (style == "proton") CUPTI(cuptiActivityFlushAll, 0);
    CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    if (style == "proton") {
      CUPTI(cuptiActivityDisable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
      unsetenv("NVTX_INJECTION64_PATH");
    }
    switch_callbacks(false);
    CUPTI(cuptiUnsubscribe, subscriber);
    CUPTI(cuptiFinalize);
  }
  std::lock_guard lock(mutex);
  REQUIRE(lent.empty());
  double mean_us = seen.kernels ? seen.duration / 1e3 / seen.kernels / (style == "kineto" ? kTicksPerNs : 1) : 0;
  printf("kernels=%lu mean_us=%.0f untimed=%lu others=%lu dropped=%lu launches=%lu ranges=%lu\n", seen.kernels, mean_us,
         seen.untimed, seen.others, seen.dropped, seen.launches, seen.ranges);
}

static void launch_and_wait(int count) {
  for (int i = 0; i < count; i++) launch(kQuickNs);
  wait_for_gpu();
}

// The profiler starts and stops while another thread launches.
static void cycles_beside_a_thread() {
  std::atomic<bool> is_done{false};
  std::thread launcher([&] {
    for (int i = 0; i < 500; i++) launch_and_wait(10);
    is_done = true;
  });
  while (!is_done) {
    start();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    stop();
  }
  launcher.join();
}

template <class Function> static Function* gputrace(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  REQUIRE(function);
  return reinterpret_cast<Function*>(function);
}

extern "C" int run_steps(int count, char** words) {
  std::map<std::string, std::function<void()>> steps = {
      {"cuda", start_cuda},
      {"start", start},
      {"stop", stop},
      {"disable", disable},
      {"allocate", allocate},
      {"slow", [] { launch(kSlowNs); }},
      {"push", [] { nvtxRangePushA("range"); }},
      {"pop", [] { nvtxRangePop(); }},
      {"cycles-beside-a-thread", cycles_beside_a_thread},
      {"open-window", [] { nvtxRangePushA("window"); }},
      {"record", [] { REQUIRE(gputrace<int(const char*)>("gputrace_start")("gputrace.pftrace") == 0); }},
      {"save", [] { printf("saved=%d\n", gputrace<int()>("gputrace_stop")()); }},
      {"look-up", [] { REQUIRE(FUNCTION(cuptiSubscribe)); }},
      {"variables", [] { printf("preload=%d nvtx=%d\n", !!getenv("LD_PRELOAD"), !!getenv("NVTX_INJECTION64_PATH")); }},
      {"await-flush", [] { for (int ms = 0; access("returning", F_OK); usleep(1000)) REQUIRE(++ms < 60'000); }},
      {"own-layouts", [] {
         uint8_t on = 1;
         size_t size = sizeof on;
         FUNCTION(cuptiActivitySetAttribute)(CUpti_ActivityAttribute(11), &size, &on);
       }},
  };
  style = words[1];
  for (int i = 2; i < count; i++) {
    if (int kernels = atoi(words[i])) launch_and_wait(kernels);
    else steps.at(words[i])();
  }
  return 0;
}

int main(int count, char** words) { return run_steps(count, words); }

// The part of the stand-in driver that `watch` needs. It ends the program for what would harm a real one.
// driver.cpp includes it.
#include <string>

// Under its own name, whatever a release's header makes of that.
#define EXPORT(symbol, ...)                                        \
  extern "C" CUresult standin_##symbol(__VA_ARGS__) asm(#symbol); \
  CUresult standin_##symbol(__VA_ARGS__)

static void forbid(bool is_so, const char* what) {
  if (is_so) fprintf(stderr, "stand-in: %s\n", what), abort();
}

// Each of two GPUs has one context, whose id changes when it is destroyed.
static std::atomic<uint64_t> context_ids[2] = {1, 2};
static thread_local std::vector<CUcontext>* pushed;
static thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static auto& pinned = *new std::map<CUdeviceptr, uint64_t>;

static int device_of(CUcontext given) { return given != context; }
static CUcontext context_of(CUstream stream) { return meant(stream)->context ?: current; }
static bool is_live(uint64_t id) { return id == context_ids[0] || id == context_ids[1]; }

static void forbid_during_captures() {
  forbid(captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED, "a call spoilt a capture in the global mode");
}

static CUstream not_captured(CUstream stream) { return forbid(meant(stream)->capturing, "a call spoilt its stream's capture"), meant(stream); }
static CUevent live(CUevent event) { return forbid(!is_live(event->context_id), "an event outlived its context"), event; }

EXPORT(cuCtxGetCurrent, CUcontext* found) { return *found = current, CUDA_SUCCESS; }
EXPORT(cuCtxGetId, CUcontext given, uint64_t* id) { return *id = context_ids[device_of(given)], CUDA_SUCCESS; }
EXPORT(cuCtxGetDevice, CUdevice* device) { return *device = device_of(current), CUDA_SUCCESS; }
#ifndef STANDIN_OWN_CONTEXTS
EXPORT(cuCtxDestroy_v2, CUcontext given) { return context_ids[device_of(given)] += 2, CUDA_SUCCESS; }
#endif
EXPORT(cuDevicePrimaryCtxRelease_v2, CUdevice) { return CUDA_SUCCESS; }
EXPORT(cuDevicePrimaryCtxGetState, CUdevice, unsigned*, int* is_active) { return *is_active = 1, CUDA_SUCCESS; }

EXPORT(cuCtxPushCurrent_v2, CUcontext given) {
  if (!pushed) pushed = new std::vector<CUcontext>;
  return pushed->push_back(current), current = given, CUDA_SUCCESS;
}

// A way that `watch` does not know.
EXPORT(standin_set_context, CUcontext given) { return current = given, CUDA_SUCCESS; }

EXPORT(cuCtxPopCurrent_v2, CUcontext* given) { return *given = current, current = pushed->back(), pushed->pop_back(), CUDA_SUCCESS; }

EXPORT(cuDeviceGetAttribute, int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 132, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return *value = 2048, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return *value = 32, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return *value = 65536, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return *value = 233472, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

EXPORT(cuDeviceGetUuid, CUuuid* uuid, CUdevice device) { return *uuid = {{char(device + 1)}}, CUDA_SUCCESS; }
EXPORT(cuDeviceGetUuid_v2, CUuuid* uuid, CUdevice device) { return standin_cuDeviceGetUuid(uuid, device); }
EXPORT(cuDeviceTotalMem_v2, size_t* bytes, CUdevice) { return *bytes = 80ull << 30, CUDA_SUCCESS; }
EXPORT(cuKernelGetAttribute, int*, CUfunction_attribute, CUkernel, CUdevice) { return CUDA_ERROR_INVALID_HANDLE; }
EXPORT(cuFuncGetAttribute, int* value, CUfunction_attribute which, CUfunction) { return *value = which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 80 : 0, CUDA_SUCCESS; }
// A module is its one kernel.
EXPORT(cuModuleGetFunction, CUfunction* kernel, CUmodule module, const char*) { return *kernel = CUfunction(module), CUDA_SUCCESS; }

EXPORT(cuStreamGetCtx, CUstream stream, CUcontext* found) { return *found = context_of(not_captured(stream)), CUDA_SUCCESS; }
EXPORT(cuStreamGetId, CUstream stream, uint64_t* id) { return *id = not_captured(stream)->id, CUDA_SUCCESS; }
EXPORT(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode* mode) { return std::swap(*mode, capture_mode), CUDA_SUCCESS; }

EXPORT(cuStreamQuery, CUstream stream) {
  forbid_during_captures();
  if (timeline::has_faulted) return CUDA_ERROR_LAUNCH_FAILED;
  return timeline::is_idle(not_captured(stream)->id) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

EXPORT(cuStreamIsCapturing, CUstream stream, CUstreamCaptureStatus* status) {
  return *status = meant(stream)->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}

EXPORT(cuStreamGetCaptureInfo_v2, CUstream stream, CUstreamCaptureStatus* status, uint64_t*, CUgraph* graph, void*, size_t*) {
  return *graph = meant(stream)->capturing, standin_cuStreamIsCapturing(stream, status);
}

EXPORT(cuEventCreate, CUevent* event, unsigned flags) {
  timeline::is_running = true;
  return *event = new CUevent_st{context_ids[device_of(current)], !(flags & CU_EVENT_DISABLE_TIMING)}, CUDA_SUCCESS;
}

EXPORT(cuEventRecord, CUevent event, CUstream stream) {
  forbid(live(event)->context_id != context_ids[device_of(context_of(stream))], "an event is of another context than its stream");
  return timeline::record(not_captured(stream)->id, event), CUDA_SUCCESS;
}

EXPORT(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned) {
  return timeline::wait_for(not_captured(stream)->id, live(event)), CUDA_SUCCESS;
}

EXPORT(cuEventQuery, CUevent event) { return forbid_during_captures(), timeline::query(live(event)); }

EXPORT(cuEventElapsedTime, float* ms, CUevent from, CUevent to) {
  forbid(!from->is_timed || !to->is_timed || from->context_id != to->context_id, "two events have no interval");
  for (CUevent event : {from, to})
    if (CUresult result = standin_cuEventQuery(event)) return result;
  return *ms = int64_t(to->moment->at - from->moment->at) / 1e6, CUDA_SUCCESS;
}

EXPORT(cuMemHostAlloc, void** memory, size_t bytes, unsigned) {
  forbid_during_captures();
  timeline::is_running = true;
  std::lock_guard guard(timeline::lock);
  return pinned[CUdeviceptr(*memory = malloc(bytes))] = context_ids[device_of(current)], CUDA_SUCCESS;
}

EXPORT(cuMemHostGetDevicePointer_v2, CUdeviceptr* address, void* memory, unsigned) { return *address = CUdeviceptr(memory), CUDA_SUCCESS; }

static std::atomic<CUdeviceptr> freed;

EXPORT(cuMemFree_v2, CUdeviceptr address) { return freed = address, CUDA_SUCCESS; }

EXPORT(cuMemFreeAsync, CUdeviceptr address, CUstream) { return freed = address, CUDA_SUCCESS; }

EXPORT(cuMemUnmap, CUdeviceptr address, size_t) { return freed = address, CUDA_SUCCESS; }

EXPORT(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t bytes, CUstream stream) {
  return run(stream, {CUPTI_ACTIVITY_KIND_MEMCPY, nullptr, bytes});
}

// Device memory has small addresses, until it is freed.
EXPORT(cuPointerGetAttributes, unsigned count, CUpointer_attribute* which, unsigned** values, CUdeviceptr address) {
  std::lock_guard guard(timeline::lock);
  unsigned type = address < 1 << 24 && (!freed || address != freed) ? CU_MEMORYTYPE_DEVICE : pinned.count(address) ? CU_MEMORYTYPE_HOST : 0;
  for (unsigned i = 0; i < count; i++) *values[i] = which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? type : 0;
  return CUDA_SUCCESS;
}

// At any other address than a pinned one, the value comes after as many milliseconds, and zero never.
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return call(API(cuStreamWaitValue32_v2, stream, address, value, flags), [&] {
    if (getenv("STANDIN_NO_WAITS")) return CUDA_ERROR_NOT_SUPPORTED;
    if (std::unique_lock guard(timeline::lock); pinned.count(address)) {
      forbid(!is_live(pinned[address]), "pinned memory outlived its context");
      guard.unlock();
      timeline::add(not_captured(stream)->id, {reinterpret_cast<uint32_t*>(address), value});
      return is_held = true, CUDA_SUCCESS;
    }
    stream->stuck = value == 0;
    return run(stream, {CUPTI_ACTIVITY_KIND_INVALID, nullptr, value * 1000000ull});
  });
}

EXPORT(cuLaunchKernel_ptsz, CUfunction f, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by, unsigned bz,
       unsigned shared, CUstream stream, void** args, void** extra) {
  return cuLaunchKernel(f, x, y, z, bx, by, bz, shared, stream ?: CU_STREAM_PER_THREAD, args, extra);
}

// It gives the newest version that this release has.
EXPORT(cuGetProcAddress_v2, const char* name, void** found, int, uint64_t flags, void*) {
  static auto lookup = reinterpret_cast<void* (*)(void*, const char*)>(dlsym(dlopen("libc.so.6", RTLD_LAZY), "dlsym") ?: dlsym(dlopen("libdl.so.2", RTLD_LAZY), "dlsym"));
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY);
  for (std::string suffix : {flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "_v2", "_v2", ""})
    if ((*found = lookup(self, (name + suffix).c_str()))) return CUDA_SUCCESS;
  return CUDA_ERROR_NOT_FOUND;
}

// The stand-in driver, with what counters need beyond it: contexts, modules, and callbacks for stream capture.
#include <cstdio>

#include "../standin.h"
#include "require.h"

#undef cuStreamBeginCapture
#define cuStreamBeginCapture begin_capture
#define cuStreamEndCapture end_capture
#define cuCtxSynchronize synchronize
#define STANDIN_OWN_CONTEXTS
#include "../driver.cpp"
#undef cuStreamBeginCapture
#undef cuStreamEndCapture
#undef cuCtxSynchronize

int (*standin_collecting)();

static void tell(CUpti_CallbackIdResource id, CUcontext about, void* descriptor = nullptr) {
  CUpti_ResourceData data = {about, {}, descriptor};
  notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

CUresult cuDeviceGetPCIBusId(char* address, int, CUdevice) { return strcpy(address, "0000:17:00.0"), CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext* made, CUctxCreateParams*, unsigned, CUdevice) {
  static std::atomic<uintptr_t> next = 0x2000;
  tell(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, current = *made = reinterpret_cast<CUcontext>(next += 0x1000));
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext doomed) {
  captures = 0;
  return tell(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, doomed), CUDA_SUCCESS;
}

// An image is a string. As CUPTI's documents allow, its bytes are gone after the callback.
CUresult cuModuleLoadData(CUmodule*, const void* image) {
  char* copy = strdup(static_cast<const char*>(image));
  CUpti_ModuleResourceData module = {1, strlen(copy), copy};
  tell(CUPTI_CBID_RESOURCE_MODULE_LOADED, current, &module);
  memset(copy, 0, module.cubinSize);
  return CUDA_SUCCESS;
}

// During a capture the real one spoils the graph. Inside a callback, it leaves the running call its correlation.
CUresult cuCtxSynchronize() {
  REQUIRE(captures == 0);
  uint32_t outer = correlation;
  CUresult result = synchronize();
  return correlation = outer, result;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return call(API(cuStreamBeginCapture_v2, stream, mode), [&] { return begin_capture(stream, mode); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(API(cuStreamEndCapture, stream, graph), [&] { return end_capture(stream, graph); });
}

// Tells NVTX what XLA does, and launches on the stand-in driver: an operation by itself, and one in a command buffer.
#include <nvtx3/nvToolsExtPayload.h>

#include <string>

#include "standin.h"

static nvtxDomainHandle_t domain;
static uint64_t schema;
static CUstream stream;

static void push(const char* title, nvtxStringHandle_t code) {
  nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = title;
  nvtxPayloadRangePush(domain, &attributes, schema, &code, sizeof code);
}

static void launch(const char* title, nvtxStringHandle_t code, CUfunction kernel) {
  push(title, code);
  cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, stream, nullptr, nullptr);
  nvtxDomainRangePop(domain);
}

int main() {
  static CUfunc_st product = {"gemm", 1000}, fusion = {"loop_fusion", 3000};
  domain = nvtxDomainCreateA("TSL");
  if (!domain) return cuInit(0), puts("no tool"), 0;
  nvtxPayloadSchemaEntry_t entry = {0, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE, "Called HLO"};
  nvtxPayloadSchemaAttr_t layout = {NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES};
  layout.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
  layout.entries = &entry;
  layout.numEntries = 1;
  schema = nvtxPayloadSchemaRegister(domain, &layout);
  // More than an event can hold.
  std::string hlo = "x = add(), metadata={op_name=\"jit(step)/jvp(Net)/cheap/add\"}\n";
  for (int line = 0; line < 4000; line++) hlo += "y = sine(), metadata={op_name=\"jit(step)/jvp(Net)/costly/sin\"}\n";
  auto code = nvtxDomainRegisterStringA(domain, hlo.c_str());

  cuInit(0);
  cuStreamCreate(&stream, 0);
  CUgraph graph;
  CUgraphExec exec;
  push("XlaModule:#hlo_module=jit_step#", code);
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  launch("Thunk:#hlo_op=loop_fusion#", code, &fusion);
  cuStreamEndCapture(stream, &graph);
  cuGraphInstantiateWithFlags(&exec, graph, 0);
  for (int step = 0; step < 100; step++) {
    launch("Thunk:#name=jit(step)/transpose(jvp(Net))/Dense_0/dot_general,hlo_op=custom-call.1#", code, &product);
    cuGraphLaunch(exec, stream);
  }
  nvtxDomainRangePop(domain);
  cuCtxSynchronize();
}

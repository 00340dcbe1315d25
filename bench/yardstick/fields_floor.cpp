// The floor through the interface of CUPTI 13.2 and later, whose records can hold only chosen fields.
// Load it with CUDA_INJECTION64_PATH. FIELDS is one of:
//   all     ordinary records
//   needed  the fields that gputrace reads
//   least   only times and correlations
#include <cupti.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) \
  if (CUptiResult result = (call)) fprintf(stderr, "floor: %s -> %d\n", #call, result), exit(1)

static CUpti_SubscriberHandle subscriber;
static std::atomic<long> records, bytes;

static void CUPTIAPI lend(uint8_t** buffer, size_t* size, size_t* max_records, CUpti_BufferCallbackRequestInfo*) {
  *size = 1 << 20;
  *buffer = static_cast<uint8_t*>(aligned_alloc(8, *size));
  *max_records = 0;
}

static void CUPTIAPI count(uint8_t* buffer, size_t, size_t used, CUpti_BufferCallbackCompleteInfo*) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord_v2(subscriber, buffer, used, &record) == CUPTI_SUCCESS) records++;
  bytes += used;
  free(buffer);
}

static void CUPTIAPI ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

static void set(CUpti_ActivityAttribute attribute, uint8_t value) {
  size_t width = sizeof value;
  CHECK(cuptiActivitySetAttribute_v2(subscriber, attribute, &width, &value));
}

static void enable(CUpti_ActivityKind kind, const std::string& choice, std::vector<int> fields, std::vector<int> more) {
  if (choice == "needed") fields.insert(fields.end(), more.begin(), more.end());
  CUpti_ActivityConfig config = {sizeof config, {sizeof config.fieldSelection, fields.size(), fields.data()}};
  CHECK(cuptiActivityEnable_v2(subscriber, kind, choice == "all" ? nullptr : &config));
}

static void finish() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  fprintf(stderr, "floor: records=%ld bytes_each=%ld\n", records.load(), records ? bytes / records : 0);
}

extern "C" int InitializeInjection() {
  const std::string choice = getenv("FIELDS") ?: "all";
  CUpti_SubscriberParams parameters = {sizeof parameters};
  CHECK(cuptiSubscribe_v2(&subscriber, ignore, nullptr, &parameters));
  set(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, 1);
  if (choice != "all") set(CUPTI_ACTIVITY_ATTR_USER_DEFINED_RECORDS, 1);
  CHECK(cuptiActivityRegisterCallbacks_v2(subscriber, lend, count));
  enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, choice,
         {KERNEL_FIELD_KIND, KERNEL_FIELD_START, KERNEL_FIELD_END, KERNEL_FIELD_CORRELATION_ID},
         {KERNEL_FIELD_DEVICE_ID, KERNEL_FIELD_CONTEXT_ID, KERNEL_FIELD_STREAM_ID, KERNEL_FIELD_NAME,
          KERNEL_FIELD_GRID_X, KERNEL_FIELD_GRID_Y, KERNEL_FIELD_GRID_Z, KERNEL_FIELD_BLOCK_X, KERNEL_FIELD_BLOCK_Y,
          KERNEL_FIELD_BLOCK_Z, KERNEL_FIELD_CLUSTER_X, KERNEL_FIELD_CLUSTER_Y, KERNEL_FIELD_CLUSTER_Z,
          KERNEL_FIELD_REGISTERS_PER_THREAD, KERNEL_FIELD_STATIC_SHARED_MEMORY, KERNEL_FIELD_DYNAMIC_SHARED_MEMORY,
          KERNEL_FIELD_LOCAL_MEMORY_PER_THREAD, KERNEL_FIELD_GRAPH_ID, KERNEL_FIELD_GRAPH_NODE_ID});
  enable(CUPTI_ACTIVITY_KIND_MEMCPY, choice,
         {MEMCPY_FIELD_KIND, MEMCPY_FIELD_START, MEMCPY_FIELD_END, MEMCPY_FIELD_CORRELATION_ID},
         {MEMCPY_FIELD_DEVICE_ID, MEMCPY_FIELD_CONTEXT_ID, MEMCPY_FIELD_STREAM_ID, MEMCPY_FIELD_COPY_KIND,
          MEMCPY_FIELD_SRC_KIND, MEMCPY_FIELD_DST_KIND, MEMCPY_FIELD_BYTES, MEMCPY_FIELD_GRAPH_ID,
          MEMCPY_FIELD_GRAPH_NODE_ID});
  enable(CUPTI_ACTIVITY_KIND_MEMSET, choice,
         {MEMSET_FIELD_KIND, MEMSET_FIELD_START, MEMSET_FIELD_END, MEMSET_FIELD_CORRELATION_ID},
         {MEMSET_FIELD_DEVICE_ID, MEMSET_FIELD_CONTEXT_ID, MEMSET_FIELD_STREAM_ID, MEMSET_FIELD_VALUE,
          MEMSET_FIELD_BYTES, MEMSET_FIELD_GRAPH_ID, MEMSET_FIELD_GRAPH_NODE_ID});
  for (auto id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                  CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, CUPTI_DRIVER_TRACE_CBID_cuMemcpyAsync})
    CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id));
  std::thread([] {
    for (;;) usleep(100000), cuptiActivityFlushAll(0);
  }).detach();
  atexit(finish);
  return 1;
}

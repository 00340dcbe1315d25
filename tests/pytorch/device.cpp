// Does for PyTorch on the CPU what its GPU code would: a launch in each operator, and the allocator's reports.
#include <ATen/record_function.h>

static void (*launch)();

// From now on. As it comes later, it runs after gputrace's callback.
extern "C" void launch_in_operators(void (*function)()) {
  launch = function;
  auto start = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    std::string_view name = call.name();
    if (name.starts_with("aten::") || name.starts_with("custom::")) launch();
    return nullptr;
  };
  at::addGlobalCallback(at::RecordFunctionCallback(start).scopes({at::RecordScope::FUNCTION}));
}

extern "C" void observe_ranges(int observers) {
  auto start = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> { return nullptr; };
  while (observers--) at::addGlobalCallback(at::RecordFunctionCallback(start).scopes({at::RecordScope::USER_SCOPE}));
}

extern "C" bool is_followed() { return at::RecordFunction(at::RecordScope::USER_SCOPE).isActive(); }

extern "C" bool has_callbacks() { return at::hasGlobalCallbacks(); }

static const c10::Device GPU(c10::DeviceType::CUDA, 0);
static size_t allocated, reserved;

// A negative size frees it.
extern "C" void allocate(int block, int mebibytes) {
  int64_t bytes = int64_t{mebibytes} << 20;
  allocated += bytes;
  reserved = std::max(reserved, allocated + (2 << 20));
  c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(block), bytes, allocated, reserved, GPU);
}

extern "C" void reserve(int mebibytes) { reserved = size_t(mebibytes) << 20; }

extern "C" void fail(int mebibytes) {
  c10::reportOutOfMemoryToProfiler(int64_t{mebibytes} << 20, allocated, reserved, GPU);
}

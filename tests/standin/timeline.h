// The stand-in driver's streams and events, which run on the host's clock. They start with the first event that is made.
// As on an H100, two events with nothing between them are 1.25 µs apart, and two around some work 2.375 µs more than it.
// A kernel that follows a large copy begins 5 µs late, for the change of engine.
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

struct CUevent_st {
  uint64_t context_id;
  bool is_timed;
  // Zero until its stream has got to it.
  uint64_t at;
};

namespace timeline {
constexpr uint64_t GAP_NS = 1250, START_NS = 1125, CHANGE_NS = 5000, NEVER = UINT64_MAX / 2;

// A wait for a word, an event, or work.
struct Entry {
  const volatile uint32_t* word;
  uint32_t ticket;
  CUevent event;
  uint64_t duration_ns;
};

struct Stream {
  uint64_t free_at;
  bool is_on_copy_engine;
  // From the first wait that is not over.
  std::deque<Entry> waiting;
};

static std::mutex& lock = *new std::mutex;
static auto& streams = *new std::map<uint32_t, Stream>;
static std::atomic<bool> is_running, has_faulted;

static uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

static void advance(Stream& stream) {
  if (stream.waiting.empty()) return;
  stream.free_at = std::max(stream.free_at, now());
  for (; !stream.waiting.empty(); stream.waiting.pop_front()) {
    Entry& entry = stream.waiting.front();
    if (entry.word && int32_t(*entry.word - entry.ticket) < 0) return;
    stream.free_at = std::min(NEVER, stream.free_at + (entry.event ? GAP_NS : START_NS) + entry.duration_ns);
    if (entry.event) entry.event->at = stream.free_at;
  }
}

static void add(uint32_t id, Entry entry) {
  if (!is_running) return;
  std::lock_guard guard(lock);
  if (entry.event) entry.event->at = 0;
  streams[id].waiting.push_back(entry);
  advance(streams[id]);
}

// Zero stands for all streams.
static bool is_idle(uint32_t id) {
  std::lock_guard guard(lock);
  for (auto& [own, stream] : streams) {
    advance(stream);
    if ((!id || own == id) && (!stream.waiting.empty() || stream.free_at > now())) return false;
  }
  return true;
}

static CUresult wait(uint32_t id) {
  while (!has_faulted && !is_idle(id)) usleep(100);
  return has_faulted ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

static CUresult query(CUevent event) {
  std::lock_guard guard(lock);
  for (auto& [_, stream] : streams) advance(stream);
  return has_faulted ? CUDA_ERROR_LAUNCH_FAILED : event->at && event->at <= now() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static void run(const Operation& work) {
  if (!is_running) return;
  if (work.kernel && work.kernel->traps) has_faulted = true;
  std::unique_lock guard(lock);
  bool is_large_copy = work.kind == CUPTI_ACTIVITY_KIND_MEMCPY && work.bytes >= 1 << 16;
  uint64_t change_ns = std::exchange(streams[work.stream].is_on_copy_engine, is_large_copy) ? CHANGE_NS : 0;
  guard.unlock();
  add(work.stream, {nullptr, 0, nullptr, !work.kernel ? work.bytes : work.kernel->stalls ? NEVER : change_ns + work.kernel->duration_ns});
  static const bool is_blocking = getenv("STANDIN_BLOCKING");
  if (is_blocking) wait(work.stream);
}
}  // namespace timeline

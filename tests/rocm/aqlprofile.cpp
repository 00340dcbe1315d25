// A stand-in for AMD's aqlprofile. When its stop packet runs, it takes ATT_REPLAY/<engine>.att as the trace.
//
// ATT_FAULT is "create", "marker", "full", "memory" or "read"; "overlap" lets traces share the buffer; with "queued"
// the first read waits for the next trace to run, as behind a copy of the program's.
// The file "aqlprofile" has the parameters that it was given, and how many handles and buffers are left. It aborts if it is misused.
#include <hsa/hsa_ext_amd.h>

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernel.h"

namespace {

constexpr uint32_t kDeviceAccess = 1, kHostAccess = 2, kEngineMask = 5, kBufferSize = 10;

using Allocate = hsa_status_t (*)(void**, uint64_t, uint32_t, void*);
using Free = void (*)(void*, void*);
using Copy = hsa_status_t (*)(void*, const void*, size_t, void*);

struct Profile {
  hsa_agent_t agent;
  const uint32_t (*parameters)[2];
  uint32_t count;
};

struct Marker {
  uint64_t id, base, size;
  hsa_agent_t agent;
  uint32_t is_unload : 1, from_start : 1;
};

std::atomic<long> handles, buffers;
// One trace's packets may be deleted while another thread makes the next one's.
auto& reporting = *new std::mutex;
auto& given = *new std::string;

bool fault(const char* name) { return getenv("ATT_FAULT") && !strcmp(getenv("ATT_FAULT"), name); }

void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "aqlprofile: %s\n", rule);
  abort();
}

hsa_amd_pointer_info_t describe(void* buffer) {
  hsa_amd_pointer_info_t info{sizeof info};
  hsa_amd_pointer_info(buffer, &info, nullptr, nullptr, nullptr);
  return info;
}

struct Handle {
  Handle(Free free, void* user) : free(free), user(user) { handles++; }

  ~Handle() {
    require(state != kRunning, "deleted while tracing");
    for (void* buffer : owned) free(buffer, user);
    handles--;
  }

  char* take(Allocate allocate, uint64_t bytes, uint32_t flags, hsa_agent_t gpu) {
    void* buffer = nullptr;
    require(allocate(&buffer, bytes, flags, user) == HSA_STATUS_SUCCESS, "no memory");
    require((describe(buffer).agentOwner.handle == gpu.handle) == !(flags & kHostAccess), "memory from the wrong pool");
    // The address cannot show that it was freed: another thread may have it again at once.
    auto freed = [](void*, void*) { buffers--; };
    require(hsa_amd_register_deallocation_callback(buffer, freed, nullptr) == HSA_STATUS_SUCCESS, "not the runtime's memory");
    buffers++;
    return static_cast<char*>(owned.emplace_back(buffer));
  }

  Free free;
  void* user;
  std::vector<void*> owned;
  std::map<uint32_t, uint32_t> parameters;
  std::map<uint32_t, std::string> engines;
  enum State { kIdle, kRunning, kUnread };
  std::atomic<State> state{kIdle};
};

// With a header and a signal that the caller must overwrite.
CommandPacket command(const std::string& name, void (*run)(uint64_t), Handle* handle) {
  CommandPacket packet{0xffff, CommandPacket::kFormat, run, reinterpret_cast<uint64_t>(handle), {}, 0xbad};
  name.copy(packet.name, sizeof packet.name - 1);
  return packet;
}

void start(uint64_t argument) {
  auto& handle = *reinterpret_cast<Handle*>(argument);
  require(handle.state == Handle::kIdle || fault("overlap"), "started before the last trace was read");
  handle.state = Handle::kRunning;
}

void stop(uint64_t argument) {
  auto& handle = *reinterpret_cast<Handle*>(argument);
  require(handle.state == Handle::kRunning || fault("overlap"), "stopped before it started");
  // Two queues that were let through together each run a stop packet, on threads of their own.
  static std::mutex one_at_a_time;
  std::lock_guard lock(one_at_a_time);
  for (uint32_t engine = 0; engine < 32; engine++) {
    if (!(handle.parameters.at(kEngineMask) >> engine & 1)) continue;
    std::ifstream file(getenv("ATT_REPLAY") + ("/" + std::to_string(engine)) + ".att", std::ios::binary);
    std::string& tokens = handle.engines[engine];
    tokens.assign(std::istreambuf_iterator<char>(file), {});
    if (fault("full") || fault("memory")) tokens.resize(tokens.size() / 64 * 32);
  }
  handle.state = Handle::kUnread;
}

void note_parameters(const Profile& profile) {
  std::lock_guard lock(reporting);
  given.clear();
  for (uint32_t i = 0; i < profile.count; i++) {
    auto [name, value] = profile.parameters[i];
    given += std::to_string(name) + "=" + std::to_string(value) + " ";
  }
}

void report() {
  std::lock_guard lock(reporting);
  if (FILE* file = fopen("aqlprofile", "w")) {
    fprintf(file, "%sleft %ld %ld\n", given.c_str(), handles.load(), buffers.load());
    fclose(file);
  }
}

}  // namespace

extern "C" {

hsa_status_t aqlprofile_att_create_packets(Handle** made, CommandPacket* packets, Profile profile, Allocate allocate,
                                           Free free, Copy copy, void* user) {
  if (fault("create")) return HSA_STATUS_ERROR;
  auto* handle = new Handle(free, user);
  *made = handle;
  for (uint32_t i = 0; i < profile.count; i++) {
    auto [name, value] = profile.parameters[i];
    handle->parameters[name] = value;
  }
  note_parameters(profile);
  handle->take(allocate, handle->parameters.at(kBufferSize), kDeviceAccess, profile.agent);
  char* commands = handle->take(allocate, 4096, kDeviceAccess | kHostAccess, profile.agent);
  require(copy(commands, "commands", 9, user) == HSA_STATUS_SUCCESS && !strcmp(commands, "commands"), "no copy");
  packets[0] = command("start", start, handle);
  packets[1] = command("stop", stop, handle);
  report();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t aqlprofile_att_codeobj_marker(CommandPacket* packet, Handle** made, Marker marker, Allocate allocate,
                                           Free free, void* user) {
  if (fault("marker")) return HSA_STATUS_ERROR;
  require(marker.base && marker.size && marker.from_start && !marker.is_unload, "a bad marker");
  *made = new Handle(free, user);
  (*made)->take(allocate, 64, kDeviceAccess | kHostAccess, marker.agent);
  *packet = command("marker " + std::to_string(marker.id), [](uint64_t) {}, *made);
  report();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t aqlprofile_att_iterate_data(Handle* handle, hsa_status_t (*take)(uint32_t, void*, uint64_t, void*), void* user) {
  require(handle->state == Handle::kUnread, "read before it stopped");
  handle->state = Handle::kIdle;
  static int reads;
  reads++;
  if (reads == 1 && fault("queued")) {
    while (handle->state != Handle::kUnread) usleep(1000);
  }
  if (fault("read")) return HSA_STATUS_ERROR;
  for (auto& [engine, tokens] : handle->engines) {
    take(engine, tokens.data(), tokens.size(), user);
    tokens.assign(tokens.size(), '\xff');
  }
  if (fault("full")) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  if (fault("memory")) return HSA_STATUS_ERROR_EXCEPTION;
  return HSA_STATUS_SUCCESS;
}

void aqlprofile_att_delete_packets(Handle* handle) {
  delete handle;
  report();
}
}

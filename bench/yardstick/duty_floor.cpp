// The floor for a duty cycle: launch calls all the time, and GPU records for one second in 60, counted and not kept.
// Load it as the floor is loaded, with FLOOR=gpu,launch-cb,flush.
#define InitializeInjection start_the_floor
#include "floor.cpp"
#undef InitializeInjection

extern "C" int InitializeInjection() {
  start_the_floor();
  std::thread([] {
    for (;;) {
      sleep(1);
      for (auto kind : gpu_kinds) CHECK(cuptiActivityDisable(kind));
      sleep(59);
      for (auto kind : gpu_kinds) CHECK(cuptiActivityEnable(kind));
    }
  }).detach();
  return 1;
}

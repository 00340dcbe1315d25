// Sleeps and computes between launches. It prints whether it may use perf events, without which what runs has no name.
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void start(void), launch(void);

__attribute__((noipa)) void nap(void) {
  volatile char locals[300] = {0};
  usleep(15000 + locals[0]);
}

__attribute__((noipa)) void crunch(void) {
  for (volatile int turn = 0; turn < 30000000; turn++) {}
}

__attribute__((noipa)) void step(void) {
  launch();
  nap();
  launch();
  crunch();
  launch();
}

int main(int count, char **arguments) {
  struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = sizeof event, .disabled = 1, .exclude_kernel = 1};
  printf("perf=%d\n", prctl(PR_GET_SECCOMP) == 0 && syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) >= 0);
  fflush(stdout);
  start();
  step();
  if (count == 1) return 0;
  if (fork() == 0) {
    start();
    step();
    return 0;
  }
  return wait(NULL) < 0;
}

// Preloaded, it limits the process as a sandbox would. CONFINE is memory, perf or proc.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is(const char *limit) { return strcmp(getenv("CONFINE"), limit) == 0; }

static void answer(int call, int action) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

__attribute__((constructor)) static void confine(void) {
  if (is("memory")) answer(SYS_process_vm_readv, SECCOMP_RET_ERRNO | EPERM);
  if (is("perf")) answer(SYS_perf_event_open, SECCOMP_RET_KILL_PROCESS);
}

int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (is("proc") && strncmp(path, "/proc/", 6) == 0 && strstr(path, "/syscall")) return errno = ENOENT, -1;
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

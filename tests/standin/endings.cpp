// A program with no CUDA that ends with status 7: `endings return|exit|outlived`.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int, char** arguments) {
  atexit([] { puts("handler"); });
  if (!strcmp(arguments[1], "return")) return 7;
  if (!strcmp(arguments[1], "exit")) exit(7);
  static pthread_t first = pthread_self(), second;
  pthread_create(&second, nullptr, [](void*) -> void* { pthread_join(first, nullptr), exit(7); }, nullptr);
  pthread_exit(nullptr);
}

// Loses blocks of each kind. Every size is used for one purpose only.
#include <pthread.h>

#include <cstring>

#include "subject.h"

namespace shop {
struct Item {
  virtual ~Item() = default;
};
template <class T> struct Order : Item {
  char *note = static_cast<char *>(calloc(1, 328));
  T amounts[25] = {};
};
}  // namespace shop

void *volatile global;
char *volatile interior;
static thread_local void *volatile local_to_thread;
static pthread_barrier_t ready;

static void *hold(void *) {
  void *volatile on_stack = calloc(1, 520);
  local_to_thread = calloc(1, 536);
  pthread_barrier_wait(&ready);
  while (on_stack) pause();
  return nullptr;
}

static void lose() {
  for (int i = 0; i < 10; i++) new shop::Order<long>;
  for (int i = 0; i < 5; i++) strcpy(static_cast<char *>(calloc(1, 408)), "lost text");
  auto ring = static_cast<void **>(calloc(1, 424));
  *ring = calloc(1, 424);
  *static_cast<void **>(*ring) = ring;
  *static_cast<void **>(calloc(1, 1 << 20)) = calloc(1, 440);

  global = calloc(1, 456);
  *static_cast<void **>(global) = calloc(1, 472);
  interior = static_cast<char *>(calloc(1, 5000)) + 100;

  // A pointer in a freed block keeps nothing alive.
  auto freed = static_cast<void **>(calloc(1, 600));
  freed[10] = calloc(1, 488);
  free(freed);
}

// Overwrites what `lose` left on the stack.
static void scrub() {
  volatile char stack[1 << 16];
  for (auto &byte : stack) byte = 0;
}

int main() {
  pthread_t thread;
  pthread_barrier_init(&ready, nullptr, 2);
  pthread_create(&thread, nullptr, hold, nullptr);
  pthread_barrier_wait(&ready);
  lose();
  scrub();
  say("{}\n");
  await();
  abort();
}

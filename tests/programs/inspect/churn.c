// churn THREADS [sbrk|no-brk|small|large|handover]: fills every kind of bin, and prints mallinfo.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "subject.h"

enum { BLOCKS = 3000, MAX_THREADS = 8 };

static void *blocks[MAX_THREADS + 1][BLOCKS];
static pthread_barrier_t done;
static const char *mode = "";

// Takes the next pages behind malloc's back, or makes sure that nobody can.
static void interfere(void) {
  if (!strcmp(mode, "sbrk")) memset(sbrk(5000), 0x5a, 5000);
  if (!strcmp(mode, "no-brk")) {
    uintptr_t page = getpagesize(), end = ((uintptr_t)sbrk(0) + page - 1) & -page;
    mmap((void *)end, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
}

static void churn(uintptr_t thread) {
  static const size_t limits[] = {100, 100, 100, 900, 900, 6000, 40000};
  void **mine = blocks[thread];
  unsigned seed = thread + 1;
  int count = strcmp(mode, "small") ? BLOCKS : BLOCKS / 10;
  for (int step = 0; step < 4 * count; step++) {
    if (thread == 0 && step % 700 == 300) interfere();
    void **block = &mine[next_random(&seed) % count];
    size_t size = next_random(&seed) % limits[next_random(&seed) % 7];
    free(*block);
    *block = step % 50 ? malloc(size) : memalign(64 << step % 4, size);
    memset(*block, 'a' + step % 26, size);
  }
  // More than one region of an arena can hold.
  if (thread == 1 && !strcmp(mode, "large")) {
    for (int i = 0; i < 1500; i++) mine[i] = realloc(mine[i], 100000 + 16 * i);
  }
  for (int i = 0; i < 4; i++) {
    free(mine[i]);
    mine[i] = i % 2 ? malloc(3 << 20) : memalign(512 << 3 * i, 2 << 20);
  }
  // A large request sorts the first of these into bins, and leaves the rest unsorted.
  for (int i = 4; i < count; i += 3) {
    free(mine[i]);
    mine[i] = i == 4 + 3 * (count / 6) ? malloc(70000) : NULL;
  }
  // More than a tcache holds, so that the rest go to a fastbin.
  void *small[40];
  for (int i = 0; i < 40; i++) small[i] = malloc(24);
  for (int i = 0; i < 40; i++) free(small[i]);
}

static void *work(void *thread) {
  churn((uintptr_t)thread);
  pthread_barrier_wait(&done);
  for (;;) pause();
}

struct wide_info {
  size_t fields[10];
};

int main(int argc, char **argv) {
  static const char *names[] = {"arena",   "ordblks", "smblks",   "hblks",    "hblkhd",
                                "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"};
  struct wide_info (*wide)(void) = dlsym(RTLD_DEFAULT, "mallinfo2");
  uintptr_t threads = atoi(argv[1]);
  if (argc > 2) mode = argv[2];
  pthread_barrier_init(&done, NULL, threads + 1);
  for (uintptr_t thread = 1; thread <= threads; thread++) {
    pthread_t id;
    pthread_create(&id, NULL, work, (void *)thread);
  }
  churn(0);
  pthread_barrier_wait(&done);

  // Blocks that another thread frees take ways of their own.
  for (uintptr_t thread = 1; thread <= threads && !strcmp(mode, "handover"); thread++) {
    for (int i = 0; i < BLOCKS - 100; i++) free(blocks[thread][i]), blocks[thread][i] = NULL;
  }

  struct wide_info info;
  if (wide) {
    info = wide();
  } else {
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    struct mallinfo narrow = mallinfo();
    for (int i = 0; i < 10; i++) info.fields[i] = ((int *)&narrow)[i];
  }
  say("{\"mallinfo\": {");
  for (int i = 0; i < 10; i++) say("%s\"%s\": %zu", i ? ", " : "", names[i], info.fields[i]);
  say("}, \"blocks\": [");
  const char *comma = "";
  for (uintptr_t thread = 0; thread <= threads; thread++) {
    for (int i = 0; i < BLOCKS; i++) {
      void *block = blocks[thread][i];
      if (block) say("%s[\"%p\", %zu]", comma, block, malloc_usable_size(block)), comma = ", ";
    }
  }
  say("]}\n");
  await();
  abort();
}

// Prints the address of one thing in each part of a process.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "subject.h"

int initialised[4] = {1, 2, 3, 4};
int uninitialised;
const char constant[] = "constant";
static char large[1 << 20];

static pthread_barrier_t ready;
static int *in_thread, *in_arena;

static void *work(void *unused) {
  int local = 0;
  in_thread = &local;
  in_arena = malloc(sizeof(int));
  pthread_barrier_wait(&ready);
  for (;;) pause();
  return unused;
}

int main(int argc, char **argv) {
  int local = argc;
  pthread_t thread;
  pthread_barrier_init(&ready, NULL, 2);
  pthread_create(&thread, NULL, work, NULL);
  pthread_barrier_wait(&ready);
  int *allocated = malloc(sizeof(int));
  char *mapped = malloc(1 << 20), *freed = malloc(100);
  say("{\"initialised\": \"%p\", \"uninitialised\": \"%p\", \"constant\": \"%p\", \"large\": \"%p\", ",
      (void *)&initialised[2], (void *)&uninitialised, constant, &large[500000]);
  say("\"function\": \"%p\", \"library\": \"%p\", \"local\": \"%p\", \"in_thread\": \"%p\", ",
      (void *)main, (void *)qsort, (void *)&local, (void *)in_thread);
  say("\"allocated\": \"%p\", \"in_arena\": \"%p\", \"mapped\": \"%p\", \"freed\": \"%p\"",
      (void *)allocated, (void *)in_arena, mapped + 5000, freed + 40);
  // Too large for a gap between libraries, so it is the first file above the program.
  void *again = mmap(NULL, 16 << 20, PROT_READ, MAP_PRIVATE, open(argv[0], O_RDONLY), getpagesize());
  say(", \"own_file\": \"%p\"", again);
  free(freed);
  say("}\n");
  await();
  abort();
}

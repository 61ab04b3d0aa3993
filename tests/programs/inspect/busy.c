// busy THREADS: allocates and frees without rest, and answers each byte of input with the number of
// SIGRTMIN that it has had.
#include <pthread.h>
#include <signal.h>
#include <stdint.h>

#include "subject.h"

enum { BLOCKS = 20000 };

static int signals;

static void count(int signal) {
  (void)signal;
  __atomic_fetch_add(&signals, 1, __ATOMIC_RELAXED);
}

static void *work(void *number) {
  unsigned seed = (uintptr_t)number;
  for (void **blocks = calloc(BLOCKS, sizeof *blocks);;) {
    void **block = &blocks[next_random(&seed) % BLOCKS];
    free(*block);
    *block = malloc(next_random(&seed) % (seed & 0x10000 ? 100 : 3000));
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL);
  for (uintptr_t number = atoi(argv[1]); number > 0; number--) {
    pthread_t id;
    pthread_create(&id, NULL, work, (void *)number);
  }
  for (;; await()) say("{\"signals\": %d}\n", __atomic_load_n(&signals, __ATOMIC_RELAXED));
}

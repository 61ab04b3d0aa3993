// other_tcache narrow|counting-down: rebuilds its tcache as glibc 2.26 or 2.42 lays it out, since no
// build of either is at hand. It never calls malloc again.
#include <pthread.h>
#include <stdint.h>
#include <string.h>

#include "subject.h"

enum { BINS = 64, MORE_BINS = 76, MOST = 7 };

struct usual {
  uint16_t counts[BINS];
  void *heads[BINS];
};

struct narrow {
  uint8_t counts[BINS];
  void *heads[BINS];
};

struct counting_down {
  uint16_t room[MORE_BINS];
  void *heads[MORE_BINS];
};

int main(int argc, char **argv) {
  // From 2.30 to 2.41, the first malloc puts the tcache at the start of the heap.
  struct usual *usual = (struct usual *)((char *)sbrk(0) + 16);
  if (argc != 2 || (char *)malloc(1) != (char *)(usual + 1) + 16) {
    say("{}\n");
    return await();
  }
  struct narrow *narrow = calloc(1, sizeof *narrow);
  struct counting_down *down = calloc(1, sizeof *down);

  void *blocks[5];
  for (int i = 0; i < 5; i++) blocks[i] = malloc(i < 3 ? 24 : 500);
  for (int i = 0; i < 5; i++) free(blocks[i]);
  for (int i = 0; i < MORE_BINS; i++) down->room[i] = MOST;
  for (int i = 0; i < BINS; i++) {
    narrow->counts[i] = usual->counts[i];
    down->room[i] -= usual->counts[i];
    narrow->heads[i] = down->heads[i] = usual->heads[i];
  }

  // libc's thread-local variables lie close to the thread's record, on one side or the other.
  void **variable = (void **)pthread_self() - 64;
  while (*variable != usual) variable++;
  *variable = strcmp(argv[1], "narrow") ? (void *)down : (void *)narrow;
  say("{\"tcache\": \"%p\", \"last\": \"%p\"}\n", *variable, blocks[4]);
  await();
}

// mistakes NAME: damages the heap in a way that malloc has not noticed yet, and names the culprit.
#include <malloc.h>
#include <stdint.h>
#include <string.h>

#include "subject.h"

enum { COUNT = 40 };

static char *blocks[COUNT];

static void allocate(size_t size) {
  for (int i = 0; i < COUNT; i++) blocks[i] = calloc(1, size);
}

// Frees every other block, which is more than a tcache takes. Returns one of the last.
static char *free_many(size_t size) {
  allocate(size);
  for (int i = 0; i < COUNT; i += 2) free(blocks[i]);
  return blocks[COUNT - 6];
}

static char *make(const char *mistake) {
  char *block;
  if (!strcmp(mistake, "overflow")) {
    allocate(40);
    memset(block = blocks[9], 'A', malloc_usable_size(blocks[9]) + 8);
  } else if (!strcmp(mistake, "terminator")) {
    // The size 0x100 survives the null byte, but PREV_INUSE does not.
    allocate(0x100 - sizeof(size_t));
    block = blocks[9];
    memset(block, 'A', malloc_usable_size(block));
    block[malloc_usable_size(block)] = 0;
  } else if (!strcmp(mistake, "top")) {
    block = malloc(20000);
    memset(block, 0xff, malloc_usable_size(block) + sizeof(size_t));
  } else if (!strcmp(mistake, "cached-link")) {
    allocate(40);
    free(blocks[3]);
    free(block = blocks[5]);
    free(blocks[7]);
    memset(block, 'B', sizeof(void *));
  } else if (!strcmp(mistake, "forward-link")) {
    memset(block = free_many(2000), 'C', sizeof(void *));
  } else if (!strcmp(mistake, "back-link")) {
    memset((block = free_many(2000)) + sizeof(void *), 0, sizeof(void *));
  } else if (!strcmp(mistake, "cycle")) {
    // Without its second word, no check can tell that the block is free already.
    allocate(40);
    free(block = blocks[3]);
    free(blocks[5]);
    memset(block + sizeof(void *), 0, sizeof(void *));
    free(block);
  } else {
    exit(2);
  }
  return block;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  say("{\"culprit\": \"%p\"}\n", make(argv[1]));
  await();
  abort();
}

// Frees 32 MiB below one small block. Each byte of input makes it trim the heap.
#include <malloc.h>
#include <string.h>

#include "subject.h"

enum { COUNT = 8192, SIZE = 4096 };

static void *blocks[COUNT];

int main(void) {
  for (int i = 0; i < COUNT; i++) blocks[i] = memset(malloc(SIZE), 1, SIZE);
  void *pin = malloc(2000);
  // In use, yet all but its first page is either untouched or only read.
  volatile char *table = calloc(1, 16 << 20);
  for (int i = 0; i < 8 << 20; i += 4096) (void)table[i];
  for (int i = 0; i < COUNT; i++) free(blocks[i]);
  say("{\"pin\": \"%p\"}\n", pin);
  for (;;) {
    await();
    malloc_trim(0);
    say("{}\n");
  }
}

// Allocates 100 MB and frees all but the last block, which keeps glibc's heap from shrinking.
#include <stdlib.h>
#include <string.h>

#include "linger.h"

enum { COUNT = 50000, SIZE = 2000 };

static char *blocks[COUNT];

int main(void) {
  for (int i = 0; i < COUNT; i++) blocks[i] = memset(malloc(SIZE), 'x', SIZE);
  for (int i = 0; i < COUNT - 1; i++) free(blocks[i]);
  linger();
}

// Replaces blocks of many sizes at random, which leaves holes for a placement policy to fill.
#include <stdlib.h>

enum { BLOCKS = 1000, ROUNDS = 20000 };

static char *blocks[BLOCKS];

int main(void) {
  for (int round = 0; round < ROUNDS; round++) {
    int which = rand() % BLOCKS;
    free(blocks[which]);
    blocks[which] = malloc(1 + rand() % 4000);
  }
}

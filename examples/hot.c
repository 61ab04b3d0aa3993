// How far apart blocks of one size lie, at first and once the size is hot.
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000 };

static char *blocks[COUNT];

int main(void) {
  for (int i = 0; i < COUNT; i++) blocks[i] = malloc(32);
  printf("the first two lie %td bytes apart\n", blocks[1] - blocks[0]);
  printf("the last two lie %td bytes apart\n", blocks[COUNT - 1] - blocks[COUNT - 2]);
}

// The first malloc moves the break. Each block has its chunk's size in the word before it.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
  char *before = sbrk(0);
  char *first = malloc(24), *second = malloc(24);
  char *after = sbrk(0);

  printf("the break moved by %td bytes\n", after - before);
  printf("the first block lies %td bytes above the old break\n", first - before);
  printf("the second lies %td bytes above the first\n", second - first);
  printf("the word before it is %#zx\n", ((size_t *)second)[-1]);
  free(first);
  free(second);
}

// What a request is rounded up to.
#include <malloc.h>
#include <stdio.h>

int main(void) {
  const size_t requests[] = {0, 1, 24, 25, 40, 41, 1000, 200000};
  printf("request   usable  size word\n");
  for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
    size_t *block = malloc(requests[i]);
    printf("%7zu  %7zu  %#9zx\n", requests[i], malloc_usable_size(block), block[-1]);
    free(block);
  }
}

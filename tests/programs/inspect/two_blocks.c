// Two mallocs and a free, for a debugger to stop after.
#include <stdlib.h>

void checkpoint(void) {}

int main(void) {
  int *kept = malloc(16);
  int *freed = malloc(24);
  free(freed);
  checkpoint();
  return kept == NULL;
}

// One thing in each part of a process.
#include <stdlib.h>

int initialised = 42;
int uninitialised[1000];
const char greeting[] = "hello";

int main(void) {
  int local = 0;
  int *allocated = malloc(sizeof(int));
  free(allocated);
  return local;
}

// Each way in which malloc finds a chunk, and each place where free leaves one.
#include <stdlib.h>

int main(void) {
  char *small = malloc(24);
  char *medium = malloc(3000);
  char *guard = malloc(24);

  free(small);
  small = malloc(24);

  free(medium);
  medium = malloc(3000);

  free(medium);
  medium = malloc(2800);
  char *rest = malloc(100);

  char *last = malloc(5000);
  free(last);

  char *large = malloc(1 << 20);
  free(large);

  // Left in use, so that they stay in the final picture.
  return !(small && medium && rest && guard);
}

// A freed chunk merges with its free neighbours.
#include <stdlib.h>

int main(void) {
  char *a = malloc(2000), *b = malloc(2000), *c = malloc(2000);
  // It keeps the three from merging into top.
  char *guard = malloc(2000);
  free(a);
  free(c);
  free(b);
  return !guard;
}

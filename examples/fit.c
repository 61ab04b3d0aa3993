// Three holes that all fit one request. The placement policy decides which it gets.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  const size_t sizes[] = {3000, 2000, 4000};
  void *holes[3], *guards[3];
  for (int i = 0; i < 3; i++) {
    holes[i] = malloc(sizes[i]);
    guards[i] = malloc(24);
  }
  for (int i = 0; i < 3; i++) free(holes[i]);

  void *block = malloc(1500);
  for (int i = 0; i < 3; i++) {
    if (block == holes[i]) printf("hole %d, of %zu bytes\n", i + 1, sizes[i]);
  }
  return !guards[0];
}

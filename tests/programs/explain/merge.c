// Chunks too large for the tcache merge with their free neighbours, and at last with top.
#include <stdlib.h>

int main(void) {
    char *a = malloc(2000);
    char *b = malloc(2000);
    char *c = malloc(2000);
    char *guard = malloc(2000);
    free(a);
    free(c);
    free(b);
    free(guard);
}

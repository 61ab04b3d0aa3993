// Each thing that realloc can do.
#include <stdlib.h>

int main(void) {
    char *a = malloc(2000);
    a = realloc(a, 3000); // into top
    char *b = malloc(2000);
    char *guard = malloc(2000);
    free(b);
    a = realloc(a, 4000); // into a hole
    a = realloc(a, 2000); // shrinks
    a = realloc(a, 9000); // moves
    a = realloc(a, 1 << 20);
    a = realloc(a, 2 << 20);
    free(a);
    free(guard);
}

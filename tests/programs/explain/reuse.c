// Two blocks, a free, and a request that the freed block can serve.
#include <stdlib.h>

int main(void) {
    char *a = malloc(24);
    char *b = malloc(100);
    free(a);
    char *c = malloc(20);
    return b == c;
}

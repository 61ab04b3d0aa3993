/* The start-up set's program. Its one request makes an allocator that starts lazily pay too. */
#include <stdlib.h>

int main(void) {
    free(malloc(1));
    return 0;
}

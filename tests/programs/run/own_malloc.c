/* A program with a malloc of its own. */
#include <stddef.h>

void *malloc(size_t size) {
    static _Alignas(16) char heap[1 << 20];
    static size_t used;
    void *block = heap + used;
    used += (size + 15) & ~(size_t)15;
    return block;
}

void free(void *block) { (void)block; }

int main(void) { return 7; }

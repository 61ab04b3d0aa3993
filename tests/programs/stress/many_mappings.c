/* Freeing every other one of 8000 large blocks adds fewer than 1000 mappings. The kernel allows a
   process about 65,000, and at that limit even munmap fails. */
#include "stress.h"

enum { BLOCKS = 8000, BOUND = 1000 };

static size_t mappings(void) {
    char text[4096];
    size_t lines = 0;
    int fd = open("/proc/self/maps", O_RDONLY);
    CHECK(fd >= 0);
    for (ssize_t n; (n = read(fd, text, sizeof text)) > 0;)
        while (n) lines += text[--n] == '\n';
    close(fd);
    return lines;
}

int main(void) {
    void **blocks = table(BLOCKS);
    uint64_t seed = 1;
    size_t before = mappings();
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = stamp(malloc(any_size(&seed, 128 * KIB, 512 * KIB)), 16);
    for (int i = 0; i < BLOCKS; i += 2) drop(blocks[i]);
    size_t added = minus(mappings(), before);
    for (int i = 1; i < BLOCKS; i += 2) drop(blocks[i]);
    verify_heap();
    say("%zu more mappings for %d blocks (bound %d)", added, BLOCKS / 2, BOUND);
    return added >= BOUND;
}

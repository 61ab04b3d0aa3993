/* calloc returns zeros whatever the memory's past: freed here or by another thread, cut off by
   realloc, trimmed, or locked so that the kernel refused to discard it. */
#include "stress.h"

enum { FREED, FREED_ELSEWHERE, SHRUNK, TRIMMED, LOCKED, PASTS };
static void *blocks[512];
static size_t count;

static void *free_all(void *arg) {
    for (size_t i = 0; i < count; i++) free(blocks[i]);
    return arg;
}

int main(void) {
    size_t checked = 0, locked = 0;
    for (int past = 0; past < PASTS; past++) {
        for (size_t size = 24; size < 8 * MIB; size += size / 2) {
            count = 4 * MIB / size + 1;
            if (count > COUNT(blocks)) count = COUNT(blocks);
            for (size_t i = 0; i < count; i++) blocks[i] = make(size);
            for (size_t i = 0; i < count; i++) {
                if (past == SHRUNK) CHECK((blocks[i] = realloc(blocks[i], size / 3)) != NULL);
                if (past == LOCKED) locked += mlock((char *)blocks[i] + size / 2, 1) == 0;
            }
            if (past == FREED_ELSEWHERE) join(spawn(free_all, 0));
            else free_all(NULL);
            if (past >= TRIMMED) malloc_trim(0);
            for (size_t i = 0; i < count; i++, checked++) {
                blocks[i] = calloc(1, size);
                CHECK(blocks[i] && all_bytes(blocks[i], size, 0));
                memset(blocks[i], 0xff, size);
            }
            munlockall();
            free_all(NULL);
        }
    }
    verify_heap();
    say("%zu blocks zero (%zu after locking)", checked, locked);
}

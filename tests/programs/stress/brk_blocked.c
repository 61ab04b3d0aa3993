/* With a mapping just above the program break the heap still grows, leaves that mapping alone
   and is reused: the peak is at most 8 MiB above that of the same work without the mapping. */
#include "stress.h"

#define LIVE (64 * MIB)
#define WALL (64 * KIB)

static size_t peak_of_work(void) {
    void **blocks = table(LIVE / 256);
    baseline();
    for (uint64_t round = 0, seed = 1; round < 4; round++) {
        size_t count = fill(blocks, &seed, LIVE, 256, 16 * KIB);
        while (count) drop(blocks[--count]);
    }
    return peak();
}

/* Both measurements run in children, so that they start from the same heap. */
static int measure(int blocked) {
    pid_t child = fork();
    if (child) return reap(child);
    char *at = (char *)(((uintptr_t)sbrk(0) + 4 * WALL) & -WALL);
    if (blocked) {
        CHECK(mmap(at, WALL, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == at);
        memset(at, 0xa4, WALL);
    }
    size_t used = peak_of_work() / MIB;
    CHECK(!blocked || all_bytes(at, WALL, 0xa4));
    verify_heap();
    _exit(used < 255 ? used : 255);
}

int main(void) {
    churn(1, 100, KIB);
    int unblocked = measure(0), blocked = measure(1);
    CHECK(unblocked > 1 && unblocked < 255 && blocked > 1);
    return judge("peak", blocked * MIB, LIVE, (unblocked + 8) * MIB);
}

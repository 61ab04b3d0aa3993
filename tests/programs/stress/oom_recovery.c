/* Running out of address space (256 MiB) gives NULL and harms nothing. Once all is freed, 60% of
   the limit can be had again at any other block size, or as a single block. */
#include "stress.h"

#define LIMIT (256 * MIB)

static size_t exhaust(size_t size) {
    void *kept = make(1000), **chain = NULL, **block;
    size_t got = 0;
    for (; got < LIMIT && (block = malloc(size)); got += size) {
        *block = chain;
        chain = block;
    }
    void *grown = realloc(kept, LIMIT);
    CHECK(grown == NULL);
    if (!grown) drop(kept);
    for (; chain; chain = block) {
        block = *chain;
        free(chain);
    }
    return got;
}

int main(int argc, char **argv) {
    static const size_t sizes[] = {120, 100000, 3000, 4 * MIB, 248, LIMIT / 8 * 5};
    if (argc < 2 || strcmp(argv[1], "limited") != 0) return rerun(RLIMIT_AS, LIMIT, "limited") != 0;
    size_t worst = 100, worst_size = 0;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        say("trying: blocks of %zu bytes", sizes[i]);
        size_t share = exhaust(sizes[i]) * 100 / LIMIT;
        if (share < worst) worst = share, worst_size = sizes[i];
    }
    verify_heap();
    say("worst round %zu%% of the limit, at size %zu (bound 60%%)", worst, worst_size);
    return worst < 60;
}

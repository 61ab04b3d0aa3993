// Allocates, resizes and frees at random. With "measure", it prints the most that it has had in use,
// and the most that the heap has had below top.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PLACES = 500, ROUNDS = 10000 };

static unsigned next(void) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return state >> 33;
}

int main(int count, char **words) {
    static void *blocks[PLACES];
    static size_t sizes[PLACES];
    size_t in_use = 0, peak = 0, extent = 0;
    int measures = count > 1 && strcmp(words[1], "measure") == 0;
    for (int round = 0; round < ROUNDS; round++) {
        unsigned place = next() % PLACES, choice = next() % 8;
        size_t size = 1 + next() % (16 << next() % 10);
        if (!blocks[place]) {
            blocks[place] = choice ? malloc(size) : memalign(256, size);
        } else if (choice == 0) {
            blocks[place] = realloc(blocks[place], size);
        } else {
            free(blocks[place]);
            blocks[place] = NULL, size = 0;
        }
        in_use += size - sizes[place];
        sizes[place] = size;
        if (measures) {
            struct mallinfo2 heap = mallinfo2();
            size_t below_top = heap.arena + heap.hblkhd - heap.keepcost;
            peak = in_use > peak ? in_use : peak;
            extent = below_top > extent ? below_top : extent;
        }
    }
    if (measures) printf("%zu %zu", peak, extent);
}

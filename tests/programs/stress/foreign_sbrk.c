/* Memory that the program takes with sbrk between allocations, at odd sizes, is never handed
   out, cleared or trimmed away, and later blocks stay aligned. */
#include "stress.h"

enum { ROUNDS = 100, BLOCKS = 200, TAKEN = 12345 };

int main(void) {
    char *taken[ROUNDS];
    void *blocks[BLOCKS];
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BLOCKS; i++) {
            if (i == round) {
                CHECK((taken[round] = sbrk(TAKEN)) != (void *)-1);
                memset(taken[round], 0xa4, TAKEN);
            }
            blocks[i] = make(any_size(&seed, 16, 64 * KIB));
            CHECK((uintptr_t)blocks[i] % 16 == 0);
        }
        for (int i = 0; i < BLOCKS; i++)
            if (i != BLOCKS / 2) drop(blocks[i]);
        if (round % 2) malloc_trim(0);
        CHECK((char *)sbrk(0) >= taken[round] + TAKEN);
        for (int i = 0; i <= round; i++) CHECK(all_bytes(taken[i], TAKEN, 0xa4));
    }
    verify_heap();
    say("%d foreign regions intact", ROUNDS);
}

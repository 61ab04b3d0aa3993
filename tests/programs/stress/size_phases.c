/* Each phase fills 64 MiB with blocks of its own size, and leaves one for every 256 KiB behind.
   What one phase freed serves the next: the peak stays within 1.5 phases. */
#include "stress.h"

#define PHASE (64 * MIB)
#define SURVIVOR_EVERY (256 * KIB)

int main(void) {
    static const size_t sizes[] = {96, 1000, 200, 5000, 64, 20000, 400, 2500};
    void **blocks = table(PHASE / 64);
    size_t survivors = 0;
    baseline();
    for (size_t phase = 0; phase < COUNT(sizes); phase++) {
        size_t size = sizes[phase], count = PHASE / size;
        for (size_t i = 0; i < count; i++) blocks[i] = make(size);
        for (size_t i = 0; i < count; i++) {
            if (i % (SURVIVOR_EVERY / size)) drop(blocks[i]);
            else survivors += size;
        }
    }
    return judge("peak", peak(), PHASE + survivors, PHASE * 3 / 2);
}

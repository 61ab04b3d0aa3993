/* Two buffers grown in turn to 64 MiB in 1 KiB steps keep their contents, and peak within twice
   their size. */
#include "stress.h"

#define FINAL (64 * MIB)
#define STEP KIB

int main(void) {
    char *buffer[2] = {NULL, NULL};
    baseline();
    for (size_t size = 0; size < FINAL; size += STEP) {
        for (int i = 0; i < 2; i++) {
            CHECK((buffer[i] = realloc(buffer[i], size + STEP)) != NULL);
            memset(buffer[i] + size, size / STEP % 251 + i, STEP);
        }
    }
    for (size_t at = 0; at < FINAL; at += STEP)
        for (int i = 0; i < 2; i++) CHECK(all_bytes(buffer[i] + at, STEP, at / STEP % 251 + i));
    return judge("peak", peak(), 2 * FINAL, 4 * FINAL);
}

/* Built twice, with another NAME and FRAME: the same addresses then unwind by different rules. */
#include <stdlib.h>

__attribute__((noipa)) void *NAME(size_t size) {
    volatile char frame[FRAME];
    frame[0] = 0;
    return (char *)malloc(size) + frame[0];
}

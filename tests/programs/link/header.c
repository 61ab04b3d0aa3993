/* Uses all that the header declares. Compiled as C and as C++. */
#include <clearheap.h>
#include <malloc.h>
#include <stdio.h>

int main(void) {
    void *volatile small = malloc(100000);
    void *volatile aligned = memalign(64, 6400);
    size_t before = mallinfo2().uordblks;
    free_sized(small, 100000);
    free_aligned_sized(aligned, 64, 6400);
    printf("%s %d.%d.%d\n", CLEARHEAP_VERSION, CLEARHEAP_VERSION_MAJOR, CLEARHEAP_VERSION_MINOR,
           CLEARHEAP_VERSION_PATCH);
    return before - mallinfo2().uordblks >= 100000 ? 0 : 1;
}

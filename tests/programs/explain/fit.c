// Three holes, of which each policy takes another.
#include <stdlib.h>

int main(void) {
    size_t sizes[] = {200, 500, 120};
    char *holes[3];
    for (int i = 0; i < 3; i++) {
        holes[i] = malloc(sizes[i]);
        if (!malloc(8)) return 1;
    }
    for (int i = 0; i < 3; i++) free(holes[i]);
    return !malloc(100);
}

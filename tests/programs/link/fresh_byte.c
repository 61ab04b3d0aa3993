/* Prints a byte of a new block, which only clearheap fills as CLEARHEAP_PERTURB says. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    volatile unsigned char *block = malloc(100);
    printf("%x\n", block[50]);
    free((void *)block);
    return 0;
}

/* Prints its arguments and its environment, and loses a block. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv, char **variables) {
    for (int i = 1; i < argc; i++) printf("%s ", argv[i]);
    while (*variables) printf("%s\n", *variables++);
    return malloc(5) == NULL;
}

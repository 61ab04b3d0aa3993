/* A C program's plugin that has its own operator new gets that one, and not the allocator's. */
#include "stress.h"
#include <dlfcn.h>

#ifdef PLUGIN

static char pool[64];

void *operator_new(size_t n) __asm__("_Znwm");
void *operator_new(size_t n) { return n <= sizeof pool ? pool : NULL; }

int gets_its_own(void) { return operator_new(16) == pool; }

#else

int main(int argc, char **argv) {
    CHECK(argc == 2);
    void *library = dlopen(argv[1], RTLD_NOW);
    CHECK(library != NULL);
    int (*gets_its_own)(void) = dlsym(library, "gets_its_own");
    CHECK(gets_its_own());
    say("the plugin keeps its operator");
}

#endif

/* A plugin opened with RTLD_DEEPBIND looks for malloc in its own libc before it looks in the
   program. It can still resize and free the host's blocks, and the host can do so with its. */
#include "stress.h"
#include <dlfcn.h>

struct side {
    void *(*make)(size_t);
    void *(*copy)(const char *);
    void *(*resize)(void *, size_t);
    size_t (*drop)(void *);
};

/* The block comes from libc's own call of malloc. */
static void *copy(const char *text) { return strdup(text); }

static void *resize(void *p, size_t n) {
    CHECK(malloc_usable_size(p) >= 16);
    return stamp(realloc(p, n), n);
}

#ifdef PLUGIN

const struct side plugin = {make, copy, resize, drop};

#else

static void hand_over(const struct side *from, const struct side *to) {
    uint64_t seed = 1;
    for (int i = 0; i < 3000; i++) {
        size_t n = any_size(&seed, 16, i % 10 ? 256 : MIB);
        CHECK(to->drop(from->make(n)) == n);
        CHECK(from->drop(to->resize(from->make(n), 2 * n)) == 2 * n);
        CHECK(to->drop(to->resize(from->copy("at least sixteen bytes"), n)) == n);
    }
}

int main(int argc, char **argv) {
    static const struct side host = {make, copy, resize, drop};
    CHECK(argc == 2);
    /* $ORIGIN is the folder of whoever called dlopen, so a wrapper must not seem to be that. */
    char path[4096] = "$ORIGIN", *program = realpath(argv[0], NULL);
    for (char *at = program + 1; (at = strchr(at, '/')); at++) strcat(path, "/..");
    strcat(path, realpath(argv[1], NULL));
    void *library = dlopen(path, RTLD_LAZY | RTLD_DEEPBIND);
    CHECK(library != NULL);
    const struct side *plugin = dlsym(library, "plugin");
    say("trying: the plugin frees the host's blocks");
    hand_over(&host, plugin);
    say("trying: the host frees the plugin's blocks");
    hand_over(plugin, &host);
    verify_heap();
    say("blocks cross both ways");
}

#endif

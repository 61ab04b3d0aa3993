// A plugin with thread-local data and an allocating constructor is loaded, used from an old
// thread and a new one, and unloaded, 2000 times. After the first 200, memory grows by at most
// 1 MiB.
#include "stress.h"

#ifdef PLUGIN

static __thread char scratch[20000];

static struct Resource {
    void *block = make(30000);
    int *numbers = new int[500]();
    ~Resource() {
        drop(block);
        delete[] numbers;
    }
} resource;

// Returns a block that outlives the plugin.
extern "C" void *use(void *) {
    CHECK(all_bytes(scratch, sizeof scratch, 0) && resource.numbers[499] == 0);
    memset(scratch, 1, sizeof scratch);
    churn(1, 20, 4 * KIB);
    return make(700);
}

#else
#include <dlfcn.h>

static void reload(const char *path, int times) {
    while (times--) {
        void *plugin = dlopen(path, RTLD_NOW), *theirs;
        CHECK(plugin != nullptr);
        auto use = (void *(*)(void *))dlsym(plugin, "use");
        void *ours = use(nullptr);
        CHECK(pthread_join(spawn(use, 0), &theirs) == 0);
        CHECK(dlclose(plugin) == 0 && dlopen(path, RTLD_NOW | RTLD_NOLOAD) == nullptr);
        CHECK(drop(ours) == 700 && drop(theirs) == 700);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    reload(argv[1], 200);
    baseline();
    reload(argv[1], 1800);
    return judge("rss grew", rss(), 0, MIB);
}

#endif

/* Loads global.rs as a plugin, uses it on a thread that is older than it, and outlives it. */
#include "../common/process.h"
#include <dlfcn.h>

static pthread_barrier_t turn;
static unsigned char (*fresh_byte)(void);

static void *older_thread(void *unused) {
    pthread_barrier_wait(&turn);
    fresh_byte();
    pthread_barrier_wait(&turn);
    /* It exits once the code of its tcache's destructor is gone. */
    pthread_barrier_wait(&turn);
    return unused;
}

static void *load(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) fprintf(stderr, "%s\n", dlerror());
    CHECK(plugin != NULL);
    fresh_byte = dlsym(plugin, "fresh_byte");
    return plugin;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && pthread_barrier_init(&turn, NULL, 2) == 0);
    /* More often than a process has pthread keys. */
    for (int round = 0; round < 1100; round++) {
        pthread_t thread = spawn(older_thread, 0);
        void *plugin = load(argv[1]);
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        CHECK(dlclose(plugin) == 0 && dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
        pthread_barrier_wait(&turn);
        join(thread);
    }
    pthread_key_t key;
    CHECK(pthread_key_create(&key, NULL) == 0);
    /* The fork handlers have gone with it. */
    pid_t child = fork();
    if (child == 0) _exit(0);
    CHECK(reap(child) == 0);

    ((void (*)(void))dlsym(load(argv[1]), "contract"))();
    printf("%x\n", fresh_byte());
    return 0;
}

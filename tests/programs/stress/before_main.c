/* Allocation works before any constructor (with the first 40 thread keys already taken), inside
   the loader, in exit handlers, and in a thread that keeps running through exit. */
#include "stress.h"
#include <dlfcn.h>

static void *earliest, *constructed;
static int handlers_run;

static void *work(void *forever) {
    do churn(1, 200, 256 * KIB);
    while (forever);
    return NULL;
}

static void before_constructors(void) {
    alarm(5);
    pthread_key_t key;
    for (int i = 0; i < 40; i++) CHECK(pthread_key_create(&key, NULL) == 0);
    say("trying: before constructors");
    earliest = make(1000);
    work(NULL);
}
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = before_constructors;

static void exit_handler(void) { churn(++handlers_run, 20, 256 * KIB); }

__attribute__((constructor)) static void construct(void) {
    say("trying: in a constructor");
    constructed = make(MIB);
    CHECK(dlopen("libm.so.6", RTLD_NOW) != NULL);
    CHECK(dlsym(RTLD_DEFAULT, "no_such_symbol") == NULL && dlerror() != NULL);
    for (int i = 0; i < 100; i++) CHECK(atexit(exit_handler) == 0);
    join(spawn(work, 0));
}

__attribute__((destructor)) static void destruct(void) {
    work(NULL);
    CHECK(drop(earliest) == 1000 && drop(constructed) == MIB && handlers_run == 100);
    say("sound from first hook to last, %d exit handlers", handlers_run);
}

int main(void) {
    verify_heap();
    say("trying: during exit");
    spawn(work, 1);
}

/* A program may wrap mmap, munmap, madvise and open with code that allocates, as tracers and
   sandboxes do; the allocator must not deadlock or recurse through such wrappers. */
#include "stress.h"
#include <sys/syscall.h>

static int wrapped;

static void record(const char *name) {
    static __thread int inside;
    if (inside) return;
    inside = 1;
    if (__atomic_fetch_add(&wrapped, 1, __ATOMIC_RELAXED) == 0) alarm(3);
    say("trying: allocation inside %s", name);
    drop(make(100));
    drop(make(40000));
    inside = 0;
}

void *mmap(void *at, size_t n, int prot, int flags, int fd, off_t offset) {
    record("mmap");
    return (void *)syscall(SYS_mmap, at, n, prot, flags, fd, offset);
}

int munmap(void *at, size_t n) {
    record("munmap");
    return syscall(SYS_munmap, at, n);
}

int madvise(void *at, size_t n, int advice) {
    record("madvise");
    return syscall(SYS_madvise, at, n, advice);
}

int open(const char *path, int flags, ...) {
    va_list args;
    va_start(args, flags);
    int mode = flags & O_CREAT ? va_arg(args, int) : 0;
    va_end(args);
    record("open");
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static void *work(void *arg) {
    churn((uintptr_t)arg, 300, 16 * MIB);
    return NULL;
}

int main(void) {
    CHECK(munmap(table(512), 4096) == 0 && wrapped >= 2);
    work(NULL);
    join(spawn(work, 1));
    verify_heap();
    say("sound, %d calls wrapped", wrapped);
}

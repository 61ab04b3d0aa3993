/* A malloc to preload behind the probe. For each allocation it has libgcc unwind the stack, and adds
   a hash of it to the file `stacks`: a count, and then the hashes. The test has made the file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

struct stack {
    size_t depth;
    uint64_t addresses[512];
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    struct stack *stack = argument;
    int was_interrupted;
    uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
    if (address == 0 || stack->depth == 512) return _URC_END_OF_STACK;
    address -= !was_interrupted;

    struct dl_find_object object;
    if (_dl_find_object((void *)address, &object) == 0) {
        const char *name = object.dlfo_link_map->l_name;
        if (stack->depth == 0 && (strstr(name, "/oracle") || strstr(name, "/libclearheap_probe")))
            return _URC_NO_REASON;
        address -= object.dlfo_link_map->l_addr;
    }
    stack->addresses[stack->depth++] = address;
    return _URC_NO_REASON;
}

static void *noted(void *block, uint64_t size) {
    static uint64_t *file;
    /* The command has this library preloaded too. */
    if (!block || strcmp(program_invocation_short_name, "clearheap") == 0) return block;
    if (!file) {
        int descriptor = open("stacks", O_RDWR);
        size_t length = lseek(descriptor, 0, SEEK_END);
        file = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
        close(descriptor);
    }
    struct stack stack;
    stack.depth = 0;
    _Unwind_Backtrace(add_frame, &stack);

    uint64_t hash = 0;
    while (stack.depth > 0) hash = (hash + stack.addresses[--stack.depth]) * 0x9e3779b97f4a7c15;
    file[__atomic_add_fetch(file, 1, __ATOMIC_RELAXED)] = hash + size;
    return block;
}

void *malloc(size_t size) { return noted(__libc_malloc(size), size); }
void *calloc(size_t count, size_t size) { return noted(__libc_calloc(count, size), count * size); }
void *realloc(void *old, size_t size) { return noted(__libc_realloc(old, size), size); }

int posix_memalign(void **block, size_t align, size_t size) {
    *block = noted(__libc_memalign(align, size), size);
    return *block ? 0 : ENOMEM;
}

/* `operator new`, which like jemalloc's and tcmalloc's does not go through `malloc`. */
void *_Znwm(size_t size) { return noted(__libc_malloc(size), size); }

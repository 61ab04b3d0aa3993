/* Preloaded into each measured process, just before the allocator. At exit it appends a line to
   the file $WITNESS_REPORT: the peak RSS in KiB, then the library whose malloc the process used.

   The peak is read here because the ru_maxrss that a parent gets from wait4 survives exec, and so
   is never below what the parent itself had resident. */
#define _GNU_SOURCE
#include "bench.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

static unsigned long peak_rss_kib(void) {
    char status[4096] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(read(file, status, sizeof status - 1) > 0);
    close(file);
    const char *field = strstr(status, "VmHWM:");
    CHECK(field != NULL);
    return strtoul(field + strlen("VmHWM:"), NULL, 10);
}

static const char *owner_of_malloc(void) {
    Dl_info info;
    const ElfW(Sym) *symbol;
    CHECK(dladdr1(dlsym(RTLD_DEFAULT, "malloc"), &info, (void **)&symbol, RTLD_DL_SYMENT));
    /* A position-dependent program that takes malloc's address has a stub of that name, which
       jumps to the first real definition. */
    if (symbol && symbol->st_shndx == SHN_UNDEF) CHECK(dladdr(dlsym(RTLD_NEXT, "malloc"), &info));
    return info.dli_fname;
}

__attribute__((destructor)) static void report(void) {
    unsigned long peak = peak_rss_kib();
    int file = open(getenv("WITNESS_REPORT"), O_WRONLY | O_APPEND);
    CHECK(dprintf(file, "%lu %s\n", peak, owner_of_malloc()) > 0);
    close(file);
}

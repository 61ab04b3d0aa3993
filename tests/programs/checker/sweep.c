/* Every width of access at every offset near blocks of many sizes, and libc's routines at their
   limits. Good accesses come from one line and bad ones from another, and the bad are counted. */
#include "expect.h"
#include <wchar.h>

#define ACCESS(name, code)                                                           \
    static void name(char *p) {                                                      \
        __asm__ volatile(code : "+D"(p) : : "rax", "rcx", "rsi", "r11", "xmm0", "xmm1", "xmm2", "memory", "cc"); \
    }
#define BOTH(bytes, move, register)                       \
    ACCESS(read##bytes, move " (%0), %%" register)        \
    ACCESS(write##bytes, move " %%" register ", (%0)")

BOTH(1, "mov", "al") BOTH(2, "mov", "ax") BOTH(4, "mov", "eax") BOTH(8, "mov", "rax")
BOTH(16, "movups", "xmm0") BOTH(32, "vmovups", "ymm0") BOTH(64, "vmovups", "zmm0")
ACCESS(read10, "fldt (%0); fstp %%st(0)")
ACCESS(add4, "addl $1, (%0)")
ACCESS(indexed, "mov $3, %%r11d; mov %%rax, -24(%0, %%r11, 8)")
ACCESS(displaced, "sub $40, %0; mov %%rax, 40(%0)")
ACCESS(live_flags, "mov %0, %%rsi; stc; lea 0(%%rsi), %0; mov %%eax, (%0); jc 1f; ud2; 1:")
ACCESS(repeated, "mov $5, %%ecx; rep stosl")
ACCESS(single_string, "stosq")
ACCESS(masked, "vpcmpeqd %%xmm1, %%xmm1, %%xmm1; vmaskmovps %%ymm0, %%ymm1, (%0)")
ACCESS(k_masked, "mov $0x70, %%eax; kmovq %%rax, %%k1; vmovdqu8 -4(%0), %%zmm0%{%%k1%}%{z%}")
ACCESS(compressed, "mov $0x8101, %%eax; kmovw %%eax, %%k1; vcompressps %%zmm0, (%0)%{%%k1%}")
ACCESS(broadcast, "vaddps (%0)%{1to16%}, %%zmm0, %%zmm0")
ACCESS(gathered, "vpcmpeqd %%xmm1, %%xmm1, %%xmm1; vmovdqa %%xmm1, %%xmm2; vpgatherdd %%ymm1, 4(%0, %%ymm2, 4), %%ymm0"
                 "; vzeroupper")

enum { EXACT, OVERHANGS };

static void sweep(void (*access)(char *), long width, int rule) {
    long counts[3] = {0};
    int line = 0;
    for (long size = 0; size < 300000; size += size < 34 ? 1 : 3 * size + 5) {
        for (int is_freed = 0; is_freed < 2; is_freed++) {
            char *p = is_freed ? freed(size) : block(size);
            for (long at = -16; at + width <= size + 16; at = at == 40 && size > 150 ? size - 80 : at + 1) {
                int overhangs = rule == OVERHANGS && (uintptr_t)(p + at) % width == 0 && at < size && at + width > 0;
                if (!is_freed && ((at >= 0 && at + width <= size) || overhangs)) {
                    access(p + at);
                } else {
                    line = __LINE__; access(p + at);
                    counts[is_freed ? 0 : at < 0 ? 1 : 2]++;
                }
                hide(p);
            }
            if (!is_freed) free(p);
        }
    }
    EXPECT("use-after-free", line, counts[0]);
    EXPECT("heap-underflow", line, counts[1]);
    EXPECT("heap-overflow", line, counts[2]);
}

#define SWEEP(access, width, rule, feature) \
    CASE(access) { if (__builtin_cpu_supports(feature)) sweep(access, width, rule); }

SWEEP(read1, 1, EXACT, "sse2") SWEEP(write1, 1, EXACT, "sse2")
SWEEP(read2, 2, EXACT, "sse2") SWEEP(write2, 2, EXACT, "sse2")
SWEEP(read4, 4, OVERHANGS, "sse2") SWEEP(write4, 4, EXACT, "sse2")
SWEEP(read8, 8, OVERHANGS, "sse2") SWEEP(write8, 8, EXACT, "sse2")
SWEEP(read16, 16, OVERHANGS, "sse2") SWEEP(write16, 16, EXACT, "sse2")
SWEEP(read32, 32, OVERHANGS, "avx") SWEEP(write32, 32, EXACT, "avx")
SWEEP(read64, 64, OVERHANGS, "avx512f") SWEEP(write64, 64, EXACT, "avx512f")
SWEEP(read10, 10, EXACT, "sse2")
SWEEP(add4, 4, EXACT, "sse2")
SWEEP(indexed, 8, EXACT, "sse2")
SWEEP(displaced, 8, EXACT, "sse2")
SWEEP(live_flags, 4, EXACT, "sse2")
SWEEP(repeated, 20, EXACT, "sse2")
SWEEP(single_string, 8, EXACT, "sse2")
SWEEP(masked, 16, EXACT, "avx")
SWEEP(k_masked, 3, EXACT, "avx512bw")
SWEEP(compressed, 12, EXACT, "avx512f")
SWEEP(broadcast, 4, OVERHANGS, "avx512f")
SWEEP(gathered, 4, EXACT, "avx2")

/* One check serves the fields of a structure, and must blame the right one. */
CASE(fields) {
    char *p = block(20);
    __asm__ volatile("movq $0, (%0); movl $0, 16(%0); movq $0, 8(%0)" : : "r"(p) : "memory");
    __asm__ volatile("movq $0, (%0)" : : "r"(p) : "memory");
    OVER(__asm__ volatile("movq $0, (%0); movb $0, 20(%0)" : : "r"(p) : "memory"));
    /* The first load only overhangs. */
    OVER(__asm__ volatile("movdqa 16(%0), %%xmm0; movdqu 15(%0), %%xmm0" : : "r"(p) : "xmm0"));
    free(p);
}

/* A test builds on an earlier one of the same register, which may be misaligned or have failed. */
CASE(anchors) {
#define AFTER(p, code) __asm__ volatile("mov (%0), %%rax; test %0, %0; jz 1f;" code "; 1:" : : "r"(p) : "rax", "memory", "cc")
    char *start = block(104), *table;
    for (int shift = 0; shift < 9; shift++) {
        char *p = start + shift, *q = block(90 + shift);
        AFTER(q + shift, "movb $0, 89(%0); movl $0, 86(%0); movups %%xmm0, 74(%0)");
        OVER(AFTER(q + shift, "movb $0, 90(%0)"));
        OVER(AFTER(q + shift, "movl $0, 87(%0)"));
        OVER(AFTER(q + shift, "movups %%xmm0, 75(%0)"));
        if (shift < 8) UNDER(AFTER(p, "movb $0, -8(%0)"));
        OVER(AFTER(p, "add $104, %0; movb $0, (%0); sub $104, %0"));
        free(q);
        EXPECT("use-after-free", __LINE__, 2); AFTER(q + shift, "movb $0, 40(%0)");
    }
    /* A register that has held a global's address is checked again once it may not. */
    OVER(__asm__ volatile("lea 1f(%%rip), %0; mov (%0), %%al; mov %1, %0; 1: movb $0, 104(%0)"
                          : "=&r"(table) : "r"(start) : "rax", "memory"));
    OVER(__asm__ volatile("lea 1f(%%rip), %0; 1: mov (%0), %%al; cmp %0, %1; mov %1, %0; jne 1b"
                          : "=&r"(table) : "r"(start + 104) : "rax", "memory", "cc"));
    free(start);
}

/* The call is good with `n` of 0, and goes one character too far with 1. */
#define LIMIT(...) do { n = 0; reset(); hide((void *)(uintptr_t)(__VA_ARGS__)); \
                        n = 1; reset(); OVER(hide((void *)(uintptr_t)(__VA_ARGS__))); } while (0)

static size_t size, n;
static char *text, *room, other[400], spare[800];
static wchar_t *wide, other_wide[400];

/* The strings fill their blocks, and with `n` of 1 have their terminators just outside. */
static void reset(void) {
    memset(text, 'a', size), memset(other, 'a', size), wmemset(wide, 'a', size), wmemset(other_wide, 'a', size);
    text[size - 1] = other[size - 1] = wide[size - 1] = other_wide[size - 1] = n ? 'a' : 0;
    other[size] = other_wide[size] = room[0] = spare[0] = 0;
}

CASE(string_routines) {
    for (size = 1; size < 300; size += size < 70 ? 1 : 37) {
        text = block(size), room = block(size), wide = (wchar_t *)block(4 * size);
        LIMIT(memcpy(spare, text, size + n));
        LIMIT(memmove(room, other, size + n));
        LIMIT(memset(room, 0, size + n));
        LIMIT(memcmp(text, other, size + n));
        LIMIT(memchr(text, 'b', size + n));
        LIMIT(memrchr(text, 'b', size + n));
        LIMIT(strlen(text));
        LIMIT(strnlen(text, 999));
        LIMIT(strchr(text, 'b'));
        LIMIT(strrchr(text, 'a'));
        LIMIT(strspn(text, "ab"));
        LIMIT(strpbrk(text, "bc"));
        LIMIT(strstr(text, "ab"));
        LIMIT(strcmp(text, other));
        LIMIT(strncmp(other, text, 999));
        LIMIT(strcasecmp(text, other));
        LIMIT(strcpy(room, other));
        LIMIT(stpcpy(spare, text));
        LIMIT(strncpy(room, "", size + n));
        LIMIT(strcat(room, other));
        LIMIT(strncat(room, other, 399));
        LIMIT(wcslen(wide));
        LIMIT(wcschr(wide, 'b'));
        LIMIT(wcscmp(wide, other_wide));
        LIMIT(wcscpy(wide, other_wide));
        LIMIT(wmemset(wide, 0, size + n));
        free(text), free(room), free(wide);
    }
}

/* A comparison ends at the first difference, wherever that lies in a vector or a page. */
CASE(comparisons) {
    char *pages = mmap(NULL, 3 * page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *end = pages + 2 * page_size();
    CHECK(mprotect(end, page_size(), PROT_NONE) == 0);
    for (size = 1; size < 6000; size += size < 40 ? 1 : 701) {
        char *copy = memset(end - size - 1, 'a', size + 1);
        text = memset(block(size), 'a', size);
        text[size - 1] = 'b';
        CHECK(memcmp(text, copy, size + 1) > 0 && strcmp(copy, text) < 0);
        text[size - 1] = 'a';
        OVER(CHECK(memcmp(text, copy, size + 1) != 0));
        OVER(CHECK(strcmp(copy, text) != 0));
        free(text);
    }
}

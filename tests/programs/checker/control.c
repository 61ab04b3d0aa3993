/* Every way in which control can move, each followed by a fault that must still be seen. */
#include "expect.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>

CASE(one_stale_read_among_a_million) {
    static char *all[1000000];
    for (size_t i = 0; i < COUNT(all); i++) all[i] = block(4);
    free(hide(all[500000]));
    char *volatile other = block(4);
    STALE(PEEK(all[500000]));
    free(other);
}

CASE(moved_by_realloc) {
    char *p = block(10), *q = realloc(hide(p), 11);
    STALE(PEEK(p));
    free(q);
}

CASE(huge_block) {
    char *p = freed(1024 * MIB);
    STALE(PEEK(p + 1000 * MIB));
    DIES_OF(SIGSEGV);
    STALE(PEEK(p + 500 * MIB));
}

static long peak_kib(void) {
    char status[4096] = {0};
    CHECK(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
    return atol(strstr(status, "VmHWM:") + strlen("VmHWM:"));
}

/* Old freed blocks hand their pages on. They stay forbidden, and no other block notices. */
CASE(pages_leave_the_quarantine) {
    static char zeros[40000], *kept[100];
    const long before = peak_kib();
    const size_t sizes[] = {400, 3000, sizeof zeros}, round = 400 + 3000 + sizeof zeros;
    char *stale = NULL, *young = NULL;
    for (size_t i = 0; i < 5000; i++) {
        for (size_t which = 0; which < COUNT(sizes); which++) {
            char *p = block(sizes[which]);
            CHECK(memcmp(p, zeros, sizes[which]) == 0);
            memset(p, 1 + i / 1000, sizes[which]);
            if (i % 1000 == 0) kept[i / 1000 * COUNT(sizes) + which] = p;
            else free(hide(p));
            if (i == 5001 - 63 * MIB / round) stale = p;
            if (i == 5001 - 3 * MIB / round) young = p;
        }
    }
    CHECK(peak_kib() - before < 40 * KIB);
    STALE(PEEK(stale));
    STALE(CHECK(*(volatile char *)young == 5));
    for (size_t i = 0; kept[i]; i++) {
        for (size_t at = 0; at < sizes[i % COUNT(sizes)]; at++) CHECK(kept[i][at] == 1 + i / COUNT(sizes));
        free(kept[i]);
    }
}

CASE(system_calls) {
    char *p = block(10);
    int zero = open("/dev/zero", O_RDWR);
    CHECK(read(zero, p, 10) == 10 && write(zero, p, 10) == 10);
    OVER(CHECK(read(zero, hide(p), 11) == 11));
    STALE(CHECK(write(zero, freed(10), 10) == 10));
    OVER(CHECK(writev(zero, (struct iovec[]){{p, 10}, {p, 11}}, 2) == 21));
    OVER(CHECK(access(memset(p, 'x', 10), F_OK) == -1));
    free(p);
}

static void *read_stale(void *p) {
    STALE(PEEK(p));
    return NULL;
}

CASE(threads) {
    for (int i = 0; i < 20; i++) in_thread(read_stale, freed(8));
}

static sigjmp_buf back;

static void read_in_handler(int signal) { read_stale(freed(signal)); }
static void jump_back(int signal) { siglongjmp(back, signal); }

CASE(handler) {
    signal(SIGUSR1, read_in_handler);
    raise(SIGUSR1);
    STALE(PEEK(freed(8)));
}

CASE(jump_out_of_a_fault) {
    signal(SIGSEGV, jump_back);
    for (uintptr_t wild = 8; wild; wild <<= 4) {
        if (wild >> 20 && !(wild >> 32)) continue;
        if (!sigsetjmp(back, 1)) PEEK((void *)wild), CHECK(!"reached");
    }
    STALE(PEEK(freed(8)));
}

static void unprotect(int signal, siginfo_t *info, void *context) {
    CHECK(mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE) == 0);
}

CASE(return_from_a_fault) {
    char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL);
    POKE(page);
    CHECK(*page == 1);
    STALE(PEEK(freed(8)));
}

extern char trap[], after_trap[];

static void skip_trap(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(registers[REG_RIP] == (greg_t)trap && info->si_addr == trap && registers[REG_R11] == 5);
    registers[REG_RIP] = (greg_t)after_trap;
    registers[REG_R11] = 6;
}

CASE(handler_that_moves_the_thread) {
    char *p = freed(8);
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip_trap, .sa_flags = SA_SIGINFO}, NULL);
    register long r11 __asm__("r11") = 5;
    __asm__ volatile("trap: ud2; after_trap:" : "+r"(r11));
    CHECK(r11 == 6);
    STALE(PEEK(p));
}

static ucontext_t outer, inner;

static void coroutine(void) {
    for (;;) read_stale(freed(8)), swapcontext(&inner, &outer);
}

CASE(coroutines) {
    getcontext(&inner);
    char *stack = block(64 * KIB);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 64 * KIB};
    makecontext(&inner, coroutine, 0);
    for (int i = 0; i < 3; i++) swapcontext(&outer, &inner);
    STALE(PEEK(freed(8)));
    free(stack);
}

/* Three call sites take turns, so a return seldom finds its own where it was left. */
static long descend(long depth) {
    volatile char frame[40] = {depth};
    long (*volatile again)(long) = descend;
    if (depth == 0) return (long)read_stale(freed(8));
    if (depth % 3 == 0) return again(depth - 1) + 1;
    return depth % 3 == 1 ? again(depth - 1) ^ frame[0] : again(depth - 1) * 3 % 1001;
}

CASE(deep_recursion) {
    long expected = 0;
    for (long depth = 1; depth <= 5000; depth++)
        expected = depth % 3 == 0 ? expected + 1 : depth % 3 == 1 ? expected ^ (char)depth : expected * 3 % 1001;
    CHECK(descend(5000) == expected);
}

extern char patched_number[];

static void patch_caller(void) {
    CHECK(mprotect((void *)((uintptr_t)patched_number & -page_size()), 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    patched_number[0] = 2;
}

int call_then_give_number(void (*)(void));
__asm__(".text; call_then_give_number: push %rax; call *%rdi; pop %rcx\n"
        ".byte 0xb8; patched_number: .long 1; ret");

CASE(return_into_patched_code) { CHECK(call_then_give_number(patch_caller) == 2); }

int (*hook)(void), call_hook(int), call_hook_too(int);
#define CALL_HOOK(name)                                                           \
    __asm__(".text;" #name ": .cfi_startproc; push %rax; .cfi_def_cfa_offset 16\n" \
            "test %edi, %edi; jz 1f; call *hook(%rip); 1: pop %rcx; ret; .cfi_endproc");
CALL_HOOK(call_hook) CALL_HOOK(call_hook_too)

static int one(void) { return 1; }
static int two(void) { return (long)read_stale(freed(8)) + 2; }

/* Both calls are translated while the word leads to `one`. Only the first is made before it changes. */
CASE(call_through_a_changing_word) {
    hook = one;
    call_hook_too(0);
    CHECK(call_hook(1) == 1);
    for (int i = 0; i < 4; i++) {
        hook = i % 2 ? one : two;
        CHECK(call_hook(1) == 2 - i % 2 && call_hook_too(1) == 2 - i % 2);
    }
}

CASE(children) {
    char *p = freed(8), *command[] = {"true", NULL};
    pid_t child = fork();
    if (child == 0) read_stale(p), _exit(0);
    CHECK(status_of(child) == 0);
    if ((child = vfork()) == 0) _exit(3);
    CHECK(WEXITSTATUS(status_of(child)) == 3);
    CHECK(posix_spawnp(&child, "true", NULL, NULL, command, environ) == 0 && status_of(child) == 0);
    CHECK(WEXITSTATUS(system("exit 4")) == 4);
    STALE(PEEK(p));
}

CASE(exec) { CHECK(execl("/proc/self/exe", "control", "handler", NULL) != -1); }

/* The two plugins come to the same address, with different code. */
CASE(plugins) {
    for (int round = 0; round < 6; round++) {
        void *plugin = dlopen(getenv(round % 2 ? "SECOND_PLUGIN" : "FIRST_PLUGIN"), RTLD_NOW);
        int (*read_and_add)(char *) = dlsym(plugin, "read_and_add");
        STALE(CHECK(read_and_add(freed(8)) == 1 + round % 2));
        dlclose(plugin);
    }
}

CASE(patched_libc) {
    char *page = (char *)((uintptr_t)dlsym(RTLD_DEFAULT, "abs") & -page_size()), *p = block(3);
    CHECK(mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    CHECK(strlen(strcpy(p, hide("ab"))) == 2);
    OVER(strcpy(p, hide("abc")));
    free(p);
}

/* mov al, [rdi]; mov eax, NUMBER; ret */
static void generate(char *code, int number) { memcpy(code, (char[]){0x8a, 0x07, 0xb8, number, 0, 0, 0, 0xc3}, 8); }

CASE(alignment_checks) {
    /* Turns them on, jumps to the next instruction, and turns them off. */
    const char toggle[] = "\x9c\x80\x74\x24\x02\x04\x9d\xeb\x00\x9c\x80\x74\x24\x02\x04\x9d\xc3";
    char *code = mmap(NULL, 1, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((void (*)(void))hide(memcpy(code, toggle, sizeof toggle)))();
    STALE(PEEK(freed(8)));
}

CASE(generated_code) {
    const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *p = freed(8), *q = block(8);
    for (int flips = 0; flips < 2; flips++) {
        char *code = mmap(NULL, 1, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int number = 1; number < 20; number++) {
            if (flips) mprotect(code, 1, PROT_READ | PROT_WRITE);
            generate(code, number);
            if (flips) mprotect(code, 1, PROT_READ | PROT_EXEC);
            CHECK(((int (*)(char *))hide(code))(q) == number);
            STALE(PEEK(p));
        }
        munmap(code, 1);
    }
    free(q);
}

/* The array takes the place of the frames that earlier calls have left. */
__attribute__((noinline)) static void crash_on_a_clean_stack(void) {
    volatile char zeros[512] = {0};
    *(volatile char *)NULL = zeros[0];
}

CASE(a_crash_finds_no_pointer_left_by_a_string_routine) {
    static char copy[100];
    DIES_OF(SIGSEGV);
    LOSE(memcpy(copy, calloc(1, 100), 100); crash_on_a_clean_stack());
}

/* The array lies over the frames that earlier calls have left. */
__attribute__((noinline)) static void exit_on_a_used_stack(void) {
    char unwritten[256];
    hide(unwritten);
    exit(0);
}

CASE(a_string_routine_leaves_no_pointer_on_the_stack) {
    static char copy[100];
    LOSE(memcpy(copy, calloc(1, 100), 100); exit_on_a_used_stack());
}

CASE(a_crash_finds_no_pointer_left_by_the_translator) {
    DIES_OF(SIGSEGV);
    /* The block is in a register when this code is translated. */
    LOSE(__asm__ volatile("xor %%eax, %%eax; movb $1, (%%rax)" : : "a"(malloc(100))));
}

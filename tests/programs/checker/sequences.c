/* Runs seeded random sequences of instructions, and prints a hash of the registers, flags and memory
   that each leaves. Translation must change none. A timer interrupts them meanwhile. */
#include "expect.h"

enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R11 = 11, DATA = 256, CODE = 8192 };

static uint64_t seed = 1;
static unsigned char *next, *near_data;
/* The register that points to the heap's data. */
static int base;

static unsigned below(unsigned limit) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 33) % limit;
}

#define EMIT(...) put((unsigned char[]){__VA_ARGS__}, sizeof((unsigned char[]){__VA_ARGS__}))
static void put(const void *bytes, size_t count) { next = mempcpy(next, bytes, count); }

/* Often r11, which the translator uses too. */
static int any_register(void) {
    int number = below(3) ? (int)below(16) : R11;
    return number == RSP || number == base ? any_register() : number;
}

/* An instruction whose other operand is a register, the heap's data, or data beside the code. */
static void operate(int is_wide, unsigned opcode, int reg) {
    int kind = below(3), rm = kind == 0 ? any_register() : kind == 1 ? base : 0;
    EMIT(0x40 | is_wide << 3 | reg >> 3 << 2 | rm >> 3);
    if (opcode > 0xff) EMIT(0x0f);
    EMIT(opcode & 0xff);
    reg = (reg & 7) << 3;
    if (kind == 0) EMIT(0xc0 | reg | (rm & 7));
    if (kind == 1) EMIT(0x44 | reg, 0x20 | (rm & 7), below(2) ? below(120) : 8 * below(15));
    if (kind == 2) EMIT(0x05 | reg), put(&(int32_t){near_data + below(120) - (next + 4)}, 4);
}

static void set_flags(void) { operate(1, 0x39, any_register()); }

/* Only code outside modules may pass flags through calls and returns. */
static int is_in_module;
static void drop_flags(void) { if (is_in_module) set_flags(); }

static void sequence(int length);

/* A branch whose 32-bit distance comes next, over some instructions. */
static void skip(int length) {
    unsigned char *after = next += 4;
    sequence(length);
    memcpy(after - 4, &(int32_t){next - after}, 4);
}

static void instruction(int length) {
    int reg = any_register(), is_wide = below(2), flag = below(16);
    /* add, adc, sbb, sub and cmp define all the flags. */
    int arithmetic = (int[]){0x00, 0x10, 0x18, 0x28, 0x38}[below(5)];
    unsigned char *start;
    switch (below(length > 2 ? 14 : 9)) {
    case 0: case 1: return operate(is_wide, arithmetic + below(4), reg);
    case 2: case 3: return operate(is_wide, 0x88 + below(4), reg);
    case 4: return operate(is_wide, 0x140 + flag, reg); /* cmov */
    case 5: return operate(0, 0x190 + flag, 0);         /* set */
    case 6: return operate(is_wide, 0xff, below(2));    /* inc and dec keep the carry */
    case 7: return operate(is_wide, 0x1c1, reg);        /* xadd */
    case 8: return EMIT(0x40 | reg >> 3, 0x50 | (reg & 7)), reg = any_register(), EMIT(0x40 | reg >> 3, 0x58 | (reg & 7));
    case 9: case 10: return EMIT(0x0f, 0x80 + flag), skip(length / 4);
    case 11: /* An indirect jump, which may carry flags; the register then loses the address. */
        EMIT(0x48 | reg >> 3 << 2, 0x8d, 0x05 | (reg & 7) << 3, 3, 0, 0, 0, 0x40 | reg >> 3, 0xff, 0xe0 | (reg & 7));
        return EMIT(0x40 | reg >> 3, 0xb8 | (reg & 7), 1, 2, 3, 4);
    case 12: /* A function, and a call to it. */
        EMIT(0xe9), start = next += 4;
        drop_flags(), sequence(length / 4), EMIT(0xc3);
        memcpy(start - 4, &(int32_t){next - start}, 4);
        EMIT(0xe8), put(&(int32_t){start - (next + 4)}, 4);
        return drop_flags();
    case 13: /* loop */
        if (base != RCX) EMIT(0xb9, 1 + below(9), 0, 0, 0, 0x49, 0x11, 0xca + (base == 10), 0xe2, 0xfb);
    }
}

static void sequence(int length) {
    for (int i = 0; i < length; i++) instruction(length);
}

__attribute__((used)) static uint64_t state[17];

/* Loads all registers from `state`, calls the code, and stores them and the flags. */
void enter(void *code);
__asm__("enter: .irp r, rbx, rbp, r12, r13, r14, r15, rdi; push %\\r; .endr\n"
        ".set n, 0; .irp r, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "mov state + 8 * n(%rip), %\\r; .set n, n + 1; .endr\n"
        "call *(%rsp); popq state + 128(%rip)\n"
        ".set n, 0; .irp r, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "mov %\\r, state + 8 * n(%rip); .set n, n + 1; .endr\n"
        ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");

static uint64_t hash(uint64_t sum, const void *bytes, size_t count) {
    while (count--) sum = (sum ^ ((const unsigned char *)bytes)[count]) * 0x100000001b3;
    return sum;
}

static void tick(int signal) { __asm__ volatile("mov $-1, %%r11; cmp (%0), %%r11" : : "r"(state) : "r11", "cc"); }

static unsigned char *map(int flags) {
    return mmap(NULL, CODE + DATA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void run(int protection, unsigned char *code) {
    signal(SIGALRM, tick);
    ualarm(50, 50);
    char *data = hide(calloc(1, 128));
    for (int round = 0; round < 1000; round++) {
        CHECK(mprotect(code, CODE, PROT_READ | PROT_WRITE | (protection & PROT_WRITE ? PROT_EXEC : 0)) == 0);
        next = code, near_data = code + CODE, base = -1;
        base = any_register();
        set_flags(), sequence(30);
        EMIT(0x9c, 0x8f, 0x44, 0x24, 0x08, 0xc3); /* pushf; pop [rsp + 8]; ret */
        CHECK(next < code + CODE && mprotect(code, CODE, protection) == 0);
        uint64_t sum = 0;
        for (int repeat = 0; repeat < 30; repeat++) {
            for (int i = 0; i < 16; i++) state[i] = below(4) ? seed : below(3);
            /* A misaligned address takes the exact test. */
            state[base] = (uintptr_t)data + (repeat % 2);
            enter(code);
            state[base] = state[RSP] = 0;
            sum = hash(hash(hash(sum, state, sizeof state), data, 128), near_data, 128);
        }
        say("%d %lx", round, sum);
        /* New memory, whose code the translator takes to be constant. */
        if (!(protection & PROT_WRITE)) mmap(code, CODE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    ualarm(0, 0);
    free(data);
}

CASE(constant_code) { run(PROT_READ | PROT_EXEC, map(0)); }
CASE(code_near_the_cache) { run(PROT_READ | PROT_EXEC, map(MAP_32BIT)); }
CASE(rewritten_code) { run(PROT_READ | PROT_WRITE | PROT_EXEC, map(0)); }

CASE(code_in_a_module) {
    static _Alignas(4096) unsigned char code[CODE + DATA];
    is_in_module = 1;
    run(PROT_READ | PROT_EXEC, code);
}

/* Programs whose every allocation is known. They are built without optimisation. */
#include "../common/cases.h"

static void *blocks[1000];

static void *load_table(void) { return malloc(1000); }
static void *leak_name(void) { return strdup("a name of 24 characters"); }
static void use_scratch(void) { free(calloc(5, 8)); }

/* 1,310 blocks. The peak is 1,000,240 bytes, and 240 are never freed. */
CASE(shop) {
    for (int i = 0; i < 10; i++) leak_name();
    for (int i = 0; i < 1000; i++) blocks[i] = load_table();
    for (int i = 0; i < 1000; i++) free(blocks[i]);
    for (int i = 0; i < 300; i++) use_scratch();
}

/* 8 blocks. What fails, or frees nothing, counts for nothing. */
CASE(functions) {
    volatile size_t too_much = SIZE_MAX / 2;
    void *aligned, *block = realloc(NULL, 10);
    CHECK(posix_memalign(&aligned, 64, 200) == 0);
    CHECK(aligned_alloc(256, 3072) && memalign(4096, 40000) && calloc(5, 100000) && malloc(0));
    block = reallocarray(block, 6, 1000000);
    CHECK(!realloc(block, too_much) && !malloc(too_much));
    block = realloc(block, 7);
    free(NULL);
    CHECK(!realloc(aligned, 0));
}

static int pipe_ends[2];

static void *produce(void *unused) {
    for (int i = 0; i < 5000; i++) {
        void *block = realloc(malloc(24), 48 + i % 64);
        CHECK(write(pipe_ends[1], &block, sizeof block) == sizeof block);
    }
    return unused;
}

/* The main thread frees what four others allocate, so addresses pass between them. */
CASE(threads) {
    pthread_t threads[4];
    CHECK(pipe(pipe_ends) == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, produce, NULL) == 0);
    for (int i = 0; i < 4 * 5000; i++) {
        void *block;
        CHECK(read(pipe_ends[0], &block, sizeof block) == sizeof block);
        free(block);
    }
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void *visit(void *unused __attribute__((unused))) { return load_table(); }

CASE(short_threads) {
    for (int i = 0; i < 300; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, visit, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
}

/* A parent with 2 blocks; its child with 3, and the free of an inherited one; then `shop`. */
CASE(family) {
    void *inherited = load_table();
    if (fork() == 0) {
        free(inherited);
        for (int i = 0; i < 3; i++) leak_name();
        execl("/proc/self/exe", "child", "shop", NULL);
    }
    CHECK(wait(NULL) > 0 && load_table());
}

/* As many tables and names as the arguments say. */
CASE(counted) {
    for (int i = atoi(arguments[0]); i > 0; i--) load_table();
    for (int i = atoi(arguments[1]); i > 0; i--) leak_name();
}

static void *fill_cache(void) { return memset(malloc(MIB), 1, MIB); }

/* Tables; a pause; then a cache grows by 32 MiB, and 100 tables go; a pause. */
CASE(phases) {
    for (int i = 0; i < 1000; i++) blocks[i] = load_table();
    usleep(400000);
    for (int i = 0; i < 32; i++) fill_cache();
    for (int i = 0; i < 100; i++) free(blocks[i]);
    usleep(200000);
}

CASE(killed) {
    for (int i = 0; i < 1000; i++) load_table();
    raise(SIGKILL);
}

/* Allocates, and then waits for the end of its input. */
CASE(waits) {
    for (int i = 0; i < 1000; i++) load_table();
    char byte;
    CHECK(read(0, &byte, 1) == 0);
}

/* Random sizes, which do not pack. */
CASE(noisy) {
    for (int i = 0; i < 400000; i++) free(malloc(random() % 30000));
    say("finished");
}

static void hold_small(void) { CHECK(malloc(32)); }
static void hold_medium(void) { CHECK(realloc(malloc(100), 3000)); }
static void hold_large(void) { CHECK(calloc(1, 100000)); }

/* Three holders in a strict rhythm, which a sampler could fall in with, among blocks that go. */
CASE(holders) {
    for (int i = 0; i < 600000; i++) {
        hold_small();
        use_scratch();
        if (i % 64 == 0) hold_medium();
        if (i % 2000 == 0) hold_large();
    }
}

CASE(closes_descriptors) {
    closefrom(0);
    case_short_threads();
}

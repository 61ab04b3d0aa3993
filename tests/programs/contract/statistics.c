/* mallinfo, mallinfo2, malloc_stats, malloc_info and malloc_trim give true figures. */
#include "../common/chunk.h"
#include "../common/process.h"
#include "../common/resident.h"
#include "contract.h"
#include "info.h"

static struct mallinfo2 figures(void) {
    struct mallinfo2 m = mallinfo2();
    CHECK(m.arena == m.uordblks + m.fordblks && m.usmblks == 0);
    CHECK(m.keepcost + m.fsmblks <= m.fordblks);
    return m;
}

CASE(mallinfo2_follows_a_chunk) {
    make(100);
    struct mallinfo2 start = figures();
    char *block = fenced(LARGE);
    struct mallinfo2 held = figures();
    CHECK(held.uordblks == start.uordblks + 2 * (LARGE + 8));
    CHECK(held.keepcost == chunk_size(after(after(block))));
    free(block);
    struct mallinfo2 freed = figures();
    CHECK(freed.fordblks == held.fordblks + LARGE + 8 && freed.ordblks == held.ordblks + 1);
    CHECK(freed.keepcost == held.keepcost);
}

CASE(mallinfo2_follows_the_break) {
    make(100);
    char *before = sbrk(0);
    size_t arena = figures().arena;
    for (int i = 0; i < 10; i++) make(60000 + 1000 * i);
    CHECK((char *)sbrk(0) > before &&
          figures().arena - arena == (size_t)((char *)sbrk(0) - before));
}

CASE(mallinfo2_counts_mappings_apart) {
    make(100);
    struct mallinfo2 start = figures();
    void *a = malloc(MIB), *b = malloc(2 * MIB);
    struct mallinfo2 held = figures();
    CHECK(held.hblks == 2 && held.hblkhd == 3 * MIB + 2 * page_size());
    CHECK(held.uordblks == start.uordblks && held.arena == start.arena);
    CHECK((b = realloc(b, 5 * MIB)) && figures().hblkhd == 6 * MIB + 2 * page_size());
    free(a);
    free(b);
    CHECK(figures().hblks == 0 && figures().hblkhd == 0);
}

CASE(mallinfo2_counts_the_tcache_as_used) {
    start_tcache();
    char *block = fenced(SMALL);
    size_t used = figures().uordblks;
    free(block);
    CHECK(figures().uordblks == used);
}

enum { MANY = 20000, EACH = 200 };

static void *make_many(void *blocks) {
    for (int i = 0; i < MANY; i++) ((void **)blocks)[i] = make(EACH);
    return NULL;
}

/* Rounding and the caches may add a tenth. */
CASE(mallinfo2_sums_hot_sizes_and_all_arenas) {
    void **blocks = table(2 * MANY);
    size_t weight = 2 * MANY * EACH, before = figures().uordblks;
    make_many(blocks);
    join(spawn(make_many, (uintptr_t)(blocks + MANY)));
    size_t used = figures().uordblks - before;
    CHECK(used >= weight && used <= weight + weight / 10);
    for (int i = 0; i < 2 * MANY; i += 2) drop(blocks[i]);
    used = figures().uordblks - before;
    CHECK(used >= weight / 2 && used <= weight / 2 + weight / 10);
    for (int i = 1; i < 2 * MANY; i += 2) drop(blocks[i]);
    CHECK(figures().uordblks <= before + weight / 10);
}

/* Leaves a mapping, a freed mapping, two holes of different sizes and a second thread's block. */
static void mixed_heap(void) {
    static void *blocks[MANY];
    join(spawn(make_many, (uintptr_t)blocks));
    void *freed = make(2 * MIB);
    make(MIB);
    drop(freed);
    char *holes[] = {fenced(3000), fenced(9000)};
    free(holes[0]);
    free(holes[1]);
    sort_bins();
}

CASE(mallinfo_is_mallinfo2_in_ints) {
    mixed_heap();
    struct mallinfo narrow = mallinfo();
    struct mallinfo2 wide = figures();
    int ints[10];
    size_t sizes[10];
    memcpy(ints, &narrow, sizeof narrow);
    memcpy(sizes, &wide, sizeof wide);
    for (size_t i = 0; i < COUNT(ints); i++) CHECK((size_t)ints[i] == sizes[i]);
}

static size_t number_past(const char *text, const char *label, const char *marker) {
    return strtoul(past(past(text, label), marker), NULL, 10);
}

CASE(malloc_stats_agrees_with_mallinfo2) {
    FILE *file = info_file();
    mixed_heap();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(file), STDERR_FILENO);
    struct mallinfo2 m = figures();
    malloc_stats();
    dup2(saved, STDERR_FILENO);

    const char *text = text_of(file), *total = past(text, "Total (incl. mmap):\n");
    size_t system = 0, used = 0;
    for (const char *at = text; (at = strstr(at, "Arena ")); at++) {
        system += number_past(at, "system bytes", "=");
        used += number_past(at, "in use bytes", "=");
    }
    CHECK(system == m.arena && used == m.uordblks);
    CHECK(number_past(total, "system bytes", "=") == m.arena + m.hblkhd);
    CHECK(number_past(total, "in use bytes", "=") == m.uordblks + m.hblkhd);
    CHECK(number_past(total, "max mmap regions", "=") == 2);
    CHECK(number_past(total, "max mmap bytes", "=") == 3 * MIB + 2 * page_size());
}

CASE(malloc_info_agrees_with_mallinfo2) {
    FILE *file = info_file();
    mixed_heap();
    struct mallinfo2 m = figures();
    const char *text = info(file), *totals = text;
    CHECK(strncmp(text, "<malloc version=\"1\">\n<heap nr=\"0\">", 33) == 0);
    CHECK(occurrences(text, "<heap ") == occurrences(text, "</heap>"));

    size_t system = 0;
    for (; strstr(totals, "</heap>"); totals = past(totals, "</heap>"))
        system += number_past(totals, "<system type=\"current\"", "size=\"");
    CHECK(system == m.arena &&
          number_past(totals, "<system type=\"current\"", "size=\"") == m.arena);
    CHECK(number_past(totals, "<system type=\"max\"", "size=\"") >= m.arena);
    CHECK(number_past(totals, "<aspace type=\"total\"", "size=\"") >= m.arena);
    CHECK(number_past(totals, "<total type=\"rest\"", "count=\"") == m.ordblks);
    /* glibc adds up size words with their flags. */
    size_t flags = on_clearheap() ? 0 : m.ordblks * FLAGS;
    CHECK(number_past(totals, "<total type=\"rest\"", "size=\"") - (m.fordblks - m.fsmblks) <=
          flags);
    CHECK(number_past(totals, "<total type=\"mmap\"", "count=\"") == m.hblks);
    CHECK(number_past(totals, "<total type=\"mmap\"", "size=\"") == m.hblkhd);
    CHECK(strcmp(past(totals, "</malloc>"), "\n") == 0);
}

/* glibc leaves the flags in these sizes. */
CASE(malloc_info_lists_a_bin) {
    FILE *file = info_file();
    char *holes[] = {fenced(9000), fenced(9000)};
    free(holes[0]);
    free(holes[1]);
    sort_bins();
    for (const char *row = info(file);;) {
        row = past(row, "<size ");
        if ((number_past(row, "from", "\"") & ~FLAGS) != 9008) continue;
        CHECK((number_past(row, "to=", "\"") & ~FLAGS) == 9008 &&
              number_past(row, "count", "\"") == 2);
        CHECK((number_past(row, "total", "\"") & ~FLAGS) == 2 * 9008);
        return;
    }
}

CASE(malloc_info_takes_no_options) {
    FILE *file = info_file();
    CHECK(malloc_info(1, file) == EINVAL && *text_of(file) == 0);
}

/* A buffered or growing stream calls malloc while malloc_info writes to it. */
CASE(malloc_info_writes_to_a_stream_that_allocates) {
    char *text;
    size_t n;
    mixed_heap();
    FILE *file = open_memstream(&text, &n);
    for (int i = 0; i < 100; i++) CHECK(malloc_info(0, file) == 0);
    CHECK(fclose(file) == 0 && occurrences(text, "</malloc>") == 100);
}

#define SPIKE (16 * MIB)

static void *free_a_spike_below_a_block(void *size) {
    size_t n = (size_t)size, count = SPIKE / n;
    void **blocks = table(count);
    for (size_t i = 0; i < count; i++) blocks[i] = make(n);
    make(n);
    for (size_t i = 0; i < count; i++) drop(blocks[i]);
    munmap(blocks, count * sizeof *blocks);
    return NULL;
}

CASE(malloc_trim_gives_back_from_every_arena) {
    CHECK(mallopt(M_TRIM_THRESHOLD, -1) == 1);
    baseline();
    free_a_spike_below_a_block((void *)20000);
    join(spawn(free_a_spike_below_a_block, 200));
    CHECK(rss() >= SPIKE - MIB);
    CHECK(malloc_trim(0) == 1 && rss() <= 2 * MIB);
}

CASE(malloc_trim_keeps_the_pad) {
    CHECK(mallopt(M_TRIM_THRESHOLD, -1) == 1 && mallopt(M_MMAP_MAX, 0) == 1);
    drop(make(8 * MIB));
    CHECK(malloc_trim(MIB) == 1);
    CHECK(figures().keepcost >= MIB && figures().keepcost <= MIB + 2 * page_size());
    CHECK(malloc_trim(0) == 1 && figures().keepcost <= 2 * page_size());
    CHECK(malloc_trim(0) == 0 && malloc_trim(SIZE_MAX) == 0);
}

/* Churn as the harness plans it:  churn LIVE MIN MAX STEPS THREADS SHARED

   The threads divide the blocks and the steps. With SHARED they all use one table, so that a block
   is freed by whichever thread meets it. */
#include "churn.h"

static struct churn plan;
static size_t threads;
static void **shared;

static uint64_t work(size_t index) {
    struct churn share = plan;
    share.live /= threads;
    share.steps /= threads;
    if (!shared) return churn(index, share);
    uint64_t seed = index, checksum = 0;
    for (size_t step = 0; step < share.steps; step++) {
        void *block = make(any_size(&seed, plan.min, plan.max));
        checksum += drop(__atomic_exchange_n(&shared[below(&seed, plan.live)], block, __ATOMIC_ACQ_REL));
    }
    return checksum;
}

int main(int argc, char **argv) {
    CHECK(argc == 7);
    plan = (struct churn){atol(argv[1]), atol(argv[2]), atol(argv[3]), atol(argv[4])};
    threads = atol(argv[5]);
    if (atoi(argv[6])) shared = make_table(plan.live);
    uint64_t checksum = threads == 1 ? work(0) : on_threads(threads, work);
    return finish(checksum + (shared ? drop_table(shared, plan.live) : 0));
}

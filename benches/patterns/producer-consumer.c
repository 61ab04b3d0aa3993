/* One thread makes messages and another frees them: a stage of a pipeline. */
#include "churn.h"
#include "queue.h"

static const struct churn batch = {.live = 2000, .min = 16, .max = 512};
static struct queue queue = QUEUE_INIT;
static size_t batches;
static uint64_t seed = 1;

static uint64_t work(size_t index) {
    uint64_t checksum = 0, own_seed = seed;
    for (size_t i = 0; i < batches; i++) {
        if (index == 0) push(&queue, fill_table(&own_seed, batch));
        else checksum += drop_table(pop(&queue), batch.live);
    }
    return checksum;
}

int main(int argc, char **argv) {
    batches = 1200 * argument(argc, argv);
    /* Starting with a backlog makes the peak that of a full queue, whichever thread is faster. */
    for (int i = 0; i < QUEUE_CAPACITY; i++) push(&queue, fill_table(&seed, batch));
    uint64_t checksum = on_threads(2, work);
    for (int i = 0; i < QUEUE_CAPACITY; i++) checksum += drop_table(pop(&queue), batch.live);
    return finish(checksum);
}

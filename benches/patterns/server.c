/* Workers take turns at serving connections. A connection's state is made by one worker and freed
   by whichever comes next, while each request also has scratch blocks that never change hands. */
#include "churn.h"
#include "queue.h"

enum { WORKERS = 4, CONNECTIONS = QUEUE_CAPACITY, REQUESTS = 160 };

struct connection {
    void **state;
    uint64_t seed;
    int served;
};

static const struct churn scratch = {.live = 50, .min = 16, .max = 8 * KIB, .steps = 100};
static struct churn state = {.min = 16, .max = KIB};
static struct queue ready = QUEUE_INIT;

static uint64_t serve(struct connection *connection) {
    uint64_t seed = connection->seed;
    uint64_t checksum = churn_table(connection->state, &seed, state);
    connection->seed = seed;
    return checksum + churn(seed, scratch);
}

static uint64_t work(size_t index) {
    (void)index;
    uint64_t checksum = 0;
    for (int request = 0; request < CONNECTIONS * REQUESTS / WORKERS; request++) {
        struct connection *connection = pop(&ready);
        checksum += serve(connection);
        if (++connection->served < REQUESTS) push(&ready, connection);
        else checksum += drop_table(connection->state, state.live);
    }
    return checksum;
}

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv);
    state.live = 1000 * scale;
    state.steps = 600 * scale;
    struct connection connections[CONNECTIONS];
    for (size_t i = 0; i < CONNECTIONS; i++) {
        connections[i] = (struct connection){.state = make_table(state.live), .seed = i};
        push(&ready, &connections[i]);
    }
    return finish(on_threads(WORKERS, work));
}

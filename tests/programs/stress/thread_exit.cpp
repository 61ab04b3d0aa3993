// Thread-local and key destructors may allocate in every round. Whether a thread first allocates
// in its body, in the first round or in the last, 1000 such threads leave at most 8 MiB behind.
#include "stress.h"
#include <climits>
#include <string>

static pthread_key_t key;
static thread_local uintptr_t first_busy_round;
static int last_rounds;

struct Farewell {
    std::string text = std::string(500, 'x');
    ~Farewell() {
        churn(1, 20, 4 * KIB);
        CHECK(all_bytes(text.data(), 500, 'x'));
    }
};

static void on_exit_round(void *value) {
    uintptr_t round = (uintptr_t)value;
    if (round >= first_busy_round) churn(round, 20, 4 * KIB);
    if (round < PTHREAD_DESTRUCTOR_ITERATIONS) pthread_setspecific(key, (void *)(round + 1));
    else last_rounds++;
}

static void *run(void *arg) {
    first_busy_round = (uintptr_t)arg;
    if (first_busy_round == 0) {
        static thread_local Farewell farewell;
    }
    pthread_setspecific(key, (void *)1);
    return nullptr;
}

// Round 0 is the thread's body.
static size_t left_behind(uintptr_t round) {
    say("trying: first allocation in round %zu", round);
    baseline();
    for (int i = 0; i < 1000; i++) join(spawn(run, round));
    return rss();
}

int main() {
    churn(0, 20, 4 * KIB);
    CHECK(pthread_key_create(&key, on_exit_round) == 0);
    size_t body = left_behind(0), first = left_behind(1),
           last = left_behind(PTHREAD_DESTRUCTOR_ITERATIONS);
    CHECK(last_rounds == 3000);
    verify_heap();
    say("rss %.1f MiB (body), %.1f (first round), %.1f (last round) (bound 8)", mib(body),
        mib(first), mib(last));
    return body > 8 * MIB || first > 8 * MIB || last > 8 * MIB;
}

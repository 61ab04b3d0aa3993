/* Ways to lose a block, or to keep it, that a leak scan may get wrong. */
#include <cstdlib>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

#include "named.h"

struct Node {
    Node *next, *other;
};

static void *volatile kept[4];

static Node *chain(int length) {
    Node *head = nullptr;
    while (length-- > 0) head = opaque(new Node{head, nullptr});
    return head;
}

CASE(list) { opaque(chain(5)); }

CASE(cycle) {
    Node *head = chain(3);
    head->next->next->next = head;
    opaque(head);
}

CASE(shared_tail) {
    Node *tail = chain(2);
    opaque(new Node{tail, nullptr});
    opaque(new Node{nullptr, tail});
}

CASE(interior_pointer) { kept[0] = &chain(3)->other; }

CASE(past_the_end) { kept[0] = (char *)calloc(1, 40) + 40; }

CASE(empty_blocks) {
    kept[0] = malloc(0);
    opaque(malloc(0));
}

CASE(held_by_a_freed_block) { delete opaque(chain(2)); }

CASE(every_function) {
    void *block;
    opaque(calloc(3, 5));
    opaque(realloc(opaque(malloc(1)), 200000));
    opaque(aligned_alloc(64, 128));
    opaque(posix_memalign(&block, 256, 9));
    opaque(strdup("text"));
}

struct Counted {
    long value = 0;
    ~Counted() { opaque(value); }
};

/* The pointer skips the count of elements, which comes first in the block. */
CASE(arrays) {
    kept[0] = new Counted[4];
    opaque(new Counted[6]);
}

struct Left {
    virtual void left() {}
    virtual ~Left() {}
};
struct Right {
    virtual void right() {}
    virtual ~Right() {}
};
struct Both : Left, Right {};

CASE(second_base) { kept[0] = static_cast<Right *>(new Both); }

CASE(length_prefix) {
    long *block = (long *)calloc(1, 48);
    *block = 40;
    kept[0] = block + 1;
}

CASE(own_mapping) {
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(Node *volatile *)page = chain(2);
}

static thread_local Node *volatile local;

CASE(thread_local_storage) {
    local = chain(2);
    pthread_t thread;
    pthread_create(&thread, 0, [](void *) -> void * { return local = chain(3), scrub(), nullptr; }, 0);
    pthread_join(thread, 0);
}

CASE(specific_data) {
    pthread_key_t key;
    pthread_key_create(&key, nullptr);
    pthread_setspecific(key, chain(2));
}

static sem_t ready;

CASE(sleeping_thread) {
    pthread_t thread;
    sem_init(&ready, 0, 0);
    auto sleep_on_a_chain = [](void *) -> void * {
        Node *volatile held = chain(4);
        local = chain(1);
        sem_post(&ready);
        while (held) pause();
        return nullptr;
    };
    pthread_create(&thread, 0, sleep_on_a_chain, 0);
    sem_wait(&ready);
}

CASE(exit_from_a_call) {
    Node *volatile held = chain(2);
    exit(held == nullptr);
}

CASE(buffered_output) { printf("%s\n", opaque("libc's buffer is no leak")); }

/* Lists that are built in the holes of an aged heap, then walked a few times. The walks take as
   long as the allocator's placement makes them. */
#include "churn.h"

enum { GENERATIONS = 3, WALKS = 4 };

struct node {
    struct node *next;
    size_t value;
};

static struct node *build(uint64_t *seed, size_t length) {
    struct node *head = NULL;
    while (length--) {
        struct node *node = malloc(any_size(seed, sizeof *node, 128));
        CHECK(node != NULL);
        *node = (struct node){.next = head, .value = below(seed, 1000)};
        head = node;
    }
    return head;
}

int main(int argc, char **argv) {
    struct churn plan = {.live = 400000 * argument(argc, argv), .min = 16, .max = 128};
    uint64_t seed = 1, checksum = 0;
    void **table = fill_table(&seed, plan);
    for (int generation = 0; generation < GENERATIONS; generation++) {
        for (size_t i = 0; i < plan.live / 2; i++) {
            void **entry = &table[below(&seed, plan.live)];
            checksum += drop(*entry);
            *entry = NULL;
        }
        struct node *list = build(&seed, plan.live / 3);
        for (int walk = 0; walk < WALKS; walk++)
            for (struct node *node = list; node; node = node->next) checksum += node->value++;
        for (struct node *next; list; list = next) {
            next = list->next;
            free(list);
        }
        for (size_t i = 0; i < plan.live; i++)
            if (!table[i]) table[i] = make(any_size(&seed, plan.min, plan.max));
    }
    return finish(checksum + drop_table(table, plan.live));
}

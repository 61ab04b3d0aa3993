/* A bounded queue between threads. Waiters sleep, and patterns put a whole batch of work in each
   item, so that neither the lock nor a spin shows in the time. */
#pragma once
#include "bench.h"

#define QUEUE_CAPACITY 64
#define QUEUE_INIT {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t pushed, popped;
    void *items[QUEUE_CAPACITY];
};

static inline void push(struct queue *queue, void *item) {
    pthread_mutex_lock(&queue->lock);
    while (queue->pushed - queue->popped == QUEUE_CAPACITY)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->items[queue->pushed++ % QUEUE_CAPACITY] = item;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

static inline void *pop(struct queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (queue->pushed == queue->popped) pthread_cond_wait(&queue->changed, &queue->lock);
    void *item = queue->items[queue->popped++ % QUEUE_CAPACITY];
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    return item;
}

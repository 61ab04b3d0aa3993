/* Many buffers that are appended to in turn until each is complete. Half ask realloc for just what
   they need, as simple C does; half grow by a factor, as a vector does. */
#include "bench.h"

struct buffer {
    unsigned char *bytes;
    size_t length, capacity, complete;
};

static void append(struct buffer *buffer, size_t count, int exact) {
    size_t length = buffer->length + count;
    if (length > buffer->capacity) {
        buffer->capacity = exact ? length : length + length / 2;
        buffer->bytes = realloc(buffer->bytes, buffer->capacity);
        CHECK(buffer->bytes != NULL);
    }
    memset(buffer->bytes + buffer->length, (int)count, count);
    buffer->length = length;
}

int main(int argc, char **argv) {
    size_t scale = argument(argc, argv), count = 2000 * scale;
    uint64_t seed = 1, checksum = 0;
    struct buffer *buffers = calloc(count, sizeof *buffers);
    CHECK(buffers != NULL);
    for (size_t step = 0; step < 3000000 * scale; step++) {
        size_t index = below(&seed, count);
        struct buffer *buffer = &buffers[index];
        append(buffer, any_size(&seed, 8, 256), index % 2);
        if (buffer->length >= buffer->complete) {
            checksum += buffer->bytes[0] + buffer->bytes[buffer->length / 2];
            free(buffer->bytes);
            *buffer = (struct buffer){.complete = any_size(&seed, 64, 64 * KIB)};
        }
    }
    return finish(checksum);
}

// A library with a malloc that is neither glibc's nor clearheap's.
#include <stddef.h>
#include <string.h>

static _Alignas(16) char memory[1 << 20];
static size_t used;

void *malloc(size_t size) {
  used += (size + 15) & -16;
  return used > sizeof memory ? NULL : memory + sizeof memory - used;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *block, size_t size) {
  void *larger = malloc(size);
  return block && larger ? memmove(larger, block, size) : larger;
}

void free(void *block) { (void)block; }

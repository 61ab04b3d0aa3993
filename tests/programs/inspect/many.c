// many COUNT all|ordered|shuffled|binned: a heap of COUNT chunks. Unless all stay in use, every other
// one is freed into the fastbins, by address or in random order, or in random order into the bins.
// For each byte of input it prints the longest time for which it has not run.
#include <malloc.h>
#include <poll.h>
#include <string.h>
#include <time.h>

#include "subject.h"

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  size_t count = atol(argv[1]), half = count / 2;
  char **blocks = malloc(count * sizeof *blocks);
  unsigned seed = 1;
  for (size_t i = 0; i < count; i++) blocks[i] = calloc(1, 16 + next_random(&seed) % 100);

  if (!strcmp(argv[2], "binned")) mallopt(M_MXFAST, 0);
  for (size_t i = 0; i < half && strcmp(argv[2], "all"); i++) {
    size_t other = i + (strcmp(argv[2], "ordered") ? next_random(&seed) % (half - i) : 0);
    free(blocks[2 * other]);
    blocks[2 * other] = blocks[2 * i];
    blocks[2 * i] = NULL;
  }
  say("{}\n");

  double longest = 0;
  for (double last = milliseconds();; last = milliseconds()) {
    int asked = poll(&(struct pollfd){0, POLLIN, 0}, 1, 1) > 0;
    if (milliseconds() - last > longest) longest = milliseconds() - last;
    if (asked) await(), say("{\"longest_pause\": %.0f}\n", longest), longest = 0;
  }
}

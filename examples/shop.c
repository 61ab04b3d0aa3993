// Holds tables for a while, uses scratch space at once, and never frees its names.
#include <stdlib.h>
#include <string.h>

static void *tables[1000];

static void *load_table(void) { return calloc(250, sizeof(int)); }
static char *keep_name(void) { return strdup("a customer who never left"); }
static void *get_scratch(void) { return malloc(40); }

int main(void) {
  for (int i = 0; i < 10; i++) keep_name();
  for (int i = 0; i < 1000; i++) tables[i] = load_table();
  for (int i = 0; i < 300; i++) free(get_scratch());
  for (int i = 0; i < 1000; i++) free(tables[i]);
}

// Copies a name into too small a block, and so over the next chunk's header.
#include <stdlib.h>
#include <string.h>

#include "linger.h"

static char *copy(const char *text) { return strcpy(malloc(24), text); }

int main(void) {
  char *first = copy("Ada"), *second = copy("Grace"), *third = copy("Edsger");
  const char *name = "Augusta Ada King, of Lovelace";
  strcpy(first, name);
  linger();
  return !(second && third);
}

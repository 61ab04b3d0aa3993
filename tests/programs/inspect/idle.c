// Never calls malloc.
#include "subject.h"

int main(void) {
  say("{}\n");
  await();
  abort();
}

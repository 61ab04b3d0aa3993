// Loses objects that have a vtable, and the text that each points to.
#include <cstring>

#include "linger.h"

namespace shop {
struct Order {
  char *note = std::strcpy(new char[100], "leave at the door");
  virtual ~Order() { delete[] note; }
};
}  // namespace shop

shop::Order *latest;

int main() {
  for (int i = 0; i < 1000; i++) latest = new shop::Order;
  linger();
}

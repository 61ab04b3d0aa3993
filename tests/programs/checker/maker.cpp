/* A library with a C++ runtime of its own, whose operators call malloc and free. */
char *make() { return new char; }
void destroy(char *p) { delete p; __asm__ volatile(""); }

// A subject builds a heap, prints one line of JSON about it, and waits to be inspected.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

// Prints without stdio's buffer, which would change the heap.
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (write(1, text, length) != length) _exit(1);
}

// Lets the inspector attach under Yama, though it is no ancestor.
__attribute__((constructor)) static void allow_inspection(void) {
  prctl(0x59616d61 /* PR_SET_PTRACER */, -1L, 0L, 0L, 0L);
}

// Returns the next byte of standard input, and exits at its end.
static inline char await(void) {
  char byte;
  if (read(0, &byte, 1) != 1) _exit(0);
  return byte;
}

static inline unsigned next_random(unsigned *seed) {
  *seed = *seed * 1103515245 + 12345;
  return *seed >> 8;
}

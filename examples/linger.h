// Keeps a program's heap alive in the background, for `clearheap inspect` to look at.
#pragma once

#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

// Prints the id of a copy of this process, which sleeps for ten minutes, and exits. So after
// `pid=$(./program)` the heap is ready.
static inline void linger(void) {
  if (fork() != 0) _exit(0);
  // Under Yama, only a parent may read a process that does not ask for more.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  // printf would take a buffer from the heap.
  char line[16];
  if (write(STDOUT_FILENO, line, snprintf(line, sizeof line, "%d\n", getpid())) < 0) _exit(1);
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  sleep(600);
  _exit(0);
}

// confine PROGRAM...: runs it so that only a parent can read or trace a process, as under Yama.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)

int main(int argc, char **argv) {
  struct sock_filter steps[] = {
      LOAD(nr),
      IF_EQUAL(SYS_process_vm_readv, 4, 0),
      IF_EQUAL(SYS_ptrace, 0, 4),
      LOAD(args[0]),
      IF_EQUAL(PTRACE_SEIZE, 1, 0),
      IF_EQUAL(PTRACE_ATTACH, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (argc < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
    return 125;
  }
  execv(argv[1], argv + 1);
  return 127;
}

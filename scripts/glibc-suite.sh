#!/usr/bin/env bash
# Runs glibc's own malloc tests against an allocator.
#
#   glibc-suite.sh LIB [TEST...]    LIB: a shared library to preload, or `glibc` for none
#
# The tests come from Debian's glibc-source package and are built once, outside
# the repository, under ${TMPDIR:-/tmp}. Nothing of glibc is stored here.
#
#   GLIBC_SUITE_TIMEOUT      seconds allowed per test (default 30)
#   GLIBC_SUITE_FORK_ROUNDS  rounds of tst-mallocfork2 and 3 (default 1000; upstream
#                            runs 10000, about 20 s each). The only edit made to a test.
#   GLIBC_SUITE_VERBOSE=1    also print passing tests
#
# Exit status: 0 all passed, 1 a test failed, 2 the suite could not be set up.
#
# Two kept tests ask for more than the standards do: tst-tcfree1 and 2 want an abort
# on a double free. tst-free-errno maps fresh pages over a 16 MiB block and one page
# on each side of it, keeping only the block's first and last page.
#
# Left out, and why:
#   glibc's internal layout:  tst-malloc-backtrace, tst-safe-linking, tst-mxfast,
#                             tst-mallocstate
#   libc_malloc_debug.so:     tst-malloc-usable*, tst-mtrace, tst-compathooks-*
#   own allocator linked in:  tst-interpose-*
#   not about malloc:         tst-obstack, tst-dynarray*, tst-alloc_buffer,
#                             tst-scratch_buffer
set -u

TESTS=(
  tst-malloc tst-calloc tst-realloc tst-reallocarray tst-malloc-check tst-mallocalign1
  tst-memalign tst-posix_memalign tst-valloc tst-pvalloc tst-pvalloc-fortify
  tst-malloc-too-large tst-free-errno
  tst-mallopt tst-trim1 tst-mallinfo2 tst-malloc_info tst-malloc-stats-cancellation
  tst-tcfree1 tst-tcfree2 tst-tcfree3
  tst-malloc-tcache-leak tst-malloc-thread-exit tst-malloc-thread-fail
  tst-mallocfork tst-mallocfork2 tst-mallocfork3 tst-malloc-fork-deadlock
)
SUPPORT=(
  check ignore_stderr oom_error support_paths support_record_failure
  support_shared_allocate support_test_compare_failure support_test_main
  support_test_verify_impl temp_file write_message xasprintf xcalloc xchdir xfopen
  xfork xmalloc xmmap xmunmap xopen xpthread_barrier_destroy xpthread_barrier_init
  xpthread_barrier_wait xpthread_barrierattr_destroy xpthread_barrierattr_init
  xpthread_barrierattr_setpshared xpthread_check_return xpthread_create xpthread_join
  xpthread_kill xsignal xsysconf
)
limit=${GLIBC_SUITE_TIMEOUT:-30}
rounds=${GLIBC_SUITE_FORK_ROUNDS:-1000}
cc=${CC:-gcc}

die() { echo "glibc-suite: $*" >&2; exit 2; }

[ $# -ge 1 ] || die "usage: $0 LIB|glibc [TEST...]"
[[ $limit =~ ^[1-9][0-9]*$ && $rounds =~ ^[1-9][0-9]*$ ]] ||
  die "GLIBC_SUITE_TIMEOUT and GLIBC_SUITE_FORK_ROUNDS must be positive numbers"
lib=
if [ "$1" != glibc ]; then
  [ -f "$1" ] || die "no such library: $1"
  lib=$(realpath -- "$1")
fi
shift
chosen=("${TESTS[@]}")
[ $# -eq 0 ] || chosen=("$@")
for t in "${chosen[@]}"; do
  [[ " ${TESTS[*]} " == *" $t "* ]] || die "not in the suite: $t"
done

tarball=$(compgen -G '/usr/src/glibc/glibc-*.tar.xz' | sort -V | tail -n 1)
[ -n "$tarball" ] || die "needs Debian's glibc-source package"

key=$({ cat "$0"; stat -c '%n %s %Y' "$tarball"; echo "$rounds $cc"; } | cksum | cut -d' ' -f1)
base=${TMPDIR:-/tmp}/glibc-suite-$(id -u)
(umask 077 && mkdir -p "$base" && [ -O "$base" ]) || die "cannot use the cache folder $base"
base=$(realpath -- "$base")
cache=$base/$key

build() (
  rm -rf "$cache" && mkdir -p "$cache"/{src,inc,obj,bin} && cd "$cache" || exit
  # Only these headers may be on the include path: the rest of include/ would
  # shadow the installed ones.
  headers=(include/{libc-diag,array_length,intprops}.h
           sysdeps/generic/malloc-{size,alignment}.h)
  top=$(basename "$tarball" .tar.xz)
  members=(malloc support test-skeleton.c "${headers[@]}")
  tar -xJf "$tarball" -C src --strip-components=1 "${members[@]/#/$top/}" || exit
  cp "${headers[@]/#/src/}" inc/ || exit
  sed -i -E "s/(iterations = )10000/\1$rounds/" src/malloc/tst-mallocfork[23].c || exit
  # -fno-builtin keeps the compiler from folding away the calls under test.
  flags=(-O2 -w -fno-builtin -pthread -D_GNU_SOURCE -DTIMEOUTFACTOR=1
         -include limits.h -Iinc -Isrc -Isrc/support)
  for p in SRCDIR OBJDIR OBJDIR_ELF_LDSO INSTDIR LIBDIR BINDIR SBINDIR SLIBDIR \
           ROOTSBINDIR COMPLOCALEDIR; do
    flags+=("-D${p}_PATH=\"/\"")
  done
  for s in "${SUPPORT[@]}"; do
    "$cc" "${flags[@]}" -c "src/support/$s.c" -o "obj/$s.o" || exit
  done
  ar rcs support.a obj/*.o || exit
  for t in "${TESTS[@]}"; do
    # The forced <limits.h> would fix the fortify level before this test sets it.
    extra=()
    [ "$t" != tst-pvalloc-fortify ] || extra=(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
    "$cc" "${flags[@]}" "${extra[@]}" "src/malloc/$t.c" support.a -o "bin/$t" || exit
  done
  touch built
)
{ flock 9; [ -e "$cache/built" ] || build; } 9>"$base/lock" || die "building the tests failed"

work=$(mktemp -d "$base/run.XXXXXX") || die "cannot make a scratch folder"
group=
stop_test() { [ -z "$group" ] || kill -KILL -- "-$group" 2>/dev/null; group=; }
trap '[ -z "$group" ] || { kill -ALRM "$group"; wait "$group"; } 2>/dev/null
      stop_test; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
ulimit -c 0
unset TIMEOUTFACTOR TEST_DIRECT
environment=(env -u LD_PRELOAD "TMPDIR=$work")

if [ -n "$lib" ]; then
  environment+=("LD_PRELOAD=$lib")
  # The loader only warns about a preload it cannot use, which would test glibc.
  timeout -k 2 "$limit" "${environment[@]}" LD_BIND_NOW=1 LD_DEBUG=bindings \
    "$cache/bin/tst-malloc" >"$work/bindings" 2>&1
  grep -F "to $lib " "$work/bindings" | grep -q "symbol .malloc'" ||
    die "$lib did not load, or does not define malloc"
fi

passed=0 failed=0
for t in "${chosen[@]}"; do
  # This test's children outlive a crash; --direct keeps them in our process group.
  args=()
  [ "$t" != tst-mallocfork2 ] || args=(--direct)
  # On SIGALRM glibc's test driver ends the test's own process group.
  timeout -s ALRM -k 5 "$limit" "${environment[@]}" "$cache/bin/$t" "${args[@]}" \
    </dev/null >"$work/log" 2>&1 &
  group=$!
  wait "$group" 2>/dev/null
  status=$?
  stop_test
  if [ $status -eq 0 ]; then
    passed=$((passed + 1))
    [ -z "${GLIBC_SUITE_VERBOSE:-}" ] || echo "ok   $t"
    continue
  fi
  failed=$((failed + 1))
  why="exit $status"
  [ $status -ne 124 ] || why="no result after $limit s"
  echo "FAIL $t ($why)"
  awk '!seen[$0]++' "$work/log" | tail -n 6 | cut -c1-160 | sed 's/^/     /'
done
echo "$passed passed, $failed failed"
[ $failed -eq 0 ]

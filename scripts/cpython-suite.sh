#!/usr/bin/env bash
# Runs some of CPython's own tests on an allocator and on glibc's, with every Python object coming
# from malloc, and lists the tests that pass only on glibc.
#
#   cpython-suite.sh LIB [MODULE...]    LIB: a shared library to preload
#
# Needs Debian's python3 and its libpython3.X-testsuite package.
# Exit status: 0 nothing is lost, 1 a test is, 2 the suite could not be run.
set -euo pipefail

MODULES=(test_subprocess test_threading test_thread test_threading_local test_fork1 test_ctypes
  test_dict test_list test_json)
PYTHON=/usr/bin/python3

die() { echo "cpython-suite: $*" >&2; exit 2; }

[ $# -ge 1 ] || die "usage: $0 LIB [MODULE...]"
lib=$(realpath -e -- "$1") || die "no such library: $1"
[ $# -eq 1 ] || MODULES=("${@:2}")
$PYTHON -c 'import test.test_dict' 2>/dev/null || die "needs $PYTHON and its testsuite package"
# The loader only warns about a preload it cannot use, which would test glibc twice.
LD_PRELOAD=$lib grep -qF "$lib" /proc/self/maps || die "cannot preload $lib"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
ulimit -c 0

# run NAME PRELOAD: writes the names of the tests that passed to NAME.passed. A module that
# crashes reports none of its tests.
run() {
  # A shell starts a background job with SIGINT ignored, and some tests need it.
  env --default-signal=INT LD_PRELOAD="$2" PYTHONMALLOC=malloc TMPDIR="$work" \
    $PYTHON -m test -j 2 --timeout 600 -W --junit-xml "$1.xml" "${MODULES[@]}" >"$1.log" 2>&1 || true
  $PYTHON - "$1.xml" <<'PYTHON' | sort -u >"$1.passed"
import sys, xml.etree.ElementTree as xml
for case in xml.parse(sys.argv[1]).iter("testcase"):
    if not any(child.tag in ("error", "failure", "skipped") for child in case):
        print(case.get("name"))
PYTHON
}

# Most of the time is spent asleep, so the two runs share it.
run glibc "" &
run library "$lib" || true
wait $! || true
[ -s glibc.passed ] || { cat glibc.log >&2; die "no test passed on glibc"; }

comm -23 glibc.passed library.passed >lost
[ ! -s lost ] || { cat library.log; sed 's/^/FAIL /' lost; }
echo "$(wc -l <glibc.passed) passed on glibc; $(wc -l <lost) of them did not on ${lib##*/}"
[ ! -s lost ]

#!/usr/bin/env bash
# Builds the library against the oldest glibc that it supports, and runs the contract programs on
# it under that version and each later one that get-glibc.sh knows. For x86-64.
#
#   glibc-versions.sh [VERSION...]
set -euo pipefail
cd "$(dirname "$0")/.."

OLDEST=2.28
glibc=$PWD/target/glibc
libraries=$PWD/target/glibc-$OLDEST
versions=("$@")
[ $# -gt 0 ] || mapfile -t versions < <(scripts/get-glibc.sh --list | sed -n "/^$OLDEST\$/,\$p")

scripts/get-glibc.sh $OLDEST "$glibc/$OLDEST"
root=$glibc/$OLDEST/root
# Debian's gcc would look among the system's own start files and libraries first.
flags=("--sysroot=$root" "-B$root/usr/lib64" "-L$root/usr/lib64" "-L$root/lib64")
scripts/build-libraries.sh "$libraries" x86_64-unknown-linux-gnu cc "${flags[@]}"

# Only preloading is tested: the system's libgcc cannot be linked into an older static libc.
rm "$libraries/libclearheap.a"
# The sysroot lacks the kernel's headers.
flags+=(-idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu)

failed=()
for version in "${versions[@]}"; do
  echo "== glibc $version"
  scripts/get-glibc.sh "$version" "$glibc/$version"
  lib=$glibc/$version/lib
  # The system's libstdc++ needs the system's glibc, so the C++ program is left out.
  TEST_LIBRARY=$libraries/libclearheap.so TEST_CFLAGS=${flags[*]} \
    TEST_RUNNER="$lib/ld-linux-x86-64.so.2 --inhibit-cache --library-path $lib" \
    cargo test --quiet --test it -- heap::{contract,settings} \
    heap::stress::{before_main,deep_bind,fork_} --skip operators || failed+=("$version")
done
[ ${#failed[@]} -eq 0 ] || { echo "glibc-versions: failed on ${failed[*]}" >&2; exit 1; }

#!/usr/bin/env bash
# Runs the tests of `inspect` and `layout` on each glibc that get-glibc.sh knows, stripped of its
# symbols, as x86-64 and, where there is such a build, as i386.
#
#   inspect-versions.sh [VERSION...]
set -euo pipefail
cd "$(dirname "$0")/.."

glibc=$PWD/target/glibc
versions=("$@")
[ $# -gt 0 ] || mapfile -t versions < <(scripts/get-glibc.sh --list)

# A program that is linked with the oldest version runs on them all.
scripts/get-glibc.sh 2.17 "$glibc/2.17"
scripts/get-glibc.sh 2.31 "$glibc/2.31" libc6-i386 libc6-dev-i386
old=$glibc/2.17/root old32=$glibc/2.31/root
# These links are absolute, and so lead out of the tree.
ln -sfrn "$old32/lib32/ld-linux.so.2" "$old32/lib/ld-linux.so.2"
ln -sfrn "$old32/lib32/libdl.so.2" "$old32/usr/lib32/libdl.so"
ln -sfrn "$old32/lib32/libpthread.so.0" "$old32/usr/lib32/libpthread.so"
wide=("--sysroot=$old" "-B$old/usr/lib64" "-L$old/usr/lib64" "-L$old/lib64")
narrow=(-m32 "--sysroot=$old32" "-B$old32/usr/lib32" "-L$old32/usr/lib32" "-L$old32/lib32")

failed=()
# check NAME LOADER FLAG...
check() {
  local name=$1 loader=$2 flags=("${@:3}") lib=$glibc/stripped/$1
  echo "== glibc $name"
  mkdir -p "$lib"
  for file in "${loader##*/}" libc.so.6 libpthread.so.0 libdl.so.2; do
    cp --dereference "${loader%/*}/$file" "$lib"
  done
  strip "$lib/libc.so.6"
  flags+=(-idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu)
  flags+=("-Wl,--dynamic-linker=$lib/${loader##*/},--disable-new-dtags,-rpath=$lib")
  GLIBC_FLAGS=$(printf '%s\n' "${flags[@]}") cargo test --quiet --test it -- \
    inspect::{heaps,damage,layout}::glibc inspect::fuzz::damaged_glibc || failed+=("$name")
}

for version in "${versions[@]}"; do
  case $version in
    2.17 | 2.28 | 2.34 | 2.39) packages=() ;;
    *) packages=(libc6-i386) ;;
  esac
  scripts/get-glibc.sh "$version" "$glibc/$version" "${packages[@]}"
  check "$version" "$glibc/$version/lib/ld-linux-x86-64.so.2" "${wide[@]}"
  if [ ${#packages[@]} -gt 0 ]; then
    check "$version-i386" "$(find "$glibc/$version/root" -path '*/lib32/ld-linux.so.2')" "${narrow[@]}"
  fi
done
[ ${#failed[@]} -eq 0 ] || { echo "inspect-versions: failed on ${failed[*]}" >&2; exit 1; }

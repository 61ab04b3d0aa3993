#!/usr/bin/env bash
# Cross-builds the heap for aarch64 and tests it under qemu, with each page size.
#
#   aarch64.sh [KIB...]    page sizes; 4, 16 and 64 by default
#
# Needs Debian's g++-aarch64-linux-gnu and qemu-user, and Rust's standard library for the target.
# Where rustup has not added that, micromamba fetches a toolchain that has it.
set -euo pipefail
cd "$(dirname "$0")/.."

TARGET=aarch64-unknown-linux-gnu
CROSS=aarch64-linux-gnu
dir=$PWD/target/aarch64
page_sizes=("$@")
[ $# -gt 0 ] || page_sizes=(4 16 64)

die() { echo "aarch64: $*" >&2; exit 2; }

for tool in $CROSS-gcc $CROSS-g++ qemu-aarch64; do
  command -v "$tool" >/dev/null || die "needs $tool"
done

cross_path=$PATH
if [ ! -d "$(rustc --print target-libdir --target $TARGET)" ]; then
  rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  if [ ! -x "$dir/rust-$rust/bin/cargo" ]; then
    command -v micromamba >/dev/null || die "needs micromamba, or: rustup target add $TARGET"
    micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
      --prefix "$dir/rust-$rust" {rust,rust-std-{"$TARGET","$(uname -m)-unknown-linux-gnu"}}="$rust"
  fi
  cross_path=$dir/rust-$rust/bin:$PATH
fi

PATH=$cross_path AR=$CROSS-ar scripts/build-libraries.sh "$dir" $TARGET $CROSS-gcc

mkdir -p "$dir/bin"
ln -sf "$(command -v $CROSS-gcc)" "$dir/bin/cc"
ln -sf "$(command -v $CROSS-g++)" "$dir/bin/c++"

# test_programs RUNNER FILTER...: the harness is built for this machine, and only it sees the
# cross compilers under the names cc and c++.
test_programs() {
  TEST_LIBRARY=$dir/libclearheap.so TEST_CFLAGS=-march=armv8-a TEST_RUNNER=$1 \
    cargo test --quiet --test it \
    --config "target.'cfg(unix)'.runner=['env', 'PATH=$dir/bin:$PATH']" -- "${@:2}"
}

failed=()
for kib in "${page_sizes[@]}"; do
  echo "== $kib KiB pages"
  qemu="$(command -v qemu-aarch64) -L /usr/$CROSS -p $((kib * 1024))"
  # A qemu that ignored -p would test 4 KiB pages again.
  $CROSS-gcc -x c -o "$dir/page-kib" - <<<'#include <unistd.h>
    int main(void) { return getpagesize() / 1024; }'
  $qemu "$dir/page-kib" || seen=$?
  [ "${seen:-}" = "$kib" ] || die "this qemu does not emulate $kib KiB pages"

  # The unit tests race threads under a simulated scheduler, which is the same on every processor.
  # Printing a backtrace crashes under qemu's large pages, and some tests panic on purpose.
  RUST_BACKTRACE=0 PATH=$cross_path cargo test --quiet --locked --release \
    --package clearheap-alloc --test heap \
    --target $TARGET --target-dir "$dir/tests" --config "target.$TARGET.linker='$CROSS-gcc'" \
    --config "target.$TARGET.runner='$qemu'" || failed+=("$kib KiB (clearheap-alloc)")

  # qemu keeps the pages above a lowered break, so trim_threshold would measure qemu.
  test_programs "$qemu" heap::{contract,settings,classic,misuse} \
    heap::stress::{before_main,deep_bind,fork_handlers,new_handler,partial_new,plugin_new} \
    --skip trim_threshold --skip exhaustion || failed+=("$kib KiB (programs)")
  # qemu ignores RLIMIT_AS, so it is given an address space of that size instead.
  test_programs "$qemu -R 256M" heap::contract::exhaustion || failed+=("$kib KiB (exhaustion)")
done
[ ${#failed[@]} -eq 0 ] || { printf 'aarch64: failed with %s\n' "${failed[@]}" >&2; exit 1; }

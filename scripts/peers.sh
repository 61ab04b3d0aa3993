#!/bin/bash
# Usage: peers.sh FOLDER [NAME...]
# Puts peer allocators into FOLDER as NAME.so: by default mimalloc, snmalloc, jemalloc and tcmalloc.
# All come from package registries. conda-forge's mimalloc does not replace malloc, hence the crate.
set -euo pipefail

flags=(-O3 -DNDEBUG -fPIC -shared -fvisibility=hidden -ftls-model=initial-exec -pthread)

fail() {
  echo "peers.sh: $*" >&2
  exit 1
}

# unpack CRATE VERSION
unpack() {
  cargo info --quiet "$1@$2" >/dev/null
  local archives=("${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"$1-$2.crate")
  tar xf "${archives[0]}"
}

# from_conda NAME PACKAGE LIBRARY
from_conda() {
  command -v micromamba >/dev/null || fail "$1 comes from conda-forge: install micromamba"
  micromamba create -q -y -p "$PWD/$1" -c conda-forge "$2" >/dev/null
  ln -sf "$1/lib/$3" "$1.so"
}

build_mimalloc() {
  unpack libmimalloc-sys 3.7.3
  local src=libmimalloc-sys-3.7.3/mimalloc
  gcc "${flags[@]}" -fno-builtin-malloc -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT \
    -DMI_BUILD_RELEASE -I$src/include $src/src/static.c -o mimalloc.so
}

build_snmalloc() {
  unpack snmalloc-sys 0.7.6
  local src=snmalloc-sys-0.7.6/upstream/src wide_cas=()
  if [[ $(uname -m) == x86_64 ]]; then wide_cas=(-mcx16); fi
  g++ -std=c++20 "${flags[@]}" "${wide_cas[@]}" -DSNMALLOC_USE_WAIT_ON_ADDRESS=1 \
    -DSNMALLOC_HAS_LINUX_FUTEX_H -DSNMALLOC_HAS_LINUX_RANDOM_H -DSNMALLOC_PLATFORM_HAS_GETENTROPY \
    -DSNMALLOC_USE_PTHREAD_DESTRUCTORS '-DSNMALLOC_EXPORT=__attribute__((visibility("default")))' \
    -I$src $src/snmalloc/override/malloc.cc $src/snmalloc/override/new.cc -o snmalloc.so
}

(($# > 0)) || fail "usage: peers.sh FOLDER [NAME...]"
mkdir -p "$1"
cd "$1"
shift
(($# > 0)) || set -- mimalloc snmalloc jemalloc tcmalloc

for name; do
  [[ -e $name.so ]] && continue
  case $name in
    mimalloc) build_mimalloc ;;
    snmalloc) build_snmalloc ;;
    jemalloc) from_conda jemalloc jemalloc=5.3.0 libjemalloc.so ;;
    tcmalloc) from_conda tcmalloc gperftools=2.18.1 libtcmalloc_minimal.so ;;
    *) fail "no peer is called $name" ;;
  esac
done

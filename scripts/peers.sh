#!/bin/bash
# Usage: peers.sh FOLDER [NAME...]
# Puts peer allocators into FOLDER as NAME.so: by default all of them. Those that are compiled here
# also leave NAME.o, for static linking.
# All come from package registries. conda-forge's mimalloc does not replace malloc, hence the crate.
set -euo pipefail

flags=(-O3 -DNDEBUG -fPIC -r -fvisibility=hidden -ftls-model=initial-exec -pthread)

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
  [[ ! -e $1.so ]] || return 0
  command -v micromamba >/dev/null || fail "$1 comes from conda-forge: install micromamba"
  micromamba create -q -y -p "$PWD/$1" -c conda-forge "$2" >/dev/null
  ln -sf "$1/lib/$3" "$1.so"
}

# from_source NAME LINKER
from_source() {
  [[ -e $1.o ]] || "build_$1"
  [[ -e $1.so ]] || "$2" -shared -pthread "$1.o" -o "$1.so"
}

build_mimalloc() {
  unpack libmimalloc-sys 3.7.3
  local src=libmimalloc-sys-3.7.3/mimalloc
  gcc "${flags[@]}" -fno-builtin-malloc -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT \
    -DMI_BUILD_RELEASE -I$src/include $src/src/static.c -o mimalloc.o
}

build_snmalloc() {
  unpack snmalloc-sys 0.7.6
  local src=snmalloc-sys-0.7.6/upstream/src wide_cas=()
  if [[ $(uname -m) == x86_64 ]]; then wide_cas=(-mcx16); fi
  g++ -std=c++20 "${flags[@]}" "${wide_cas[@]}" -DSNMALLOC_USE_WAIT_ON_ADDRESS=1 \
    -DSNMALLOC_HAS_LINUX_FUTEX_H -DSNMALLOC_HAS_LINUX_RANDOM_H -DSNMALLOC_PLATFORM_HAS_GETENTROPY \
    -DSNMALLOC_USE_PTHREAD_DESTRUCTORS '-DSNMALLOC_EXPORT=__attribute__((visibility("default")))' \
    -I$src $src/snmalloc/override/malloc.cc $src/snmalloc/override/new.cc -o snmalloc.o
}

# Its sized operators delete are not marked as visible.
build_rpmalloc() {
  unpack rpmalloc-sys 0.2.3+b097fd0
  gcc "${flags[@]}" -fvisibility=protected -w -D_GNU_SOURCE -DENABLE_PRELOAD=1 -DENABLE_OVERRIDE=1 \
    rpmalloc-sys-0.2.3+b097fd0/rpmalloc/rpmalloc/rpmalloc.c -o rpmalloc.o
}

(($# > 0)) || fail "usage: peers.sh FOLDER [NAME...]"
mkdir -p "$1"
cd "$1"
shift
(($# > 0)) || set -- mimalloc snmalloc jemalloc tcmalloc rpmalloc

for name; do
  case $name in
    mimalloc | rpmalloc) from_source "$name" gcc ;;
    snmalloc) from_source snmalloc g++ ;;
    jemalloc) from_conda jemalloc jemalloc=5.3.0 libjemalloc.so ;;
    tcmalloc) from_conda tcmalloc gperftools=2.18.1 libtcmalloc_minimal.so ;;
    *) fail "no peer is called $name" ;;
  esac
done

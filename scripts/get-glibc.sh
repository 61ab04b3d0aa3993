#!/usr/bin/env bash
# Unpacks a build of glibc for x86-64 into a folder. Nothing is installed.
#
#   get-glibc.sh VERSION DIR [PACKAGE...]
#   get-glibc.sh --list
#
# DIR/lib then holds libc.so.6 and the loader, so a program runs on that version as
#
#   DIR/lib/ld-linux-x86-64.so.2 --library-path DIR/lib PROGRAM
#
# DIR/root is the whole unpacked tree. A conda-forge build has headers and start files, so its root
# serves as --sysroot. A Debian build takes more PACKAGEs of its suite, such as libc6-dbg or
# libc6-i386. A DIR that already holds what is asked for is left as it is.
set -euo pipefail

declare -A ORIGIN=(
  [2.17]=conda-forge [2.28]=conda-forge [2.34]=conda-forge [2.39]=conda-forge
  [2.31]=bullseye [2.36]=bookworm [2.41]=trixie [2.43]=forky [2.44]=experimental
)

die() { echo "get-glibc: $*" >&2; exit 2; }
versions() { printf '%s\n' "${!ORIGIN[@]}" | sort -V; }

from_conda_forge() {
  [ ${#packages[@]} -eq 0 ] || die "$version comes from conda-forge, which has no ${packages[*]}"
  command -v micromamba >/dev/null || die "$version needs micromamba"
  micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
    --prefix "$work/conda" "sysroot_linux-64=$version" >&2
  # The package's files are hard links into micromamba's cache; a copy is safe to strip.
  cp -a "$work/conda/x86_64-conda-linux-gnu/sysroot" "$work/root"
}

# Uses the mirror that apt already has, but private lists, so the system's stay as they are.
from_debian() {
  local mirror deb
  # shellcheck disable=SC2016 # apt expands this.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
  [ -n "$mirror" ] || die "$version needs apt with a Debian mirror; run apt-get update"
  mkdir -p "$work"/{parts,lists/partial,cache}
  : >"$work/status"
  echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "$mirror $origin main" >"$work/sources.list"
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none
    -o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/parts"
    -o "Dir::State::lists=$work/lists" -o "Dir::State::status=$work/status"
    -o "Dir::Cache=$work/cache")
  "${apt[@]}" update >&2
  (cd "$work" && "${apt[@]}" download libc6 "${packages[@]}" >&2)
  for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
}

if [ "${1:-}" = --list ]; then
  versions
  exit
fi
[ $# -ge 2 ] || die "usage: $0 VERSION DIR [PACKAGE...]"
version=$1 dir=$2 packages=("${@:3}")
origin=${ORIGIN[$version]:-}
[ -n "$origin" ] || die "no build of $version is known; there are $(versions | xargs)"

mkdir -p "$dir"
dir=$(realpath "$dir")
exec 9<"$dir"
flock 9
for item in "$version" "${packages[@]}"; do
  grep -qsxF "$item" "$dir/contents" || missing=yes
done
[ -n "${missing:-}" ] || exit 0
[ -e "$dir/contents" ] || [ -z "$(ls -A "$dir")" ] || die "$dir is not empty"

work=$(mktemp -d "$dir/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
if [ "$origin" = conda-forge ]; then from_conda_forge; else from_debian; fi

for lib in lib64 lib/x86_64-linux-gnu usr/lib/x86_64-linux-gnu; do
  [ ! -e "$work/root/$lib/libc.so.6" ] || break
done
# Debian's newer suites move on to later versions.
banner=$("$work/root/$lib/ld-linux-x86-64.so.2" "$work/root/$lib/libc.so.6" | sed -n 1p)
[[ $banner == *"version $version"* ]] || die "$origin no longer has $version, but: $banner"

rm -rf "$dir/root"
mv "$work/root" "$dir/root"
ln -sfn "root/$lib" "$dir/lib"
printf '%s\n' "$version" "${packages[@]}" >"$dir/contents"

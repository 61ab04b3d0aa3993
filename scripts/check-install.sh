#!/usr/bin/env bash
# Installs the working tree as users would, from a git repository and from the packaged crates.
# Each installed command must then run a program, with the sources that it was built from gone.
set -euo pipefail
cd "$(dirname "$0")/.."

# Debug builds in the checkout's target folder reuse the dependencies that the tests compiled.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() { echo "check-install: $*" >&2; exit 1; }

commit_working_tree() {
  mkdir "$work/repository"
  git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract -C "$work/repository"
  cd "$work/repository"
  git init --quiet
  git add --all
  git -c user.name=check -c user.email= -c commit.gpgsign=false commit --quiet --message snapshot
}

install_from_git() {
  cargo install --quiet --debug --root "$work/from-git" --locked --git "file://$PWD" clearheap
}

install_from_packages() {
  local crate folder file patches=()
  cargo package --quiet --workspace --no-verify --target-dir "$work/packaged"
  mkdir "$work/crates"
  for crate in "$work"/packaged/package/*.crate; do
    tar --extract --file "$crate" -C "$work/crates" --touch
    folder=$work/crates/$(basename "$crate" .crate)
    for file in LICENSE-APACHE LICENSE-MIT README.md; do
      [ -s "$folder/$file" ] || die "$(basename "$crate") lacks $file"
    done
    mv "$folder" "${folder%-*}"
  done
  # Stand-ins for the registry that they would be published to.
  for folder in "$work"/crates/clearheap-*; do
    patches+=(--config "patch.crates-io.$(basename "$folder").path='$folder'")
  done
  cargo install --quiet --debug --root "$work/from-packages" --path "$work/crates/clearheap" \
    "${patches[@]}"
}

commit_working_tree
install_from_git
install_from_packages
cd "$work"
rm -rf repository crates

for root in from-git from-packages; do
  # The loader reports each symbol that it binds, and to which file.
  XDG_CACHE_HOME=$work/$root/cache "$root/bin/clearheap" run -- env LD_DEBUG=bindings ls >/dev/null 2>log
  grep --quiet "file ls .* to .*/libclearheap.so .* symbol .malloc'" log ||
    die "ls did not run on the malloc installed $root"
  echo "installed $root: ls ran on clearheap"
done

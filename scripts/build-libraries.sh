#!/usr/bin/env bash
# Builds libclearheap.so and libclearheap.a for another system, and leaves them in DIR.
#
#   build-libraries.sh DIR TARGET CC [FLAG...]
#
# TARGET is Rust's name for the system. CC, with the FLAGs, is the C compiler that links for it.
set -euo pipefail

[ $# -ge 3 ] || { echo "usage: $0 DIR TARGET CC [FLAG...]" >&2; exit 2; }
mkdir -p "$1"
dir=$(realpath "$1") target=$2
shift 2
cd "$(dirname "$0")/.."

# Cargo takes a linker as one word, and builds again only when that word changes.
linker=$dir/cc-$(cksum <<<"$*" | cut -d' ' -f1)
# For this machine's own TARGET it links the build scripts too, and the libgcc_s that they use
# needs symbols that an old glibc lacks.
printf '#!/usr/bin/env bash\nexec %s "$@" -Wl,--allow-shlib-undefined\n' "${*@Q}" >"$linker"
chmod +x "$linker"

# The build script makes the libraries, so the command itself need only be checked.
out=$(cargo check --quiet --locked --bin clearheap --target "$target" --target-dir "$dir/build" \
  --config "target.$target.linker='$linker'" --message-format json-render-diagnostics |
  sed -n 's/.*HASH_OF_libclearheap.*"out_dir":"\([^"]*\)".*/\1/p')
cp --remove-destination "$out"/libclearheap.{so,a} "$dir"

#!/bin/bash
# Runs ruff and mypy on all Python in the repository. It installs both into the target folder.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/python-tools
[[ -x $tools/bin/pip ]] || /usr/bin/python3 -m venv "$tools"
"$tools/bin/pip" install --quiet ruff==0.17.8 mypy==2.5.0 types-gdb==16.3.0.20260712

mapfile -t files < <(git ls-files '*.py')
"$tools/bin/ruff" check --no-cache "${files[@]}"
"$tools/bin/ruff" format --no-cache --check "${files[@]}"
"$tools/bin/mypy" --strict --cache-dir "$tools/cache" "${files[@]}"
